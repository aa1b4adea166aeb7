"""Edge cases of elementwise ops."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from math import inf, nan

import numpy as np

from arrayops.conformance._cases.edges.edge import LOG2, Edge, MakeEdge, Table
from arrayops.conformance._cases.oracle import Oracle
from arrayops.conformance._reference import elementwise as reference
from arrayops.conformance._reference.arithmetic import floats
from arrayops.conformance._reference.formats import Format

SCALE = float(reference.SELU_SCALE)
DEPTH = SCALE * float(reference.SELU_ALPHA)


def _at_points(*derivatives: list[float]) -> tuple[list[float], ...]:
    """Expand each derivative's answers at -inf, 0 and inf into answers at all of `_POINTS`."""
    return tuple([below, zero, zero, above, nan] for below, zero, above in derivatives)


_POINTS = [-inf, -0.0, 0.0, inf, nan]
# The value and first two derivatives at each of `_POINTS`. A kink at 0 takes the negative branch.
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
    "log_ndtr": _at_points(
        [-inf, -LOG2, 0], [inf, math.sqrt(2 / math.pi), 0], [-1, -2 / math.pi, 0]
    ),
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
    if op == "sigmoid":
        slope = math.exp(-20) / (1 + math.exp(-20)) ** 2
        yield edge("the tail at 20", {"x": [20]}, gradients={"x": slope})
    if op == "logit":
        yield edge("at 1", {"x": [1, 0.5]}, value=[inf, 0], tangent=[inf, 4], second=[inf, 0])


def limits_of_reference(op: str, edge: MakeEdge, format: Format) -> Iterator[Edge]:
    """Take the answers at `_POINTS` from the reference, for an op that has no entry in `TABLE`."""
    case = edge("limits", {"x": _POINTS}, direction=np.ones(len(_POINTS)))
    oracle = Oracle(reference.forward(getattr(reference, op)), case)
    answers = (*oracle.values, *oracle.gradients(), *oracle.hessian_products("x"))
    value, first, second = (floats(each.value) for each in answers)
    yield replace(case, value=value, gradients={"x": first}, tangent=first, second=second)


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


def _log_ndtr_diff(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    half = math.sqrt(2 / math.pi)
    rows = [
        [-inf, inf, 0, 0, 0],
        [0, inf, -LOG2, -half, 0],
        [-inf, 0, -LOG2, 0, half],
        [2, 2, -inf, -inf, inf],
        [inf, inf, -inf, -inf, inf],
        [-inf, -inf, -inf, -inf, inf],
        [2, 1, nan, nan, nan],
        [inf, -inf, nan, nan, nan],
        [nan, 1, nan, nan, nan],
        [-inf, nan, nan, nan, nan],
    ]
    yield from _table(edge, ("lower", "upper"), rows)
    yield edge("open ends", {"lower": [-inf, 0], "upper": [0, inf]}, second=[0, -2 / math.pi])


def _log_beta(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    rows: list[list[float]] = [
        [1, 1, 0, -1, -1],
        [0, 2, inf, -inf, 0],
        [inf, 2, -inf, 0, -inf],
        [2, inf, -inf, -inf, 0],
        [-1, 2, nan, nan, nan],
        [2, nan, nan, nan, nan],
        [nan, inf, nan, nan, nan],
    ]
    yield from _table(edge, ("a", "b"), rows)


def _log_bessel_i(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    x = [-1, -0.0, 0.0, inf, nan]
    for nu, scaled in product((0.0, 2.5, 100.0), (False, True)):
        zero, slope = (-inf, inf) if nu else (0, -float(scaled))
        value, first = (
            [nan, zero, zero, -inf if scaled else inf, nan],
            [nan, slope, slope, 1 - scaled, nan],
        )
        yield edge(
            "limits", {"x": x, "nu": nu, "scaled": scaled}, value=value, gradients={"x": first}
        )
    yield edge("curvature", {"x": [0.0, inf]}, second=[0.5, 0])


def _backward_limits(op: str, edge: MakeEdge, format: Format) -> Iterator[Edge]:
    _, first, second = _LIMITS[op]
    arguments = {"grad": [1] * len(_POINTS), "x": _POINTS}
    yield edge("limits", arguments, value=first, gradients={"grad": first, "x": second})
    yield edge("special grad", {"grad": [-inf, nan, 0], "x": [1, 1, 1]}, value=[-inf, nan, 0])


TABLE: Table = {
    **{op: partial(_limits, op) for op in _LIMITS},
    **{f"{op}_backward": partial(_backward_limits, op) for op in _LIMITS},
    "log_ndtr_diff": _log_ndtr_diff,
    "log_beta": _log_beta,
    "log_bessel_i": _log_bessel_i,
    "logaddexp": _logaddexp,
    "logsubexp": _logsubexp,
    "xlogy": partial(_times_log, 0),
    "xlog1py": partial(_times_log, 1),
}
