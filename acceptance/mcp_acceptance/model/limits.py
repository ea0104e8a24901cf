"""Limits on the memory, time and concurrency that a target or an input file can make the suite use."""

MIB = 1024 * 1024

RESPONSE_BYTES = 16 * MIB
RUN_BYTES = 256 * MIB
RESPONSE_EVENTS = 10_000
JSON_DEPTH = 100
LISTING_PAGES = 1_000
LISTING_BYTES = 64 * MIB
LISTING_TIMEOUTS = 20
COUNTER_PAGES = 100
REDIRECTS = 3
INPUT_ROUNDS = 5
VALIDATION_SECONDS = 2.0
PATTERN_SECONDS = 1.0
PATTERN_BYTES = 512 * MIB
PROFILE_BYTES = 1 * MIB
COMMAND_OUTPUT_BYTES = 256 * MIB
LOG_ARRAY_BYTES = 256 * MIB
LOG_LINE_BYTES = 4 * MIB
LOG_RECORDS = 100_000
REQUESTS_IN_FLIGHT = 8
# With no [rate_limit] all may be throttled at once, and some gateways lock an address out at the fifth 429.
REQUESTS_IN_FLIGHT_UNDECLARED = 4
# No further job starts, and no further pool thread, past these totals. Races and streams add a few threads.
JOB_THREADS = 26
POOL_THREADS = 28
FAILURES_BEFORE_OUTAGE = 8
BYTES_PER_VALUE = 16

TOO_LARGE = f"the response is larger than the limit of {RESPONSE_BYTES // MIB} MiB"


def estimate_size(text: bytes) -> int:
    """Return the bytes that count towards a limit. Parsed, `[{},{},...]` takes 24 times its length in memory."""
    return max(len(text), BYTES_PER_VALUE * (len(text) - len(text.translate(None, b",[{"))))
