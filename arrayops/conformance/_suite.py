"""The one test that pytest runs, once for each target, op, dtype and check."""

import pytest

from arrayops.conformance._run.runner import NOT_CHECKED, run
from arrayops.conformance._run.tasks import Task


def test_conformance(task: Task, request: pytest.FixtureRequest) -> None:
    request.node.user_properties.append(("target", str(task.target)))
    result = run(task)
    if result.status == "skipped":
        pytest.skip(f"{task.target}: {result.skip_reason}")
    ran = f"{task.target} ({', '.join(sorted(result.ran))})"
    if result.declined:
        ran += ", less the cases that it declined"
    ran += "".join(f"; {r}" for r in sorted(result.skip_reasons) if r.startswith(NOT_CHECKED))
    request.node.user_properties.append(("ran", ran))
    # Edge cases state their answers without error allowances, so their errors are not reported.
    if request.config.getoption("errors") and task.check != "edges":
        for error in result.errors:
            request.node.user_properties.append(
                ("error", (task.op, error.dtype, error.order, error.ulps))
            )
    if result.status == "known failure":
        pytest.xfail(str(result.known_failure))
    if result.is_bad:
        pytest.fail(f"{task.target}: {result.summary()}", pytrace=False)
