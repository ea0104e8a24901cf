"""Benchmarks: `python -m benchmarks [NAME...]`. They start all their servers on loopback."""

import sys
from pathlib import Path

# The benchmarks import the stub server from tests/ and the third-party installer from interop/.
sys.path += [str(Path(__file__).resolve().parents[1] / directory) for directory in ("tests", "interop")]
