"""The one test that pytest runs, once for each target, op, dtype and check."""

import pytest

from arrayops.conformance._runner import Task, run

_FAILURES_SHOWN = 5


def test_conformance(task: Task, request: pytest.FixtureRequest) -> None:
    result = run(task)
    if result.status == "skipped":
        pytest.skip(f"{task.target}: {result.skip_reason}")
    ran = f"{task.target} ({', '.join(sorted(result.ran))})"
    if result.declined:
        ran += ", less the cases that it declined"
    request.node.user_properties.append(("ran", ran))
    # The table of edges states its answers without their allowances, so it measures nothing.
    if request.config.getoption("errors") and task.check != "edges":
        for error in result.errors:
            request.node.user_properties.append(("error", (task.op, *error)))
    if result.failures:
        heading = f"{len(result.failures)} of {result.checked} cases failed on {ran}"
        pytest.fail("\n\n".join([heading, *result.failures[:_FAILURES_SHOWN]]), pytrace=False)
