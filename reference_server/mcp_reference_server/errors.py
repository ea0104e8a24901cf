"""The error types. No message quotes the request, which may contain a secret."""

from collections.abc import Mapping

INVALID_PARAMS = -32602
RESOURCE_NOT_FOUND = -32002


class StartupError(Exception):
    """The server cannot start with the given options."""


class RequestError(Exception):
    """A rejected request. `reason` is a machine-readable code, which the audit log records."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class HttpError(RequestError):
    """Sent as an HTTP error status."""

    def __init__(self, status: int, reason: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(reason, message)
        self.status = status
        self.headers = dict(headers or {})


class RpcError(RequestError):
    """Sent as a JSON-RPC error."""

    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.code = code


class ToolError(RequestError):
    """Sent as a tool result with `isError`, which a model can read."""
