"""The `xp` that a user's formula is given, with the Array API's names."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from arrayops._base.typing import Array
from arrayops._definition import OPS
from arrayops._extend import elementary
from arrayops._formula import Tracer
from arrayops._ops.guards import nan_or_zero


def _floor(xp: Tracer, x: Array) -> Array:
    nearest = xp.round(x)
    return xp.where(nearest > x, nearest - 1.0, nearest)


def _maximum(xp: Tracer, x1: Array, x2: Array) -> Array:
    return xp.where((x1 > x2) | xp.isnan(x1), x1, x2)


def _minimum(xp: Tracer, x1: Array, x2: Array) -> Array:
    return xp.where((x1 < x2) | xp.isnan(x1), x1, x2)


def _clip(xp: Tracer, x: Array, min: Array = None, max: Array = None) -> Array:
    # In this order, x keeps its derivative at a limit.
    x = x if min is None else _maximum(xp, min, x)
    return x if max is None else _minimum(xp, max, x)


def _where(xp: Tracer, condition: Array, x1: Array, x2: Array) -> Array:
    if condition.node.kind != "bool":
        raise TypeError("xp.where's condition holds numbers; compare them, as in x != 0")
    if x1.node.kind == x2.node.kind == "bool":
        return (condition & x1) | (~condition & x2)
    return xp.where(condition, x1, x2)


def _primitive(name: str, xp: Tracer, /, *args: Array) -> Array:
    return xp.call(name, *args)


def _applied(op: Any, xp: Tracer, /, *args: Array) -> Array:
    if len(args) != len(op.data):
        raise TypeError(f"xp.{op.name} is given {len(args)} arrays; pass {len(op.data)}")
    return xp.apply(op, **dict(zip(op.data, args, strict=True)))


def _operator(name: str, xp: Tracer, /, *args: Array) -> Array:
    return getattr(operator, name)(*args)


_OPERATORS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "pow": "pow"},
    **{"floor_divide": "floordiv", "remainder": "mod", "negative": "neg", "positive": "pos"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne", "logical_not": "invert"},
    **{"logical_and": "and_", "logical_or": "or_", "logical_xor": "xor"},
}
_PRIMITIVES = "abs exp expm1 log log1p sqrt sin cos atan round isfinite isinf isnan"

ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{name: partial(_operator, each) for name, each in _OPERATORS.items()},
    **{name: partial(_primitive, name) for name in _PRIMITIVES.split()},
    **{name: partial(_applied, op) for name, op in elementary.OPS.items()},
    **{name: partial(_applied, OPS[name]) for name in ("tanh", "logaddexp")},
    "square": lambda xp, x: x * x,
    "reciprocal": lambda xp, x: 1.0 / x,
    "log2": lambda xp, x: xp.log(x) / math.log(2),
    "log10": lambda xp, x: xp.log(x) / math.log(10),
    "tan": lambda xp, x: xp.sin(x) / xp.cos(x),
    "sign": lambda xp, x: xp.where(x > 0.0, 1.0, xp.where(x < 0.0, -1.0, 0.0 * x)),
    "floor": _floor,
    "ceil": lambda xp, x: -_floor(xp, -x),
    "trunc": lambda xp, x: xp.where(x < 0.0, -_floor(xp, -x), _floor(xp, x)),
    "maximum": _maximum,
    "minimum": _minimum,
    "clip": _clip,
    "where": _where,
}


def _max(xp: Tracer, x: Array) -> Array:
    return xp.row_max(x) + xp.row_sum(nan_or_zero(xp, x))  # the primitive may pass over a NaN


ALONG_ROW: dict[str, Callable[..., Array]] = {
    "sum": lambda xp, x: xp.row_sum(x),
    "mean": lambda xp, x: xp.row_sum(x) / xp.row_size(),
    "max": _max,
    "min": lambda xp, x: -_max(xp, -x),
}


class Namespace:
    e, pi, inf, nan = math.e, math.pi, math.inf, math.nan

    def __init__(self, tracer: Any) -> None:
        self._tracer = tracer

    def __getattr__(self, name: str) -> Callable[..., Array]:
        if name in ELEMENTWISE:
            return partial(self._elementwise, name)
        if name in ALONG_ROW:
            return partial(self._along_row, name)
        if name in OPS:
            raise AttributeError(f"there is no xp.{name}; call arrayops.{name}")
        names = ", ".join(sorted([*ELEMENTWISE, *ALONG_ROW]))
        raise AttributeError(f"there is no xp.{name}; build it from {names} and arrayops' ops")

    def _elementwise(self, name: str, /, *args: Any, **options: Any) -> Array:
        def traced(x: Any) -> Any:
            return None if x is None and name == "clip" else self._tracer.traced(x)

        if name == "pow" and len(args) == 2 and not options:  # `**` is faster for some numbers
            return traced(args[0]) ** args[1]
        options = {key: traced(x) for key, x in options.items()}
        return ELEMENTWISE[name](self._tracer, *map(traced, args), **options)

    def _along_row(self, name: str, x: Any, /, axis: Any = -1, keepdims: bool = True) -> Array:
        self._tracer.check_row(f"xp.{name}", axis)
        if not (x := self._tracer.as_float(x)).node.in_row:
            raise TypeError(f"xp.{name} is given one value for each row; give it the row's entries")
        return ALONG_ROW[name](self._tracer, x)
