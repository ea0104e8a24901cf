"""Generated inputs of any size: tool definitions, log lines and stored results."""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from mcp_acceptance.model import store
from mcp_acceptance.model.results import Verdict
from processes import ROOT
from stub_server import TOOL, build_default_response, serve_stub

SAMPLE_RUN = ROOT / "reports" / "sample"
_VERBS = ("get", "list", "create", "update", "delete")


@contextmanager
def start_server_with_tools(count: int) -> Iterator[str]:
    """Yield the server's URL. Every schema is unique, so that caching does not affect the measurement."""
    with serve_stub(partial(build_default_response, tools=[TOOL, *map(_build_tool, range(count - 1))])) as server:
        yield server.url


def _build_tool(index: int) -> dict[str, object]:
    verb, noun = _VERBS[index % len(_VERBS)], f"record{index // len(_VERBS)}"
    properties = {
        f"{noun}_id": {"type": "string", "description": f"Which {noun} to {verb}."},
        "title": {"type": "string", "maxLength": 80 + index},
        "state": {"enum": ["open", "closed"]},
        "labels": {"type": "array", "items": {"type": "string"}},
        "limit": {"type": "integer", "minimum": 1},
    }
    return {
        "name": f"{verb}_{noun}",
        "description": f"Use this to {verb} a {noun} in the caller's workspace. It returns the stored fields. " * 3,
        "inputSchema": {"type": "object", "properties": properties, "required": [f"{noun}_id"]},
    }


def generate_log_lines(count: int) -> bytes:
    generator = random.Random(count)
    records = (
        {
            "time": f"2027-01-04T12:{index // 60_000 % 60:02}:{index // 1000 % 60:02}.{index % 1000:03}Z",
            "trace": generator.randbytes(16).hex(),
            "tenant": generator.choice(["north-bank", "south-bank"]),
            "request": f"POST /mcp?next=%2Fdisputes%2Fdsp_{generator.randbytes(12).hex()}",
            "authorization": "Bearer eyJhbGciOiJFUzI1NiIs...",
            "tool": f"{generator.choice(_VERBS)}_dispute",
            "outcome": "allowed",
            "ms": generator.randrange(400),
        }
        for index in range(count)
    )
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def create_run_directory(directory: Path, run_count: int) -> Path:
    """Fill `directory` with copies of the sample run, a day apart. Every seventh copy fails."""
    results = store.load_results(SAMPLE_RUN)
    for run_index in range(run_count):
        results.started += timedelta(days=1)
        results.checks[0].verdict = Verdict.FAIL if run_index % 7 == 3 else Verdict.PASS
        store.save_results(results, directory / str(run_index))
    return directory
