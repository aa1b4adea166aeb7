"""The Array API's functions that a user's formula may call, and that are not primitives.

Each has its own derivative, since that of its formula would cancel or be NaN somewhere.
"""

import math

from arrayops._base.typing import Array
from arrayops._definition import Op, elementwise
from arrayops._definition.op import OTHER_OPS
from arrayops._formula import Formula, Math

_LARGE = 2.0**28  # from here on, x² + 1 rounds to x² in float64


def _size(xp: Math, x: Array) -> Array:
    return -xp.minus_abs(x)


def _odd(xp: Math, x: Array, of_size: Array) -> Array:
    return xp.where(x > 0.0, of_size, 0.0 - of_size)


def _cosh(xp: Math, x: Array) -> Array:
    root = xp.exp(0.5 * _size(xp, x))  # e^|x| itself would overflow a little before the result
    return 0.5 * root * root + 0.5 / (root * root)


def _sinh(xp: Math, x: Array) -> Array:
    is_far = _size(xp, x) > 20.0
    e = xp.expm1(xp.where(is_far, 0.0, _size(xp, x)))
    return _odd(xp, x, xp.where(is_far, _cosh(xp, x), 0.5 * (e + e / (1.0 + e))))


def _hypot(xp: Math, x1: Array, x2: Array) -> Array:
    a, b = xp.abs(x1), xp.abs(x2)
    large, small = xp.where(a < b, b, a), xp.where(a < b, a, b)
    ratio = small / xp.where(large == 0.0, 1.0, large)
    return xp.where(xp.isinf(a) | xp.isinf(b), math.inf, large * xp.sqrt(1.0 + ratio * ratio))


def _hypot_partials(xp: Math, x1: Array, x2: Array) -> tuple[Array, ...]:
    length = xp.apply(OPS["hypot"], x1=x1, x2=x2)
    return tuple(xp.where(length == 0.0, 0.0, x / length) for x in (x1, x2))


def _log1p_or_doubled(xp: Math, x: Array, near: Array) -> Array:
    """log1p(near), or log 2x for an x so large that `near` may overflow."""
    is_large = x > _LARGE
    return xp.log1p(xp.where(is_large, x, near)) + xp.where(is_large, math.log(2) - 1.0 / x, 0.0)


def _asinh(xp: Math, x: Array) -> Array:
    a = _size(xp, x)
    return _odd(xp, x, _log1p_or_doubled(xp, a, a + a * a / (1.0 + xp.sqrt(1.0 + a * a))))


def _acosh(xp: Math, x: Array) -> Array:
    return _log1p_or_doubled(xp, x, (x - 1.0) + xp.sqrt(x - 1.0) * xp.sqrt(x + 1.0))


def _atanh(xp: Math, x: Array) -> Array:
    a = _size(xp, x)
    return _odd(xp, x, 0.5 * xp.log1p(2.0 * a / (1.0 - a)))


def _one_less_square(x: Array) -> Array:
    return (1.0 - x) * (1.0 + x)


def _asin(xp: Math, x: Array) -> Array:
    return xp.atan(x / xp.sqrt(_one_less_square(x)))


def _acos(xp: Math, x: Array) -> Array:
    return 2.0 * xp.atan(xp.sqrt((1.0 - x) / (1.0 + x)))


_DERIVATIVES: dict[Formula, Formula] = {
    _sinh: lambda xp, x: xp.apply(OPS["cosh"], x=x),
    _cosh: lambda xp, x: xp.apply(OPS["sinh"], x=x),
    _hypot: _hypot_partials,
    _asinh: lambda xp, x: 1.0 / xp.apply(OPS["hypot"], x1=x, x2=1.0),
    _acosh: lambda xp, x: 1.0 / xp.sqrt(x - 1.0) / xp.sqrt(x + 1.0),
    _atanh: lambda xp, x: 1.0 / _one_less_square(x),
    _asin: lambda xp, x: 1.0 / xp.sqrt(_one_less_square(x)),
    _acos: lambda xp, x: -1.0 / xp.sqrt(_one_less_square(x)),
}
OPS: dict[str, Op] = {
    op.name: op for f, slope in _DERIVATIVES.items() for op in [elementwise(f, derivative=slope)]
}
OTHER_OPS.update(OPS)
