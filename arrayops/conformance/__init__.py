"""One set of checks for every array library and implementation, against an exact reference.

    arrayops conform --backend numpy:fused-cpu
    pytest --pyargs arrayops.conformance --backend numpy:fused-cpu

It needs the ``conformance`` extra.
"""

from collections.abc import Callable, Collection
from typing import Any

__all__ = ["assert_conforms"]


def assert_conforms(
    function: Callable[..., Any],
    op: str,
    /,
    *,
    backend: str = "numpy",
    dtypes: Collection[str] = (),
    checks: Collection[str] = (),
) -> None:
    """Hold a function of your own to the reference of `op`, as `arrayops check` does.

    `backend` is the library whose arrays it takes. `dtypes` and `checks` default to all. It raises
    AssertionError with the report if a check fails or none could run.
    """
    __tracebackhide__ = True
    if not callable(function):
        raise TypeError(f"assert_conforms: function is {function!r}; pass the function to check")
    # Every pytest run imports this package, for the kit's options, and must not pay for the kit.
    from arrayops.conformance._report.summary import Report
    from arrayops.conformance._run.runner import run
    from arrayops.conformance._run.tasks import Selection, Target, plan

    tasks = plan(Target.parse(backend), Selection([op], dtypes, checks), function)
    report = Report({task: run(task) for task in tasks})
    if not report.has_passed:
        raise AssertionError(report.text())
