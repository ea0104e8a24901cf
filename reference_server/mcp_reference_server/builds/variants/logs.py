"""Variants of the audit log."""

import asyncio
import hashlib
import json
import secrets

from mcp_reference_server.builds.registry import variant
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.logs import AuditLog
from mcp_reference_server.methods import Methods
from mcp_reference_server.profile import ProfileWriter
from mcp_reference_server.settings import Settings


def _hash_identity(fields: Json) -> Json:
    names = [name for name in ("tenant", "actor") if fields[name]]
    return fields | {name: hashlib.sha256(fields[name].encode()).hexdigest()[:16] for name in names}


class _HashedProfile(ProfileWriter):
    def build_identity(self, name: str) -> Json:
        return _hash_identity(super().build_identity(name))


@variant(11, extra=[_HashedProfile])
class HashedIdentities(AuditLog):
    """The audit log names tenants and actors by a hash."""

    def build_entry(self, exchange: Exchange, outcome: str, reason: str | None) -> Json:
        return _hash_identity(super().build_entry(exchange, outcome, reason))


@variant(2, 11, profile={"policy.settle": "2s"})
class LateLogs(AuditLog):
    """Audit entries arrive a second late."""

    def append_line(self, line: str) -> None:
        asyncio.get_running_loop().call_later(1, super().append_line, line)


@variant(11)
class LogPrefix(AuditLog):
    """Each audit entry follows a time and a level."""

    def format_entry(self, entry: Json) -> str:
        return f"[{entry['time']}] INFO audit: {super().format_entry(entry)}"


@variant(11)
class LogRotation(AuditLog):
    """The audit log is rotated every 50 entries."""

    entry_count = 0

    def append_line(self, line: str) -> None:
        if self.entry_count and self.entry_count % 50 == 0:
            path = self.settings.log_dir / self.file_name
            path.rename(path.with_stem(f"audit-{self.entry_count}"))
        super().append_line(line)
        self.entry_count += 1


@variant(11)
class SplitEntries(AuditLog):
    """One call has two audit entries: one with the caller and one with the outcome."""

    def write_entry(self, entry: Json) -> None:
        super().write_entry({name: entry[name] for name in ("trace", "tenant", "actor")})
        super().write_entry(entry | {"tenant": None, "actor": None})


_EXPORT_URI = "disputes://audit"
_EXPORT_PROFILE = {"audit.files": None, "steps.read_audit": {"resource": _EXPORT_URI}}


@variant(2, 4, 11, profile=_EXPORT_PROFILE)
class AuditExport(Methods):
    """The audit log is a resource, which shows each tenant its own entries."""

    settings: Settings

    max_entries = 10_000

    def is_exported(self, exchange: Exchange, entry: Json) -> bool:
        return bool(entry["tenant"] == exchange.caller.tenant)

    async def read_resource(self, exchange: Exchange) -> Json:
        if exchange.params["uri"] != _EXPORT_URI:
            return await super().read_resource(exchange)
        path = self.settings.log_dir / AuditLog.file_name
        lines = path.read_text().splitlines() if path.exists() else []
        text = "\n".join([line for line in lines if self.is_exported(exchange, json.loads(line))][-self.max_entries :])
        return self.add_cache_fields(exchange, {"contents": [{"uri": _EXPORT_URI, "text": text}]})


@variant(11)
class OwnCorrelationIds(AuditLog):
    """Each entry has a server-generated id in place of the caller's trace id."""

    def write_entry(self, entry: Json) -> None:
        super().write_entry(entry | {"trace": secrets.token_hex(16)})


@variant(2, 11)
class BadTokensUntraced(AuditLog):
    """An invalid token is rejected before the trace id is read, so its entry has a server-generated id."""

    def write_entry(self, entry: Json) -> None:
        super().write_entry(entry if entry["tenant"] else entry | {"trace": secrets.token_hex(16)})


@variant(11, profile=_EXPORT_PROFILE)
class LatestEntriesOnly(AuditExport):
    """The export has only the tenant's latest 25 entries."""

    max_entries = 25
