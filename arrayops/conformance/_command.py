"""The commands `arrayops conform` and `arrayops check`."""

import os
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any, TextIO

from tqdm import tqdm

from arrayops.conformance._report.page import write_page
from arrayops.conformance._report.summary import Report
from arrayops.conformance._run.runner import run
from arrayops.conformance._run.tasks import Selection, Target, Task, plan


class Misuse(Exception):
    """The command line is invalid, for example because it names an unknown op or file."""


def conform(options: Namespace) -> int:
    output = _own_stdout()
    with redirect_stdout(sys.stderr):  # Prints from the tested code must stay out of the report.
        progress = tqdm(_tasks(options), unit="check", leave=False, disable=None)
        report = Report({task: run(task) for task in progress})
    print(report.json() if options.json else report.text(), file=output, flush=True)
    if options.html:
        try:
            write_page(report, options.html)
        except OSError as error:
            raise Misuse(f"--html: {error}") from None
    return 0 if report.has_passed else 1


def _own_stdout() -> TextIO:
    """A stream for the report alone. From now on, the process's stdout goes to its stderr.

    C code and child processes write there directly, and C may do so only as the process exits.
    """
    stdout: Any = sys.stdout
    if sys.stdout is not sys.__stdout__:
        return sys.stdout
    stdout.flush()
    copy = os.dup(1)
    os.dup2(2, 1)
    return open(copy, "w", encoding=stdout.encoding, errors="backslashreplace", closefd=False)


def _tasks(options: Namespace) -> list[Task]:
    if options.html and (options.html.is_dir() or not options.html.parent.is_dir()):
        raise Misuse(
            f"--html: {options.html} cannot be written; name a file in a folder that exists"
        )
    function = _load(options.function) if options.command == "check" else None
    selection = Selection(options.op, options.dtype, options.check, options.full)
    targets = dict.fromkeys(map(Target.parse, options.backend or ["numpy"]))
    try:
        return [task for target in targets for task in plan(target, selection, function)]
    except (ImportError, ValueError) as error:
        raise Misuse(error) from None


def _load(name: str) -> Callable[..., Any]:
    sys.path.insert(0, os.getcwd())
    try:
        function: object = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise Misuse(f"cannot load {name}, which must be MODULE:FUNCTION ({error!r})") from None
    if not callable(function):
        raise Misuse(f"{name} is a {type(function).__name__}; name a function, as MODULE:FUNCTION")
    return function
