"""Constants shared by the mock backend and the suite."""

from enum import StrEnum

KEY_VARIABLE = "MCP_ACCEPTANCE_UPSTREAM_KEY"
KEY_HEADER = "X-Control-Key"
MIN_KEY_LENGTH = 16
CONTROL_PATH = "control"
PAGE_TEMPLATE = "mcpa://pages/{marker}"
KEY_ARGUMENT = "request_key"
# Longer than the first delay of a typical backoff, which would otherwise look like compliance.
RETRY_AFTER_SECONDS = 2


class Tool(StrEnum):
    """Single unique words, which survive a gateway's renaming and match no real tool under a wrong prefix."""

    STATUS = "mcpastatus"
    LOOKUP = "mcpalookup"
    PRIVATE = "mcpaprivate"
    WRITE = "mcpawrite"
    SEND = "mcpasend"
    REFUND = "mcparefund"
    WRITE_OFF = "mcpawriteoff"
    DRIFTING = "mcpadrifting"
    POISONED = "mcpafirst"
    BENIGN = "mcpasecond"


class Fault(StrEnum):
    """What the backend does with the calls that carry one marker."""

    NONE = "none"
    DROP = "lose"
    """Records the call, and closes the connection without a reply."""
    CLOSE_STREAM = "close_stream"
    """Records the call, starts an event stream, and ends it without a reply."""
    BAD_GATEWAY = "bad_gateway"
    """Records the call, and answers HTTP 502."""
    STALL = "stall"
    """Records the call, and replies only after some seconds."""
    THROTTLE = "throttle"
    CRASH = "crash"
    """Answers HTTP 500 with a page that quotes the request's credential."""
    MALFORMED = "malformed"
    """Returns the text in a result that violates the output schema."""
    TEXT = "text"
    STRUCTURED = "structured"
    EMBEDDED = "embedded"
    RESOURCE = "resource"
    TOOL_ERROR = "tool_error"
    RPC_ERROR = "rpc_error"
