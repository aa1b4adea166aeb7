"""Edge cases of distances and kernels."""

from collections.abc import Iterator
from functools import partial
from math import inf, nan
from typing import Any

from arrayops.conformance._cases.case import seeded
from arrayops.conformance._cases.edges.edge import ZERO, Edge, MakeEdge, Table
from arrayops.conformance._reference.formats import Format

_EQUAL = {"x": [[0.5, -1.25]], "y": [[0.5, -1.25]]}


def _pairs(edge: MakeEdge, options: dict[str, Any], at_zero: float) -> Iterator[Edge]:
    x = seeded("symmetry").standard_normal((37, 5)).tolist()
    yield edge("symmetry", {"x": x} | options, is_symmetric=True)
    yield edge("symmetry with y=x", {"x": x, "y": x} | options, is_symmetric=True)
    yield edge(
        "NaN stays with its point",
        {"x": [[nan, 1], [2, 3]], "y": [[2, 3]]} | options,
        value=[[nan], [at_zero]],
        tangent=[[nan], [0]],
    )
    points = {"x": [[nan], [2]], "y": [[2]]} | options
    yield edge("NaN reaches gradients", points, gradients={"x": [[nan], [0]], "y": nan})


def _cdist(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    for metric, second in (("euclidean", 0), ("sqeuclidean", 2)):
        options = {"metric": metric}
        yield from _pairs(edge, options, at_zero=0)
        flat = {"gradients": {"x": 0, "y": 0}, "tangent": 0, "second": second}
        yield edge("equal points", _EQUAL | options, value=0, **flat)
        yield edge("infinitely far", {"x": [[inf, 0]], "y": [[1, 2]]} | options, value=inf)
        last = 2 / format.epsilon - 1
        yield edge("consecutive integers", {"x": [[last]], "y": [[last - 1]]} | options, value=1)
    # Each square is out of the format's range, and the distance is not.
    for size in (16 * format.tiny, 2.0 ** (format.max_exponent - 4)):
        far = {"x": [[3 * size, 4 * size], [0, 1]], "y": [[0, 0]]}
        slopes = {"x": [[0.6, 0.8], [0, 1]]}
        yield edge(f"{size:.0e} apart", far, value=[[5 * size], [1]], gradients=slopes)
    # In one dimension, the Hessian's terms of size 1/r must cancel exactly.
    close = {"x": [[3 * format.epsilon]], "y": [[0]]}
    yield edge("close on a line", close, gradients={"x": 1, "y": -1}, second=0)


def _kernel(edge: MakeEdge, format: Format, options: dict[str, Any]) -> Iterator[Edge]:
    yield from _pairs(edge, options, at_zero=1)
    nu = options.get("nu", inf)
    curvature = 0 if nu <= 1 else -1 if nu == inf else nu / (1 - nu)
    for scale, size in (("length_scale", 0.5), ("inverse_length_scale", 2)):
        scaled = options | {scale: [size], "amplitude": [1.5]}
        flat = {"x": 0, "y": 0, scale: 0}
        yield edge(
            f"equal points, {scale}",
            _EQUAL | scaled,
            value=2.25,
            gradients=flat | {"amplitude": 3},
            tangent=0,
            second=2.25 * 4 * curvature,
        )
        for far in (1e4, format.largest, inf):
            points = {"x": [[far, 1]], "y": [[-far, 0], [2, 1]]}
            zero = ZERO | {"gradients": flat | {"amplitude": 0}}
            yield edge(f"far points, {scale}", points | scaled, value=0, **zero)
        points = {"x": [[1, 2]], "y": [[1, 2], [0, 1]]}
        yield edge(f"negative {scale}", points | options | {scale: [1, -1]}, value=nan)
    yield edge("length scale of 0", points | options | {"length_scale": [1, 0]}, value=nan)
    yield edge("inverse scale of 0", points | options | {"inverse_length_scale": 0.0}, value=1)
    off = {"x": [[inf, 2]], "y": [[1, 2]], "inverse_length_scale": [0, 1]}
    yield edge("inverse scale of 0 times inf", off | options, value=1, gradients={"x": 0})
    yield edge("amplitude of 0", points | options | {"amplitude": 0.0}, value=0, **ZERO)


def _matern(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    for nu in (0.5, 1.5, 2.5, inf, 0.3, 1.25):
        yield from _kernel(edge, format, {"nu": nu})


TABLE: Table = {
    "cdist": _cdist,
    "rbf": partial(_kernel, options={}),
    "matern": _matern,
}
