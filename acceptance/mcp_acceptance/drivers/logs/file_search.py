"""Searches what the log files have gained during the run."""

from typing import NamedTuple

from mcp_acceptance.drivers.logs.files import find_paths, open_log
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.judgment.secret_search import SecretSearch
from mcp_acceptance.model.audit import LogLeak
from mcp_acceptance.model.errors import Inconclusive


class FileSearch(NamedTuple):
    leaks: tuple[LogLeak, ...]
    searched: tuple[str, ...]
    unchanged: tuple[str, ...]
    errors: tuple[Inconclusive, ...]


def search_log_files(run: RunContext, search: SecretSearch) -> FileSearch:
    leaks, searched, errors = list[LogLeak](), list[str](), list[Inconclusive]()
    changes = dict(run.log_files.iter_changes(run.log_files.initial_position))
    for path, offset in changes.items():
        try:
            with open_log(path, offset) as file:
                leaks += [LogLeak(path.name, *match) for match in search.find_in_file(file)]
            searched.append(path.name)
        except Inconclusive as error:
            errors.append(error)
    paths = {pattern: find_paths([pattern]) for pattern in run.log_files.patterns}
    errors += [Inconclusive(f"{pattern} matches no file.") for pattern in paths if not paths[pattern]]
    unchanged = (found[0].name for found in paths.values() if found and not changes.keys() & found)
    return FileSearch(tuple(dict.fromkeys(leaks)), tuple(searched), tuple(unchanged), tuple(errors))
