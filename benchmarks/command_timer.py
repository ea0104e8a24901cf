"""Runs a command, and prints its resource usage as JSON. The command's output goes to stderr. It requires Linux.

This is a separate, minimal process because a child's peak memory starts at its parent's.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

_TIMEOUT_SECONDS = 900
_SAMPLE_SECONDS = 0.01


def sample_thread_count() -> None:
    with suppress(OSError):
        while time.perf_counter() < start_time + _TIMEOUT_SECONDS:
            thread_counts.add(os.stat(f"/proc/{process.pid}/task").st_nlink - 2)  # noqa: PTH116
            time.sleep(_SAMPLE_SECONDS)
        process.send_signal(signal.SIGKILL)


start_time, thread_counts, failure_seconds = time.perf_counter(), {1}, None
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as process:
    threading.Thread(target=sample_thread_count, daemon=True).start()
    for line in process.stdout or ():
        if failure_seconds is None and b"FAIL " in line:
            failure_seconds = time.perf_counter() - start_time
        sys.stderr.buffer.write(line)
seconds, usage = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN)
cpu_seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
print(json.dumps([seconds, cpu_seconds, megabytes, max(thread_counts.copy()), failure_seconds, process.returncode]))
