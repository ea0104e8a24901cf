"""What each identity is shown of the target. One run's manifest is the next one's baseline."""

import hashlib
import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.tool_entries.pins import compute_pins
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive, NoVerdict, UsageError
from mcp_acceptance.model.exchange import INDETERMINATE
from mcp_acceptance.model.json_values import Json, get_nested, get_objects
from mcp_acceptance.model.store import MANIFEST_FILE_NAME
from mcp_acceptance.transport.concurrency import run_concurrently
from mcp_acceptance.transport.redaction import Secrets

FORMAT = 1
_VIEWERS = ("owner", "outsider", "colleague", "reader")


def get_viewers(context: RevisionContext) -> list[IdentityClient]:
    return [context.get_client(role) for role in _VIEWERS if context.has(f"identities.{role}")]


def fetch_view(client: IdentityClient) -> Json:
    """The definitions that a model is given as this identity."""
    context = client.context
    view: Json = {"tools": [], "prompts": [], "instructions": context.description.get("instructions")}
    for kind in ("tools", "prompts") if client.name == "owner" else ("tools",):
        listing = client.get_listing(kind) if kind == "tools" or context.has_capability(kind) else None
        if listing and context.has_capability(kind) and (kind == "tools" or listing.pages[-1].outcome in INDETERMINATE):
            if client.name == "owner":
                context.require_credential(listing.pages[-1])
            require_served(listing.pages[-1], f"the {client.name} can list {kind}")
        if listing and listing.error:
            raise Inconclusive(f"{listing.error}.")
        view[kind] = sorted(listing.items if listing else [], key=lambda item: str(item.get("name")))
    return view


def record_manifest(context: RevisionContext) -> None:
    def record_view(client: IdentityClient) -> None:
        with suppress(NoVerdict):
            view = fetch_view(client)
            context.run.manifest.setdefault(context.revision, {})[client.name] = view

    run_concurrently(partial(record_view, client) for client in get_viewers(context))
    if view := context.run.manifest.get(context.revision, {}).get("owner"):
        with suppress(NoVerdict):
            view |= {"pins": pins} if (pins := compute_pins(context, get_baseline_pins(context))) else {}


def get_baseline_pins(context: RevisionContext) -> Json:
    pins = get_nested(context.run.baseline, context.revision, "owner", "pins")
    return pins if isinstance(pins, dict) else {}


def compute_digest(definition: Json) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()[:16]


def redact_json(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, dict):
        return {secrets.redact_text(name): redact_json(member, secrets) for name, member in value.items()}
    if isinstance(value, list):
        return [redact_json(item, secrets) for item in value]
    return secrets.redact_text(value) if isinstance(value, str) else value


def render_manifest(revisions: dict[str, Json], secrets: Secrets) -> str:
    return json.dumps({"format": FORMAT, "revisions": redact_json(revisions, secrets)}, indent=1, sort_keys=True) + "\n"


def load_baseline(path: Path) -> Json:
    """The views by revision and identity, from a manifest, or the directory or results of the run that made it."""
    if path.is_dir() or path.name == "results.json":
        path = (path if path.is_dir() else path.parent) / MANIFEST_FILE_NAME
    try:
        if path.stat().st_size > limits.RUN_BYTES:
            raise UsageError(f"{path} is larger than the limit of {limits.RUN_BYTES // limits.MIB} MiB for a baseline.")
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the baseline {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The baseline {path} is truncated or is not JSON: {error}.") from None
    revisions = get_nested(stored, "revisions")
    if isinstance(get_nested(stored, "format"), int) and stored["format"] > FORMAT:
        raise UsageError(f"The baseline {path} is from a newer version. Upgrade mcp-acceptance.")
    if not isinstance(revisions, dict) or not all(_are_views(views) for views in revisions.values()):
        raise UsageError(f"The baseline {path} is not a {MANIFEST_FILE_NAME} of mcp-acceptance.")
    return revisions


def _are_views(views: Any) -> bool:
    if not isinstance(views, dict):
        return False
    lists = (get_nested(view, kind) for view in views.values() for kind in ("tools", "prompts"))
    return all(get_objects(items) == items for items in lists)
