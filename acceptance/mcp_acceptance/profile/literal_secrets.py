"""Finds the secrets that a profile spells out in a command or a request, which evidence would otherwise show."""

import re
from itertools import pairwise
from typing import Any

from mcp_acceptance.model.json_values import iter_scalars
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.placeholders import PLACEHOLDER

_SECRET_NAME = re.compile(r"(token|secret|password|passwd|api.?key|credential)$", re.IGNORECASE)
# A shorter value may be an ordinary word, which would be masked everywhere.
_MIN_LENGTH = 8


def find_literal_secrets(profile: Profile) -> set[str]:
    steps, identities = profile.all_steps.values(), profile.identities.values()
    templates: list[Any] = [[step.arguments, step.json_body, step.form] for step in steps]
    templates += [entry.arguments for _, entry in profile.tool_entries.values()]
    templates += [identity.vars for identity in identities]
    templates += [profile.host.json_body, profile.host.form] if profile.host else []
    for command in (table.command for table in (*steps, *identities, profile.host) if table and table.command):
        templates += [{option: value} for option, value in pairwise(command) if re.fullmatch(r"-[\w-]+", option)]
        templates += [dict([argument.split("=", 1)]) for argument in command if "=" in argument]
    values = (value for name, value in iter_scalars(templates) if isinstance(value, str) and _SECRET_NAME.search(name))
    return {value for value in values if len(value) >= _MIN_LENGTH and not PLACEHOLDER.search(value)}
