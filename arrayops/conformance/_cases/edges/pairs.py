"""Edge cases of distances and kernels."""

from collections.abc import Iterator
from functools import partial
from math import inf, log, nan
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
    yield from _pairs(edge, {"metric": "cityblock"}, at_zero=0)
    yield edge(
        "a kink",
        {"x": [[1, 2]], "y": [[1, 0]], "metric": "cityblock"},
        value=2,
        gradients={"x": [[0, 1]]},
    )
    yield from _pairs(edge, {"metric": "cosine"}, at_zero=0)
    zeros = {"x": [[0, 0]], "y": [[1, 2], [0, 0]], "metric": "cosine"}
    yield edge("a vector of zeros", zeros, value=1, gradients={"x": 0, "y": 0}, second=0)
    sizes = [[inf, 1], [format.largest, 0], [format.tiny, 0]]
    yield edge(
        "any length",
        {"x": sizes, "y": [[3, 0], [0, 3], [-3, 0]], "metric": "cosine"},
        value=[[0, 1, 2]] * 3,
    )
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
    points = {"x": [[1, 2]], "y": [[1, 2], [inf, 0]]}
    for nu in (0.5, 3.0):
        flat = {"x": 0, "nu": 0}
        yield edge(
            "equal and far points",
            points | {"nu": format.round(nu)},
            value=[[1, 0]],
            gradients=flat,
        )
    for nu in (0.0, -1.0, 2000.0, nan):
        yield edge(
            "ν out of range", points | {"nu": format.round(nu)}, value=nan, gradients={"nu": nan}
        )


def _kernel_matmul(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    x, y = [[1, 2], [nan, 0], [inf, 0]], [[1, 2], [1e4, 0]]
    yield edge(
        "equal, NaN and far", {"x": x, "y": y, "v": [3, 5]}, value=[3, nan, 0], tangent=[0, nan, 0]
    )
    columns = {"x": x[::2], "y": y, "v": [[3, 4], [5, 6]]}
    gradients = {"x": 0, "y": 0, "v": [[1, 1], [0, 0]]}
    yield edge("columns", columns, value=[[3, 4], [0, 0]], gradients=gradients)


def _kernel_logsumexp(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    far = {"x": [[0], [nan]], "y": [[128], [-128]]}
    yield edge("far and NaN", far, value=[log(2) - 8192, nan], tangent=[0, nan])
    points = {"x": [[0]], "y": [[0], [2], [inf]]}
    gradients = {"x": 2, "y": [[0], [-2], [0]], "log_v": [0, 1, 0]}
    yield edge(
        "dropped", points | {"log_v": [-inf, 1, 5]}, value=-1, gradients=gradients, second=-1
    )
    yield edge("all dropped", points | {"log_v": [-inf, -inf, inf]}, value=-inf, **ZERO)
    yield edge("an infinite weight", points | {"log_v": [0, inf, 0]}, value=inf, gradients={"x": 2})
    yield edge(
        "amplitude of 0", points | {"amplitude": [0]}, value=-inf, gradients={"amplitude": 0}
    )


TABLE: Table = {
    "cdist": _cdist,
    "rbf": partial(_kernel, options={}),
    "matern": _matern,
    "kernel_matmul": _kernel_matmul,
    "kernel_logsumexp": _kernel_logsumexp,
}
