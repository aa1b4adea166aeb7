"""Edge cases of softmax and of sums in log space."""

import math
from collections.abc import Iterator
from math import inf, nan
from typing import Any

from arrayops.conformance._cases.edges.edge import LOG2, ZERO, Edge, MakeEdge, Table
from arrayops.conformance._reference.formats import Format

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
        yield edge(name, arguments, value=0, **ZERO)
    yield edge(
        "masked slots",
        _HIDDEN,
        value=[0.5, 0, 0.5, 0, 0],
        cotangent=_HIDDEN_COTANGENT,
        gradients={"x": [0.25, 0, -0.25, 0, 0]},
    )
    yield edge("+inf", _INFINITE, value=[0.5, 0, 0.5, 0])
    yield edge("one +inf", {"x": [-2, inf]}, value=[0, 1], cotangent=[2, 3], **ZERO)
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
        yield edge(name, arguments, value=-inf, **ZERO)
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
        yield edge(name, arguments | signed, value=-inf, sign=0, **ZERO)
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


def _logmeanexp(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    yield edge("all -inf", {"x": [-inf, -inf]}, value=-inf, **ZERO)
    yield edge("all masked", _DEAD_ROWS["all masked"], value=nan, **ZERO)
    yield edge("empty", {"x": []}, value=nan)
    hidden = {"x": [3, nan, 3, inf], "where": [True, False, True, False]}
    yield edge("masked slots", hidden, value=3, gradients={"x": [0.5, 0, 0.5, 0]}, tangent=1)
    yield edge("-inf counts", {"x": [0, -inf]}, value=-LOG2, gradients={"x": [1, 0]})
    yield edge("+inf", _INFINITE, value=inf, gradients={"x": [0.5, 0, 0.5, 0]})
    gradients = {"x": [[nan] * 3, [0.5, 0.5, 0]]}
    rows = {"value": [nan, 2 + math.log(2 / 3)], "gradients": gradients}
    yield edge("NaN stays in its row", _NAN_ROW, **rows)


def _logcumsumexp(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    yield edge("all -inf", {"x": [-inf, -inf]}, value=-inf, **ZERO)
    yield edge(
        "-inf adds nothing",
        {"x": [-inf, 3, -inf, 3]},
        value=[-inf, 3, 3, 3 + LOG2],
        cotangent=[nan, 1, 1, 1],
        gradients={"x": [0, 2.5, 0, 0.5]},
        tangent=[0, 1, 1, 1],
    )
    yield edge("one entry above -inf", {"x": [-inf, 3, -inf]}, second=0)
    x, gradients = [1, inf, 2, inf], {"x": [1, 2.5, 0, 0.5]}
    yield edge("+inf", {"x": x}, value=[1, inf, inf, inf], gradients=gradients, tangent=1)
    yield edge("a deep start", {"x": [-900, 0, 1]}, tangent=1)
    for step in (1, -1):
        yield edge(
            "NaN spreads onward only",
            {"x": [1, nan, inf, 2][::step], "reverse": step < 0},
            value=[1, nan, nan, nan][::step],
            cotangent=[2, 0, 0, 1][::step],
            gradients={"x": nan},
            tangent=[1, nan, nan, nan][::step],
        )
    unused = {"cotangent": [2, 0, 0], "gradients": {"x": [2, nan, 0]}}
    yield edge("a NaN that is not used", {"x": [1, nan, 2]}, **unused)


def _logmatmulexp(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    zero: dict[str, Any] = {"gradients": {"a": 0, "b": 0}, "tangent": 0, "second": 0}
    yield edge("no path", {"a": [[0, -inf]], "b": [[-inf], [0]]}, value=-inf, cotangent=nan, **zero)
    yield edge("empty", {"a": [], "b": []}, value=-inf)
    halves = {"a": [0.5, 0, 0.5], "b": [0.5, 0, 0.5]}
    yield edge(
        "0 times inf", {"a": [1, -inf, 2], "b": [2, inf, 1]}, value=3 + LOG2, gradients=halves
    )
    yield edge("+inf", {"a": [inf, 0, 2], "b": [2, 0, inf]}, value=inf, gradients=halves)
    yield edge(
        "NaN stays in its row",
        {"a": [[nan, 0], [1, -inf]], "b": [[2], [3]]},
        value=[[nan], [3]],
        gradients={"a": [[nan, nan], [1, 0]], "b": nan},
    )
    yield edge("NaN times 0", {"a": [nan, 0], "b": [-inf, 0]}, value=nan)


def _log1m_softmax(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    x = [[0, 0, -inf], [-inf, -inf, -inf], [2, -inf, -inf], [inf, inf, 0], [inf, 1, 1], [nan, 0, 0]]
    value = [[-LOG2, -LOG2, 0], [0, 0, 0], [-inf, 0, 0], [-LOG2, -LOG2, 0], [-inf, 0, 0], [nan] * 3]
    tied = [-0.5, 0.5, 0]
    gradient = [tied, [0, 0, 0], [0, 0, 0], tied, [-1, 0.5, 0.5], [nan] * 3]
    yield edge("limits", {"x": x}, value=value, cotangent=[1, 0, 0], gradients={"x": gradient})
    masked = {"x": [0, nan, 0], "where": [True, False, True]}
    yield edge(
        "masked",
        masked,
        value=[-LOG2, 0, -LOG2],
        cotangent=[1, nan, 0],
        gradients={"x": [-0.5, 0, 0.5]},
    )
    certain = {"value": [LOG2 - 800, 0, 0], "gradients": {"x": [-1, 0.5, 0.5]}}
    yield edge("a probability that rounds to 1", {"x": [800, 0, 0]}, **certain)


TABLE: Table = {
    "log1m_softmax": _log1m_softmax,
    "logmeanexp": _logmeanexp,
    "logcumsumexp": _logcumsumexp,
    "logmatmulexp": _logmatmulexp,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "softmax_backward": _softmax_backward,
    "log_softmax_backward": _log_softmax_backward,
}
