"""Translates the arguments of `mcp-acceptance run` into pytest's."""

from typing import Any

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.plugin.options import OPTIONS, REFERENCE_TARGETS


def is_profile(target: str) -> bool:
    return target not in (*REFERENCE_TARGETS, "host") and "://" not in target


def build_pytest_arguments(target: str | None, options: dict[str, Any]) -> list[str]:
    if target and is_profile(target):
        if options["profile"]:
            raise UsageError(f"{target} is not a URL, and --profile already names a profile.")
        target, options = None, options | {"profile": target}
    arguments = [f"--target={target}"] if target else []
    for option in OPTIONS:
        values = options[option.name] if option.repeats else [options[option.name]]
        arguments += [f"{option.flag}={value}" for value in values if value]
    return arguments
