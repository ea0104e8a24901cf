"""Redacts logged text, as defence in depth: no log receives headers, bodies or argument values."""

import re

from mcp_reference_server.component import Component

_CREDENTIAL = re.compile(r"eyJ[\w-]{6,}[\w.-]*|rt_[\w-]{20,}|\b(?i:bearer|basic) \S+")
_MAX_LENGTH = 200


class Redactor(Component):
    def redact_text(self, text: str) -> str:
        """Truncate a name or path from a request, and mask the credentials in it."""
        return _CREDENTIAL.sub("[redacted]", text[:_MAX_LENGTH])
