"""Reads and writes `results.json`."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.results import FORMAT, Results

FILE_NAME = "results.json"
MANIFEST_FILE_NAME = "manifest.json"
MAX_BYTES = 64 * 2**20


def expand_home(path: Path | str) -> Path:
    """As in a shell, `~name` stays unchanged if there is no such user. `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def replace_files(directory: Path, files: Mapping[str, str], stale_names: Iterable[str] = ()) -> None:
    """Write all of `files` (text by name) under temporary names, then remove `stale_names`, then rename.

    A failed write changes no existing file. Removal precedes renaming, so a kill never leaves a mix of old and new.
    """
    directory.mkdir(parents=True, exist_ok=True)
    temporary_paths = {name: directory / f".{name}.{os.urandom(4).hex()}.tmp" for name in files}
    try:
        for name, path in temporary_paths.items():
            path.write_text(files[name], encoding="utf-8", newline="")
        for name in stale_names:
            (directory / name).unlink(missing_ok=True)
        for name, path in temporary_paths.items():
            path.replace(directory / name)
    finally:
        for path in temporary_paths.values():
            path.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    """A killed process leaves either the old text or the new."""
    replace_files(path.parent, {path.name: text})


def render_results(results: Results) -> str:
    # Pydantic's own encoder rejects a lone surrogate, which a target can send.
    return json.dumps(results.model_dump(), indent=1, default=lambda timestamp: timestamp.isoformat()) + "\n"


def save_results(results: Results, directory: Path) -> Path:
    write_atomically(directory / FILE_NAME, render_results(results))
    return directory / FILE_NAME


def load_results(file_or_directory: Path | str) -> Results:
    """The results in a file, or in a report directory."""
    path = Path(file_or_directory)
    if path.is_dir():
        path /= FILE_NAME
    stored = _read_json(path)
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise UsageError(f"{path} is not a results file of mcp-acceptance: it has no format number.")
    if stored["format"] > FORMAT:
        raise UsageError(
            f"{path} is in format {stored['format']}, which is newer than the format {FORMAT} that this version reads. "
            "Upgrade mcp-acceptance."
        )
    try:
        return Results.model_validate(stored)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        raise UsageError(f"{path} is not a results file of mcp-acceptance: {field!a}: {first_error['msg']}.") from None


def find_runs(directory: Path) -> dict[str, Path]:
    """The results files by subdirectory name, or nothing if `directory` is itself a report directory."""
    paths = [] if (directory / FILE_NAME).exists() else sorted(directory.glob(f"*/{FILE_NAME}"))
    return {path.parent.name: path for path in paths}


def load_without_evidence(file_or_directory: Path | str) -> Results:
    """Saves memory when many runs are loaded: the exchanges are most of each file."""
    results = load_results(file_or_directory)
    for check in results.checks:
        check.evidence.clear()
    return results


def _read_json(path: Path) -> object:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is too large for a results file: the limit is {MAX_BYTES // 2**20} MiB.")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is truncated or is not JSON: {error}.") from None


def render_json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Results.model_json_schema()}
    return json.dumps(schema, indent=2) + "\n"
