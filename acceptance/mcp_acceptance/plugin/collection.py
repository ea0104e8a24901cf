"""Collects the built-in checks and a company's own, one item for each check and protocol era."""

from collections import Counter
from collections.abc import Generator
from pathlib import Path
from types import ModuleType

import pytest

from mcp_acceptance.plugin.runner import Runner
from mcp_acceptance.profile.consistency import format_suggestion
from mcp_acceptance.scheduling.catalogue import (
    PREFIXES,
    SCENARIOS,
    Check,
    get_builtin_checks,
    get_check,
    get_scenario_paths,
    load_scenario,
)

_MARKERS = {
    "check": "judges the target",
    "core": "its scenario cannot pass without it",
    "gateway": "needs an [upstream] table",
    "host": "needs a [host] table",
    **{prefix: f"scenario {number}" for number, prefix in enumerate(PREFIXES)},
}


def get_item_check(item: pytest.Item) -> Check | None:
    return get_check(getattr(item, "function", None))


def get_item_era(item: pytest.Item) -> str:
    assert isinstance(item, pytest.Function)
    return str(item.callspec.params["revision_context"])


class ScenarioModule(pytest.Module):
    """It is loaded by path, whatever the root directory and the import mode. Its items are named by check id."""

    def _getobj(self) -> ModuleType:
        module = ModuleType(self.path.stem)
        checks = filter(None, map(get_check, vars(load_scenario(self.path)).values()))
        vars(module).update({check.id: check.function for check in checks})
        return module

    def funcnamefilter(self, name: str) -> bool:
        return not name.startswith("_")


class Collection:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._builtin_arguments: list[str] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        for name, description in _MARKERS.items():
            config.addinivalue_line("markers", f"{name}: {description} (mcp-acceptance)")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """An argument that names built-in checks narrows them. Any other adds the checks at that path."""
        config = session.config
        arguments = config.args if config.args_source is pytest.Config.ArgsSource.ARGS else []
        self._builtin_arguments = [
            argument for argument in arguments if any(_names_file(argument, path) for path in get_scenario_paths())
        ]
        config.args = [argument for argument in arguments if argument not in self._builtin_arguments]
        self._runner.options.check_paths.extend(config.args)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            report.result[:0] = [
                ScenarioModule.from_parent(collector, path=path, nodeid=f"scenarios/{path.name}")
                for path in get_scenario_paths()
            ]
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if get_check(metafunc.function):
            eras = self._runner.eras
            metafunc.parametrize("revision_context", eras, indirect=True)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if check := get_item_check(item):
            names = {
                "check": True,
                "core": check.core,
                check.subject: check.subject != "server",
                check.prefix: check.prefix in PREFIXES,
            }
            for name in (name for name, applies in names.items() if applies):
                item.add_marker(name)
            item.extra_keyword_matches.update([check.id, check.function.__name__])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> Generator[None]:
        runner = self._runner
        checks = {item: check for item in items if (check := get_item_check(item))}
        for path in () if session.testsfailed else session.config.args:
            if not any(item.path.resolve().is_relative_to(Path(path.partition("::")[0]).resolve()) for item in checks):
                raise pytest.UsageError(f"{path} holds no check. Mark each with @mcp_acceptance.check.")
        session.config.hook.pytest_deselected(items=[item for item in items if item not in checks])
        runner.known_checks = list(dict.fromkeys([*get_builtin_checks(), *checks.values()]))
        self._validate_ids(checks)
        offered = [item for item, check in checks.items() if runner.is_offered(check)]
        items[:] = [item for item in offered if self._is_named(checks[item])]
        yield
        runner.is_narrowed = len(items) < len(offered)
        # Stable, so each scenario's checks stay together unless they have to wait.
        items.sort(key=lambda item: runner.get_order(checks[item]))

    def _is_named(self, check: Check) -> bool:
        if not (self._builtin_arguments and check in get_builtin_checks()):
            return True
        selectors = (argument.partition("::") for argument in self._builtin_arguments)
        names = ("", check.id, check.function.__name__)
        return any(_names_file(path, check.path) and name.partition("[")[0] in names for path, _, name in selectors)

    def _validate_ids(self, checks: dict[pytest.Item, Check]) -> None:
        profile, known_ids = self._runner.profile, [check.id for check in self._runner.known_checks]
        for check_id in (check_id for check_id, count in Counter(known_ids).items() if count > 1):
            raise pytest.UsageError(f"Two checks have the id {check_id}.")
        runs = Counter((check.id, get_item_era(item)) for item, check in checks.items())
        for check_id in (check_id for (check_id, _), count in runs.items() if count > 1):
            raise pytest.UsageError(f"The check {check_id} is parametrized or collected twice. Give each case an id.")
        # A waiver for a company's check is unused in a run without that company's directory.
        prefixes = {check_id.partition(".")[0] for check_id in known_ids}
        for waiver in (waiver for waiver in profile.waivers if waiver.check not in known_ids):
            suggestion = format_suggestion(waiver.check, known_ids)
            if suggestion or "." not in waiver.check or waiver.check.partition(".")[0] in prefixes:
                raise pytest.UsageError(f"{profile.path}: waivers.check names no check: {waiver.check}{suggestion}")


def _names_file(argument: str, scenario_path: Path) -> bool:
    path = Path(argument.partition("::")[0])
    return path.name == scenario_path.name or SCENARIOS.is_relative_to(path.resolve())
