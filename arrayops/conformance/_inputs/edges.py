"""The table of edges. Its answers are stated, not computed: many are conventions, not limits."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np

from arrayops.conformance._case import Case, seeded
from arrayops.conformance._formats import Format
from arrayops.conformance._reference.elementwise import SELU_ALPHA, SELU_SCALE


@dataclass(frozen=True)
class Edge(Case):
    """A case with its answers, as nested lists or one number for all. None is not checked."""

    value: Any = None
    sign: Any = None
    is_symmetric: bool = False
    cotangent: Any = 1.0
    gradients: dict[str, Any] = field(default_factory=dict)
    tangent: Any = None
    """The derivative along ones in the first argument."""
    second: Any = None
    """The derivative of the first argument's gradient along ones in that argument."""


MakeEdge = Callable[..., Edge]
LOG2 = math.log(2)
SCALE = float(SELU_SCALE)
DEPTH = SCALE * float(SELU_ALPHA)


def edges_of(op: str, format: Format) -> Iterator[Edge]:
    def edge(name: str, arguments: dict[str, Any], **answers: Any) -> Edge:
        arrays = {
            key: np.array(value) if key == "where" else format.round(value)
            for key, value in arguments.items()
            if isinstance(value, list)
        }
        return Edge(name, format, arguments | arrays, **answers)

    return _TABLE[op](edge, format)


def _at_points(*derivatives: list[float]) -> tuple[list[float], ...]:
    """From the answers at -inf, 0 and inf."""
    return tuple([below, zero, zero, above, nan] for below, zero, above in derivatives)


_POINTS = [-inf, -0.0, 0.0, inf, nan]
# The value, first and second derivative at each of those points. 0 is on the negative branch.
_LIMITS: dict[str, tuple[list[float], ...]] = {
    "softplus": ([0, LOG2, LOG2, inf, nan], [0, 0.5, 0.5, 1, nan], [0, 0.25, 0.25, 0, nan]),
    "sigmoid": ([0, 0.5, 0.5, 1, nan], [0, 0.25, 0.25, 0, nan], [0, 0, 0, 0, nan]),
    "selu": ([-DEPTH, 0, 0, inf, nan], [0, DEPTH, DEPTH, SCALE, nan], [0, DEPTH, DEPTH, 0, nan]),
    "leaky_relu": ([-inf, 0, 0, inf, nan], [0.01, 0.01, 0.01, 1, nan], [0, 0, 0, 0, nan]),
    "safe_sqrt": ([nan, 0, 0, inf, nan], [nan, 0, 0, 0, nan], [nan, 0, 0, 0, nan]),
    "softplus_inverse": _at_points([nan, -inf, inf], [nan, inf, 1], [nan, -inf, 0]),
    "log_sigmoid": _at_points([-inf, -LOG2, 0], [1, 0.5, 0], [0, -0.25, 0]),
    "logit": _at_points([nan, -inf, nan], [nan, inf, nan], [nan, -inf, nan]),
    "tanh": _at_points([-1, 0, 1], [0, 1, 0], [0, 0, 0]),
    "silu": _at_points([0, 0, inf], [0, 0.5, 1], [0, 0.5, 0]),
    "gelu": _at_points([0, 0, inf], [0, 0.5, 1], [0, math.sqrt(2 / math.pi), 0]),
    "mish": _at_points([0, 0, inf], [0, 0.6, 1], [0, 0.64, 0]),
    "elu": _at_points([-1, 0, inf], [0, 1, 1], [0, 1, 0]),
    "celu": _at_points([-1, 0, inf], [0, 1, 1], [0, 1, 0]),
    "log1mexp": _at_points([0, -inf, nan], [0, -inf, nan], [0, -inf, nan]),
    "log_cosh": _at_points([inf, 0, inf], [-1, 0, 1], [0, 1, 0]),
}


