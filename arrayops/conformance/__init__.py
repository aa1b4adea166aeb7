"""One set of checks for every array library and implementation, against an exact reference.

    arrayops conform --backend numpy:fused-cpu
    pytest --pyargs arrayops.conformance --backend numpy:fused-cpu

It needs the ``conformance`` extra. `_reference` holds the exact formulas, `_cases` the inputs and
`_library` finds an array library's driver. `_checks` compares results with the reference, `_run`
plans and runs the checks, and `_report` presents the outcome.
"""

from collections.abc import Callable, Collection
from os import PathLike
from typing import Any

__all__ = ["assert_conforms"]


def assert_conforms(
    function: Callable[..., Any],
    op: str | None = None,
    /,
    *,
    backend: str = "numpy",
    dtypes: Collection[str] = (),
    checks: Collection[str] = (),
    html: str | PathLike[str] | None = None,
) -> None:
    """Check your own function against an exact reference, as `arrayops check` does.

    An op from `arrayops.extend` needs no `op`. It is held to its own formula in exact arithmetic,
    which finds rounding errors and not a wrong formula, or to the reference that its author gave.

    Parameters
    ----------
    function : callable
        The function to check. It gets the op's arrays by position and its options by name.
        Cases that need an option that it does not accept are skipped.
    op : str, optional
        The name of the op that `function` implements, such as ``"softplus"``.
    backend : str, default "numpy"
        The library whose arrays `function` takes, such as ``"torch"`` or ``"jax"``.
    dtypes : collection of str, optional
        The dtypes to check, such as ``["float32"]``. The default is all that the library has.
    checks : collection of str, optional
        The checks to run, such as ``["values", "gradients"]``. The default is all that apply.
    html : path, optional
        A file in which to write the report, with its plots.

    Raises
    ------
    AssertionError
        If a check fails, or if none could run. The message is the report.
    TypeError
        If `function` is not callable, or if `dtypes` or `checks` is a single string.
    ValueError
        If the op, a dtype or a check is unknown, or if `backend` is not a usable array library.
    ImportError
        If the library or the ``conformance`` extra is not installed.
    """
    __tracebackhide__ = True
    if not callable(function):
        raise TypeError(f"assert_conforms: function is {function!r}; pass the function to check")
    # These imports are deferred because every pytest run imports this package for its plugin.
    from arrayops.conformance._report.page import write_page
    from arrayops.conformance._report.summary import Report
    from arrayops.conformance._run.runner import run
    from arrayops.conformance._run.tasks import Selection, Target, plan

    tasks = plan(
        Target.parse(backend), Selection([] if op is None else [op], dtypes, checks), function
    )
    report = Report({task: run(task) for task in tasks})
    if html is not None:
        write_page(report, html)
    if not report.has_passed:
        raise AssertionError(report.text())
