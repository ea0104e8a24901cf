"""Reads the audit log incrementally, from its files and from `steps.read_audit`."""

import io
from collections.abc import Iterator, Sequence

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.logs.files import LogPosition, find_paths, open_log
from mcp_acceptance.drivers.logs.formats import LogRecord, find_object_lists, read_records, select_records
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.text import format_list
from mcp_acceptance.profile.model import Profile


class AuditReader:
    """Finds the records that hold one of `needles`. Each read of a file resumes where the last one ended."""

    def __init__(
        self, client: IdentityClient, position: LogPosition, needles: Sequence[str], calls: Sequence[StepResponse] = ()
    ) -> None:
        """`client` runs `steps.read_audit`; if that takes a trace id or a marker, then for each of `calls`."""
        self._client, self._position, self._needles, self._calls = client, position, needles, calls
        self._audit = client.context.profile.audit
        self._expressions = [expression for _, expression in self._audit.fields if expression]
        self._records: dict[str, LogRecord] = {}

    def read_records(self) -> list[LogRecord]:
        """Return the distinct records that this and the earlier reads have found."""
        for record in self.iter_new_records():
            self._records[record.raw] = record
            if len(self._records) > limits.LOG_RECORDS:
                raise Inconclusive(f"More than {limits.LOG_RECORDS} records of the audit log match the calls.")
        return list(self._records.values())

    def iter_new_records(self) -> Iterator[LogRecord]:
        """An export, and a file that is not only appended to, yield their earlier records again."""
        context = self._client.context
        for page in (pages := export_audit_log(self._client, self._calls)):
            data = page.evaluate(context.get_step("read_audit").items)
            if isinstance(data, list) or any(find_object_lists(data)):
                yield from select_records(data, self._needles, self._expressions)
            elif data is not None:
                text = page.exchange.text if isinstance(data, dict) else str(data)
                yield from read_records(io.BytesIO(text.encode(errors="replace")), self._needles, self._expressions)
        if not pages and not any(find_paths(self._audit.files) for _ in context.poll_until_consistent()):
            raise Inconclusive(f"audit.files matches no file: {format_list(self._audit.files)}.")
        start, self._position = self._position, context.run.log_files.get_position()
        for path, offset in context.run.log_files.iter_changes(start, for_records=True):
            with open_log(path, offset) as file:
                yield from read_records(file, self._needles, self._expressions)


def export_audit_log(client: IdentityClient, calls: Sequence[StepResponse] = ()) -> list[StepResponse]:
    """Return the pages of `steps.read_audit`, if the profile has that step."""
    profile, pages = client.context.profile, []
    is_filtered = is_export_filtered(profile, "trace", "marker") and not is_export_manual(profile)
    filters = [{"trace": call.trace, "marker": call.values.get("marker")} for call in calls]
    options = StepOptions(by_caller=client.name != "owner")
    for values in (filters[: None if is_filtered else 1] or [{}]) if profile.steps.read_audit else ():
        exporter = client.get_cache_bypass_client("audit")
        for page in exporter.iter_pages("read_audit", None, options, limits.LISTING_PAGES, **values):
            require_served(page, f"the {client.name} can run steps.read_audit")
            pages.append(page)
    return pages


def is_export_filtered(profile: Profile, *placeholders: str) -> bool:
    step = profile.steps.read_audit
    return bool(step and step.placeholders.intersection(placeholders))


def is_export_manual(profile: Profile) -> bool:
    return bool(profile.steps.read_audit and profile.steps.read_audit.manual)


def is_export_authenticated(profile: Profile) -> bool:
    """Whether it runs under an identity's credential, and so may depend on that identity."""
    step = profile.steps.read_audit
    return bool(step and (step.is_mcp or step.identity))
