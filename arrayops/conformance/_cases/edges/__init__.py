"""The table of edge cases. Answers are written out, because many are conventions, not limits.

An elementwise op of one array that has no entry is checked against the limits of its reference.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from arrayops.conformance._cases.edges import elementwise, losses, norms, pairs, rows
from arrayops.conformance._cases.edges.edge import Edge
from arrayops.conformance._reference.formats import Format

_TABLE = elementwise.TABLE | rows.TABLE | losses.TABLE | norms.TABLE | pairs.TABLE


def edges_of(op: str, format: Format) -> Iterator[Edge]:
    def edge(name: str, arguments: dict[str, Any], **answers: Any) -> Edge:
        arrays = {
            key: np.array(value) if key == "where" else format.round(value)
            for key, value in arguments.items()
            if isinstance(value, list)
        }
        return Edge(name, format, arguments | arrays, **answers)

    return _TABLE.get(op, partial(elementwise.limits_of_reference, op))(edge, format)
