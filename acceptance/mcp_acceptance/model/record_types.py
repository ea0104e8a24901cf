"""The names of record types and of their steps."""

DEFAULT_TYPE = "default"
"""The record type that `[steps]` describes."""
RECORD_STEPS = ("create", "get", "get_resource", "search", "count", "update", "delete")
"""The steps that every record type can have."""
ENTRY_PREFIX = "tools."
"""The key of a `[tools]` entry, such as `tools.export` or `tools.items[1]`, is also its name as a step."""


def is_entry(step: str) -> bool:
    return step.startswith(ENTRY_PREFIX)


def get_step_key(record_type: str, step: str) -> str:
    """Return the profile key: `steps.get` or `records.comment.steps.get`. An entry of `[tools]` is its own key."""
    if is_entry(step):
        return step
    return f"steps.{step}" if record_type == DEFAULT_TYPE else f"records.{record_type}.steps.{step}"


def qualify_step(record_type: str, step: str) -> str:
    """Return a name that is unique across record types: `get` or `records.comment.steps.get`."""
    return step if record_type == DEFAULT_TYPE else get_step_key(record_type, step)


def split_step(qualified_step: str) -> tuple[str, str]:
    """Return the record type and the step."""
    match qualified_step.split("."):
        case ["records", record_type, "steps", step]:
            return record_type, step
    return DEFAULT_TYPE, qualified_step