def _limits(op: str, edge: MakeEdge, format: Format) -> Iterator[Edge]:
    value, first, second = _LIMITS[op]
    answers = {"value": value, "gradients": {"x": first}, "tangent": first, "second": second}
    yield edge("limits", {"x": _POINTS}, **answers)
    x, gradient = (-1, inf) if op == "log1mexp" else (0.5, -inf)
    yield edge("infinite cotangent", {"x": [x]}, cotangent=-inf, gradients={"x": gradient})
    if op == "gelu":
        yield edge("limits of tanh", {"x": _POINTS, "approximate": "tanh"}, **answers)
    if op == "logit":
        yield edge("at 1", {"x": [1, 0.5]}, value=[inf, 0], tangent=[inf, 4], second=[inf, 0])


def _table(edge: MakeEdge, names: tuple[str, str], rows: list[list[float]]) -> Iterator[Edge]:
    """Each row has two arguments, the value, and the derivative in each argument."""
    first, second, value, *gradients = map(list, zip(*rows, strict=True))
    arguments = dict(zip(names, (first, second), strict=True))
    yield edge("limits", arguments, value=value, gradients=dict(zip(names, gradients, strict=True)))


def _logaddexp(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    big = format.largest
    rows = [
        [-inf, -inf, -inf, 0, 0],
        [-inf, 2, 2, 0, 1],
        [inf, 2, inf, 1, 0],
        [-inf, inf, inf, 0, 1],
        [inf, inf, inf, 0.5, 0.5],
        [big, -big, big, 1, 0],
        [0, 0, LOG2, 0.5, 0.5],
        [nan, inf, nan, nan, nan],
        [-inf, nan, nan, nan, nan],
    ]
    yield from _table(edge, ("x1", "x2"), rows)
    yield edge("ties", {"x1": [3, -inf, -inf], "x2": [3, -inf, 0]}, second=[0.25, 0, 0])


def _logsubexp(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    rows = [
        [-inf, -inf, -inf, 0, 0],
        [2, 2, -inf, inf, -inf],
        [2, -inf, 2, 1, 0],
        [inf, 2, inf, 1, 0],
        [inf, inf, nan, nan, nan],
        [1, 2, nan, nan, nan],
        [-inf, 2, nan, nan, nan],
        [nan, -inf, nan, nan, nan],
        [inf, nan, nan, nan, nan],
    ]
    yield from _table(edge, ("x1", "x2"), rows)
    yield edge("masked", {"x1": [-inf, 1], "x2": [-inf, -inf]}, second=0)


def _times_log(shift: float, edge: MakeEdge, format: Format) -> Iterator[Edge]:
    rows: list[list[float]] = [
        [0, 0, 0, 0, 0],
        [0, 2, 0, LOG2, 0],
        [0, inf, 0, inf, 0],
        [0, -1, 0, nan, 0],
        [0, nan, nan, nan, nan],
        [nan, 2, nan, nan, nan],
        [3, 0, -inf, -inf, inf],
        [3, inf, inf, inf, 0],
        [3, -1, nan, nan, nan],
        [-inf, 2, -inf, LOG2, -inf],
    ]
    yield from _table(edge, ("x", "y"), [[x, y - shift, *rest] for x, y, *rest in rows])


def _backward_limits(op: str, edge: MakeEdge, format: Format) -> Iterator[Edge]:
    _, first, second = _LIMITS[op]
    arguments = {"grad": [1] * len(_POINTS), "x": _POINTS}
    yield edge("limits", arguments, value=first, gradients={"grad": first, "x": second})
    yield edge("special grad", {"grad": [-inf, nan, 0], "x": [1, 1, 1]}, value=[-inf, nan, 0])


_ZERO = {"gradients": {"x": 0}, "tangent": 0, "second": 0}
_DEAD_ROWS: dict[str, dict[str, Any]] = {
    "all -inf": {"x": [-inf, -inf]},
    "all masked": {"x": [1, nan, inf], "where": [False] * 3},
    "masked or -inf": {"x": [-inf, 2], "where": [True, False]},
}
_HIDDEN = {"x": [3, nan, 3, inf, -inf], "where": [True, False, True, False, True]}
_HIDDEN_COTANGENT = [1, nan, 0, inf, -inf]
_INFINITE = {"x": [inf, 5, inf, -inf]}
_NAN_ROW = {"x": [[1, nan, inf], [2, 2, -inf]], "axis": -1}
_NAN_BESIDE_MASK = {"x": [nan, 1, -inf, 2], "where": [True, True, True, False]}


def _softmax(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    for name, arguments in _DEAD_ROWS.items():
        yield edge(name, arguments, value=0, **_ZERO)
    yield edge(
        "masked slots",
        _HIDDEN,
        value=[0.5, 0, 0.5, 0, 0],
        cotangent=_HIDDEN_COTANGENT,
        gradients={"x": [0.25, 0, -0.25, 0, 0]},
    )
    yield edge("+inf", _INFINITE, value=[0.5, 0, 0.5, 0])
    yield edge("one +inf", {"x": [-2, inf]}, value=[0, 1], cotangent=[2, 3], **_ZERO)
    yield edge(
        "NaN stays in its row",
        _NAN_ROW,
        value=[[nan] * 3, [0.5, 0.5, 0]],
        cotangent=[1, 0, 0],
        gradients={"x": [[nan] * 3, [0.25, -0.25, 0]]},
    )
    yield edge(
        "NaN beside a mask",
        _NAN_BESIDE_MASK,
        value=[nan, nan, nan, 0],
        gradients={"x": [nan, nan, 0, 0]},
    )


def _log_softmax(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    for name, arguments in _DEAD_ROWS.items():
        yield edge(name, arguments, value=-inf, **_ZERO)
    yield edge(
        "masked slots",
        _HIDDEN,
        value=[-LOG2, -inf, -LOG2, -inf, -inf],
        cotangent=_HIDDEN_COTANGENT,
        gradients={"x": [0.5, 0, -0.5, 0, 0]},
    )
    yield edge("+inf", _INFINITE, value=[-LOG2, -inf, -LOG2, -inf])
    yield edge(
        "NaN stays in its row",
        _NAN_ROW,
        value=[[nan] * 3, [-LOG2, -LOG2, -inf]],
        cotangent=[1, 0, 5],
        gradients={"x": [[nan] * 3, [0.5, -0.5, 0]]},
    )
    yield edge(
        "NaN beside a mask",
        _NAN_BESIDE_MASK,
        value=[nan, nan, nan, -inf],
        gradients={"x": [nan, nan, 0, 0]},
    )


def _logsumexp(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    signed = {"return_sign": True}
    for name, arguments in dict(_DEAD_ROWS, empty={"x": []}).items():
        yield edge(name, arguments | signed, value=-inf, sign=0, **_ZERO)
    halves = [0.5, 0, 0.5, 0]
    yield edge("masked slots", _HIDDEN, value=3 + LOG2, gradients={"x": [*halves, 0]}, tangent=1)
    yield edge("+inf", _INFINITE, value=inf, gradients={"x": halves}, tangent=1)
    yield edge(
        "NaN stays in its row",
        _NAN_ROW | signed,
        value=[nan, 2 + LOG2],
        sign=[nan, 1],
        gradients={"x": [[nan] * 3, [0.5, 0.5, 0]]},
        tangent=[nan, 1],
    )
    yield edge("NaN beside a mask", _NAN_BESIDE_MASK, value=nan, gradients={"x": [nan, nan, 0, 0]})

    yield edge("b=0 drops +inf", {"x": [inf, 2], "b": [0, 1]}, value=2, gradients={"x": [0, 1]})
    largest = {"x": [format.largest, 2], "b": [0, 1]}
    yield edge("b=0 drops the largest", largest, value=2, gradients={"x": [0, 1], "b": [inf, 1]})
    yield edge("b=0 keeps NaN", {"x": [nan, 2], "b": [0, 1]}, value=nan)
    yield edge("b=0 has a derivative", {"x": [2, 2], "b": [0, 4]}, gradients={"b": [0.25, 0.25]})
    yield edge("every b=0", {"x": [1, 2], "b": [0, 0]} | signed, value=-inf, sign=0)
    yield edge("NaN in b", {"x": [1, 2], "b": [nan, 1]}, value=nan, gradients={"x": nan})
    masked = {"x": [1, 2], "b": [nan, 1], "where": [False, True]}
    yield edge("masked NaN in b", masked, value=2, gradients={"x": [0, 1], "b": [0, 1]})
    yield edge("b=inf at -inf", {"x": [-inf, 2], "b": [inf, 1]}, value=2, gradients={"x": [0, 1]})
    negative = {"x": [2, 2], "b": [1, -2]}
    yield edge("negative sum", negative, value=nan)
    yield edge("signed sum", negative | signed, value=2, sign=-1, gradients={"x": [-1, 2]})
    yield edge("zero sum", {"x": [2, 2], "b": [1, -1]} | signed, value=-inf, sign=0)


def _softmax_backward(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    yield edge("dead row", {"grad": [1, 2], "y": [0, 0]}, value=0)
    arguments: dict[str, Any] = {"grad": [1, inf, 0], "y": [0.5, 0, 0.5]}
    yield edge("zero probability times inf", arguments, value=[0.25, 0, -0.25])
    arguments = {"grad": [[nan, 0], [1, 0]], "y": [[0.5, 0.5]] * 2}
    yield edge("NaN stays in its row", arguments, value=[[nan, nan], [0.25, -0.25]])


def _log_softmax_backward(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    arguments = {"grad": [1, 2], "y": [-inf, -inf]}
    yield edge("dead row", arguments, value=0, gradients={"grad": 0, "y": 0})
    yield edge("-inf passes nothing back", {"grad": [1, inf, 3], "y": [0, -inf, -inf]}, value=0)
    arguments = {"grad": [[1, 2], [1, 2]], "y": [[nan, nan], [0, -inf]]}
    yield edge("NaN stays in its row", arguments, value=[[nan, nan], [0, 0]])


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
    # On a line the tangential terms, of size 1/r, must cancel exactly.
    close = {"x": [[3 * format.epsilon]], "y": [[0]]}
    yield edge("close on a line", close, gradients={"x": 1, "y": -1}, second=0)


def _kernel(edge: MakeEdge, format: Format, options: dict[str, Any]) -> Iterator[Edge]:
    yield from _pairs(edge, options, at_zero=1)
    curvature = {0.5: 0, 1.5: -3, 2.5: -5 / 3, inf: -1}[options.get("nu", inf)]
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
            zero = _ZERO | {"gradients": flat | {"amplitude": 0}}
            yield edge(f"far points, {scale}", points | scaled, value=0, **zero)
        points = {"x": [[1, 2]], "y": [[1, 2], [0, 1]]}
        yield edge(f"negative {scale}", points | options | {scale: [1, -1]}, value=nan)
    yield edge("length scale of 0", points | options | {"length_scale": [1, 0]}, value=nan)
    yield edge("inverse scale of 0", points | options | {"inverse_length_scale": 0.0}, value=1)
    off = {"x": [[inf, 2]], "y": [[1, 2]], "inverse_length_scale": [0, 1]}
    yield edge("inverse scale of 0 times inf", off | options, value=1, gradients={"x": 0})
    yield edge("amplitude of 0", points | options | {"amplitude": 0.0}, value=0, **_ZERO)


def _matern(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    for nu in (0.5, 1.5, 2.5, inf):
        yield from _kernel(edge, format, {"nu": nu})


_TABLE: dict[str, Callable[[MakeEdge, Format], Iterator[Edge]]] = {
    **{op: partial(_limits, op) for op in _LIMITS},
    **{f"{op}_backward": partial(_backward_limits, op) for op in _LIMITS},
    "logaddexp": _logaddexp,
    "logsubexp": _logsubexp,
    "xlogy": partial(_times_log, 0),
    "xlog1py": partial(_times_log, 1),
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "softmax_backward": _softmax_backward,
    "log_softmax_backward": _log_softmax_backward,
    "cdist": _cdist,
    "rbf": partial(_kernel, options={}),
    "matern": _matern,
}
