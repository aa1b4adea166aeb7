"""Prints the worst measured error of each op, in ULPs after the allowances, as a Markdown table.

python -m arrayops.conformance._worst numpy:portable torch:fused-cpu [--full] [--op NAME]
"""

import argparse
from collections.abc import Iterable

from arrayops.conformance._catalogue import SUBJECTS
from arrayops.conformance._formats import FORMATS
from arrayops.conformance._runner import Target, Task, plan, run

Worst = dict[tuple[str, str, int], float]
"""By op, dtype and order of derivative."""


def measure(tasks: Iterable[Task]) -> Worst:
    worst: Worst = {}
    for task in tasks:
        for error in run(task).errors:
            key = (task.op, error.dtype, error.order)
            worst[key] = max(worst.get(key, 0), error.ulps)
    return worst


def table(worst: Worst) -> str:
    def cell(op: str, dtype: str) -> str:
        orders, digits = ((0, 1), 4) if FORMATS[dtype].is_half else ((0, 1, 2), 2)
        errors = [worst.get((op, dtype, order)) for order in orders]
        return " / ".join("-" if error is None else f"{error:.{digits}f}" for error in errors)

    ops = dict.fromkeys(op for op, _, _ in worst)
    rows = [
        ["value / first / second", *FORMATS],
        ["---"] * (1 + len(FORMATS)),
        *([op, *(cell(op, dtype) for dtype in FORMATS)] for op in ops),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="The worst error of each op over all the targets.")
    parser.add_argument("targets", nargs="+", type=Target.parse, metavar="LIBRARY[:IMPLEMENTATION]")
    parser.add_argument("--op", action="append", choices=SUBJECTS, help="this op alone; repeatable")
    parser.add_argument("--full", action="store_true", help="denser sweeps and longer rows")
    options = parser.parse_args()
    tasks = [task for target in options.targets for task in plan(target, options.full)]
    # The table of edges states its answers without their allowances, so it measures nothing.
    tasks = [
        task for task in tasks if task.op in (options.op or SUBJECTS) and task.check != "edges"
    ]
    print(table(measure(tasks)))
    print("\nWhere a bound grows with √d, that growth is taken off the error.")


if __name__ == "__main__":
    main()
