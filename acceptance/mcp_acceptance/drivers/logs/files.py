"""The target's log files: which there are, and what they have gained since an earlier position."""

import glob
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.profile.safeguards import Audit

_SAMPLE_BYTES = 4096
_TAIL_BYTES = 64 * 1024
_ROTATION_SUFFIXES = ("", "[.-][0-9]*", ".old", ".gz", ".bz2", ".xz", ".zst", ".zip")
_CONTROL_BYTE = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c\x1d]")
# Text has almost no control bytes; compressed or encrypted data has 8%.
_MAX_CONTROL_BYTE_RATIO = 0.04


class FileState(NamedTuple):
    size: int
    tail: bytes
    """Its last bytes, which tell an appended file from a rewritten one."""


type LogPosition = frozendict[tuple[int, int], FileState]
"""The state of each file by its device and inode, so that a rename does not change it."""


class LogFiles:
    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        self.patterns = [*audit.files, *audit.other_logs]
        self.initial_position = self.get_position()

    def get_position(self) -> LogPosition:
        states = {}
        for path in find_paths(self.patterns):
            with suppress(OSError), path.open("rb") as file:
                size = file.seek(0, io.SEEK_END)
                file.seek(max(0, size - _TAIL_BYTES))
                states[_get_file_id(path)] = FileState(size, file.read(min(size, _TAIL_BYTES)))
        return frozendict(states)

    def iter_changes(self, position: LogPosition, *, for_records: bool = False) -> Iterator[tuple[Path, int]]:
        """Yield each file that has gained bytes, and their offset. A rewritten file is all new.

        `for_records` keeps to `audit.files`, and moves the offset back to the start of an unfinished line.
        """
        for path in find_paths(self._audit.files if for_records else self.patterns):
            try:
                size, tail = position.get(_get_file_id(path), FileState(0, b""))
                with path.open("rb") as file:
                    file.seek(size - len(tail))
                    offset = size if file.read(len(tail)) == tail else 0
                    has_grown = file.seek(0, io.SEEK_END) > offset
            except FileNotFoundError:
                continue
            except OSError as error:
                raise Inconclusive(f"The log {path.name} cannot be read: {error}.") from None
            if has_grown:
                yield path, offset - len(tail.rpartition(b"\n")[2]) if for_records and offset else offset


@contextmanager
def open_log(path: Path, offset: int = 0) -> Iterator[BinaryIO]:
    """Open a text file at `offset`, or a compressed one at its start. Anything else is inconclusive."""
    decompressors: dict[str, Callable[[Path], Any]] = {
        ".gz": gzip.open,
        ".bz2": bz2.open,
        ".xz": lzma.open,
        ".zst": zstd.open,
    }
    decompress = decompressors.get(path.suffix.lower())
    try:
        with decompress(path) if decompress else path.open("rb") as file:
            sample = file.read(_SAMPLE_BYTES).replace(b"\0", b"")
            if len(_CONTROL_BYTE.findall(sample)) > _MAX_CONTROL_BYTE_RATIO * len(sample):
                raise Inconclusive(
                    f"The log {path.name} is an archive or another binary file. Name a text file in [audit], or one "
                    f"that ends in {', '.join(decompressors)}."
                )
            file.seek(0 if decompress else offset)
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise Inconclusive(f"The log {path.name} cannot be read: {error}.") from None


def find_paths(patterns: list[str]) -> list[Path]:
    """Return the matching files with their rotated copies, such as `audit.log.1` and `audit.log-20270102.gz`."""
    paths: dict[Path, None] = {}
    for pattern in patterns:
        # A directory's name may itself hold brackets.
        stems = (pattern, str(Path(glob.escape(str(Path(pattern).parent))) / Path(pattern).name))
        for full_pattern in (stem + suffix for stem in stems for suffix in _ROTATION_SUFFIXES):
            paths |= dict.fromkeys(map(Path, sorted(glob.glob(full_pattern, recursive=True))))  # noqa: PTH207
    return [path for path in paths if path.is_file()]


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
