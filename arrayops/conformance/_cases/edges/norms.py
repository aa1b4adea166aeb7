"""Edge cases of norms."""

from collections.abc import Iterator
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np

from arrayops.conformance._cases.case import seeded
from arrayops.conformance._cases.edges.edge import ZERO, Edge, MakeEdge, Table
from arrayops.conformance._reference.formats import Format

_NAN_ROW = {"x": [[nan, inf, 0, 0], [2, -2, 2, -2]], "axis": -1}
_ORDINARY = (3 * seeded("norms").standard_normal((20, 7))).tolist()


def _vector_norm(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    yield edge("zeros", {"x": [0, -0.0]}, value=0, **ZERO)
    yield edge("empty", {"x": []}, value=0)
    yield edge("-inf", {"x": [-inf, 3]}, value=inf, gradients={"x": [-1, 0]}, second=0)
    gradients = {"x": [[nan] * 4, [0.5, -0.5, 0.5, -0.5]]}
    yield edge("NaN stays in its row", _NAN_ROW, value=[nan, 4], gradients=gradients)


def _normalisation(
    options: dict[str, Any], unit: float, edge: MakeEdge, format: Format
) -> Iterator[Edge]:
    """``unit`` is the magnitude of each result for a row of four entries of equal magnitude."""
    signs = [unit, -unit, unit, -unit]
    yield edge("zeros", {"x": [0, -0.0]} | options, value=0, cotangent=[1, 2], **ZERO)
    yield edge("infinities", {"x": [inf, -inf, inf, -inf]} | options, value=signs, **ZERO)
    yield edge(
        "NaN stays in its row",
        _NAN_ROW | options,
        value=[[nan] * 4, signs],
        cotangent=[1, -1, 1, -1],
        gradients={"x": [[nan] * 4, [0] * 4]},
    )


def _layer_norm(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    yield from _normalisation({"eps": 0.0}, 1, edge, format)
    yield edge("one +inf", {"x": [inf, 3]}, value=[1, -1], **ZERO)
    for size in (0.1, 777.7, format.largest):
        constant = {"x": [size] * 7, "bias": [0.5] * 7}
        yield edge("constant, no eps", constant | {"eps": 0.0}, value=0.5, **ZERO)
        pull = [1, -1, 0, 0, 0, 0, 0]
        gradients = {"x": [4 * each for each in pull]}
        yield edge(
            "constant", constant | {"eps": 1 / 16}, value=0.5, cotangent=pull, gradients=gradients
        )


def _cosine_similarity(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    flat = ZERO | {"gradients": {"x1": 0, "x2": 0}}
    yield edge(
        "a vector of zeros", {"x1": [[0, 0], [1, 2]], "x2": [[3, 4], [0, 0]]}, value=0, **flat
    )
    yield edge("empty", {"x1": [], "x2": []}, value=0)
    yield edge("with itself", {"x1": _ORDINARY, "x2": _ORDINARY}, value=1)
    yield edge(
        "with its opposite", {"x1": _ORDINARY, "x2": (-2 * np.array(_ORDINARY)).tolist()}, value=-1
    )
    yield edge("-inf", {"x1": [-inf, 3], "x2": [3, 4]}, value=-0.6, gradients={"x1": 0})
    rows = {"x1": [[nan, 0], [1, 0]], "x2": [[0, 0], [0, 2]]}
    yield edge("NaN stays in its row", rows, value=[nan, 0], gradients={"x1": [[nan, nan], [0, 1]]})


TABLE: Table = {
    "vector_norm": _vector_norm,
    "normalize": partial(_normalisation, {}, 0.5),
    "cosine_similarity": _cosine_similarity,
    "layer_norm": _layer_norm,
    "rms_norm": partial(_normalisation, {"eps": 0.0}, 1),
}
