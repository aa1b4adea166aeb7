"""The worst measured error of each op, in ULPs after the allowances, as a Markdown table."""

from collections.abc import Iterable

from arrayops.conformance._cases.catalogue import OPS_UNDER_TEST
from arrayops.conformance._reference.formats import FORMATS

Measurement = tuple[str, str, int, float]
"""An op, a dtype, an order of derivative and an error."""


def table(measurements: Iterable[Measurement]) -> str:
    # Sorting puts each key's largest error last, so that is the one the dict keeps.
    worst = {(op, dtype, order): ulps for op, dtype, order, ulps in sorted(measurements)}

    def cell(op: str, dtype: str) -> str:
        orders, digits = ((0, 1), 4) if FORMATS[dtype].is_half else ((0, 1, 2), 2)
        errors = [worst.get((op, dtype, order)) for order in orders]
        return " / ".join("–" if error is None else f"{error:.{digits}f}" for error in errors)

    ops = [op for op in OPS_UNDER_TEST if any(key[0] == op for key in worst)]
    rows = [
        ["op", *FORMATS],
        ["---"] * (1 + len(FORMATS)),
        *([f"`{op}`", *(cell(op, dtype) for dtype in FORMATS)] for op in ops),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
