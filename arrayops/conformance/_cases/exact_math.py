"""Evaluates a traced formula on arrays of mpmath numbers. The row is the last axis."""

import operator
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from mpmath import mp

from arrayops._formula import Math
from arrayops.conformance._reference.formats import Array

_HUGE = 2**1100  # beyond every format; mpmath would need as many bits for a function of it


def _exp(x: Any) -> Any:
    return mp.exp(x if abs(x) < _HUGE else x * mp.inf)


def _log(x: Any) -> Any:
    return mp.nan if x < 0 else mp.ln(x)


def _divide(x: Any, y: Any) -> Any:
    return x * mp.inf if y == 0 else x / y


def _pow(x: Any, y: Any) -> Any:
    if y == 0 or x == 1:
        return mp.one
    if x < 0:
        return _pow(-x, y) * (1 - 2 * (y % 2)) if mp.isint(y) else mp.nan
    return _exp(y * _log(x))


def _periodic(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x) if abs(x) < _HUGE else mp.nan


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"divide": _divide, "divide_bounded": _divide, "negative": operator.neg},
    **{"less": operator.lt, "equal": operator.eq},
    **{"and": operator.and_, "or": operator.or_, "not": operator.not_},
    **{"isfinite": mp.isfinite, "isinf": mp.isinf, "isnan": mp.isnan},
    **dict.fromkeys(["where", "where_rarely"], lambda condition, x, y: x if condition else y),
    "remainder": lambda x, y: x if x < y else x % y if y > 0 and x < _HUGE else mp.nan,
    "abs": abs,
    "minus_abs": lambda x: -abs(x),
    "nonpositive": lambda x: x,
    **{"exp": _exp, "log": _log, "pow": _pow, "atan": mp.atan, "as_float": mp.mpf},
    **{"sin": _periodic(mp.sin), "cos": _periodic(mp.cos)},
    "expm1": lambda x: mp.expm1(x) if abs(x) < 1 else _exp(x) - 1,
    "log1p": lambda x: mp.log1p(x) if abs(x) < 0.5 else _log(1 + x),
    "sqrt": lambda x: mp.nan if x < 0 else mp.sqrt(x),
    "tanh": lambda x: mp.tanh(x) if abs(x) < 2**20 else mp.sign(x),
    "round": lambda x: mp.nint(x) if abs(x) < _HUGE else x,
    "gaussian": lambda x, factor: factor * _exp(-x * x / 2),
    "exp_below": lambda x, peak: mp.one * (x != -mp.inf) if x == peak else _exp(x - peak),
}


def exact(values: Any) -> Array:
    return np.asarray(np.frompyfunc(mp.mpf, 1, 1)(values), dtype=object)


class ExactMath(Math):
    """It computes at mpmath's current precision."""

    def __init__(self, row_size: int) -> None:
        super().__init__("float64")
        self._size = row_size

    def constant(self, value: float) -> Any:
        return value if type(value) is int else mp.mpf(value)

    def call(self, primitive: str, *args: Any, reverse: bool = False) -> Any:
        if primitive in _FUNCTIONS:
            return np.frompyfunc(_FUNCTIONS[primitive], len(args), 1)(*args)
        if primitive in ("row_size", "position"):
            return mp.mpf(self._size) if primitive == "row_size" else np.arange(self._size)
        rows = np.broadcast_arrays(*args, np.empty(self._size))[:-1]
        if primitive == "spread":
            return rows[0]
        if primitive in ("row_sum", "row_max"):
            return (np.sum if primitive == "row_sum" else np.max)(rows[0], -1, keepdims=True)
        order = slice(None, None, -1 if reverse else 1)
        steps = zip(*(np.moveaxis(row, -1, 0)[order] for row in rows), strict=True)
        start = np.full(rows[0].shape[:-1], -mp.inf if primitive == "max_before" else mp.zero)
        return np.stack([*accumulate(steps, _scan_step, initial=start)][:-1][order], -1)


def _scan_step(state: Array, step: tuple[Array, ...]) -> Any:
    return np.maximum(state, *step) if len(step) == 1 else step[0] * state + step[1]
