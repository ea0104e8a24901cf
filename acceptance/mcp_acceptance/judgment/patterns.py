"""Matches an ECMA-262 pattern from a target's schema. The engine cannot be interrupted, so it runs in a subprocess."""

import atexit
import json
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from mcp_acceptance.model import limits

_lock = threading.Lock()


def search_pattern(pattern: str, text: str) -> tuple[bool | None, float]:
    """Return whether `text` matches, or None if `pattern` is not ECMA-262, and the CPU seconds used.

    Past the time or memory limit, raise `TimeoutError`.
    """
    with _lock:
        worker, response = _start_worker(), ""
        assert worker.stdin and worker.stdout
        with suppress(OSError):
            print(json.dumps([pattern, text, limits.PATTERN_SECONDS]), file=worker.stdin, flush=True)
            response = worker.stdout.readline()
        if not response:
            _start_worker.cache_clear()
            raise TimeoutError
    is_match, seconds = json.loads(response)
    return is_match, seconds


@cache
def _start_worker() -> subprocess.Popen[str]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("pattern_worker.py")), str(limits.PATTERN_BYTES)]
    worker = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    atexit.register(worker.communicate)
    return worker
