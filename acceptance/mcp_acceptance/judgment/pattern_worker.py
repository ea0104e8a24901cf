"""The subprocess of `patterns`: one JSON request and one JSON response a line. It exits when it passes a limit."""

import faulthandler
import json
import re
import sys
import time
from contextlib import suppress
from functools import lru_cache
lazy import resource

import regress


@lru_cache(maxsize=32)
def compile_pattern(pattern: str) -> regress.Regex | None:
    """JSON Schema asks for the `u` flag. Without it `\\-` is valid too, but the anchor `\\Z` would mean the letter."""
    for flags in ("u",) if re.search(r"\\[AZz]", pattern) else ("u", ""):
        with suppress(regress.RegressError, UnicodeError):
            return regress.Regex(pattern, flags)
    return None


def serve_requests(max_bytes: int) -> None:
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin:
        (pattern, text, timeout), started_at = json.loads(line), time.process_time()
        # This watchdog works while native code holds the interpreter lock.
        faulthandler.dump_traceback_later(timeout, exit=True)
        compiled = compile_pattern(pattern)
        is_match = compiled and compiled.find(text.encode(errors="replace").decode()) is not None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps([is_match, time.process_time() - started_at]), flush=True)


if __name__ == "__main__":
    serve_requests(int(sys.argv[1]))
