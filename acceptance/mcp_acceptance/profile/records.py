"""Validates `[records]`: the record types besides that of `[steps]`, and their parents."""

import re
from collections.abc import Iterator

from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.profile.consistency import Violation, find_step_violations, format_suggestion
from mcp_acceptance.profile.model import Profile


def find_record_violations(profile: Profile) -> Iterator[Violation]:
    if profile.records and profile.upstream:
        yield "records", "cannot be combined with [upstream], which supplies the steps"
    elif profile.records and not profile.steps.create:
        yield "records", "needs steps.create; describe the first record type in [steps], and the others in [records]"
    elif violations := [violation for name in profile.records for violation in _validate_type(profile, name)]:
        yield from violations
    else:
        for name in profile.records:
            yield from find_step_violations(profile.for_record_type(name))


def _validate_type(profile: Profile, name: str) -> Iterator[Violation]:
    key, record_type = f"records.{name}", profile.records[name]
    if name == DEFAULT_TYPE:
        yield key, "is the name of the record type that [steps] describes; choose another name"
    elif not re.fullmatch(r"[\w-]+", name):
        yield key, "must be named with letters, digits, _ and - only"
    elif record_type.idempotency and not profile.idempotency:
        yield f"{key}.idempotency", "is true, but there is no [idempotency] table"
    elif (parent := record_type.parent) is None:
        return
    elif parent not in (known := [DEFAULT_TYPE, *profile.records]):
        suggestion = format_suggestion(parent, known)
        yield f"{key}.parent", f'names {parent}, which is not "default" or in [records]{suggestion}'
    elif name in profile.get_ancestor_types(name):
        yield f"{key}.parent", f"makes {name} its own ancestor"
    elif "parent_id" not in record_type.steps.create.placeholders:
        yield f"{key}.steps.create", f"must send {{parent_id}}, since {key}.parent is set"
    elif not ((create := (parent_profile := profile.for_record_type(parent)).steps.create) and create.id):
        yield f"{key}.parent", f"needs {parent_profile.get_step_key('create')}.id, which yields {{parent_id}}"
