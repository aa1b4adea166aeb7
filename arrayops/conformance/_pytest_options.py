"""The options, collection and summary of ``pytest --pyargs arrayops.conformance``."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from arrayops.conformance._report.worst_errors import table
from arrayops.conformance._run.tasks import Selection, Target, Task, plan

_SUITE = Path(__file__).with_name("_suite.py")
_TASKS = pytest.StashKey[list[Task]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("arrayops conformance")
    group.addoption(
        "--backend",
        action="append",
        metavar="LIBRARY[:IMPLEMENTATION]",
        help="what to check, such as torch:fused-cpu; repeatable (default: numpy)",
    )
    for name in ("op", "dtype", "check"):
        group.addoption(
            f"--{name}", action="append", default=[], help=f"only this {name}; repeatable"
        )
    group.addoption("--full", action="store_true", help="denser sweeps and rows of 2^24")
    group.addoption("--errors", action="store_true", help="end with each op's worst errors")


def pytest_configure(config: pytest.Config) -> None:
    targets = map(Target.parse, config.getoption("backend") or ["numpy"])
    selection = Selection(*map(config.getoption, ("op", "dtype", "check", "full")))
    try:
        tasks = [task for target in targets for task in plan(target, selection)]
    except (ImportError, ValueError) as error:
        raise pytest.UsageError(f"arrayops: {error}") from error
    config.stash[_TASKS] = tasks


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    return pytest.Module.from_parent(parent, path=file_path) if file_path == _SUITE else None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.path == _SUITE:
        metafunc.parametrize("task", metafunc.config.stash[_TASKS], ids=str)


def pytest_sessionfinish(session: pytest.Session) -> None:
    """Fail the run if some target had checks but all were skipped or known to fail."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        passed = set(_recorded(reporter, "target", ["passed"]))
        if set(_recorded(reporter, "target", ["skipped", "xfailed"])) - passed:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _recorded(
    reporter: Any, wanted: str, outcomes: Sequence[str] = ("passed", "failed", "xfailed")
) -> list[Any]:
    return [
        value
        for outcome in outcomes
        for report in reporter.getreports(outcome)
        for name, value in report.user_properties
        if name == wanted
    ]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    terminalreporter.section("implementations that ran")
    for description, count in sorted(Counter(_recorded(terminalreporter, "ran")).items()):
        terminalreporter.line(f"{count:5} checks of {description}")
    if errors := _recorded(terminalreporter, "error"):
        terminalreporter.section("worst errors in ULPs: value / first / second derivative")
        terminalreporter.line(table(errors))
