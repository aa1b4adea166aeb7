"""exp, log and the other functions of a formula, written in the primitives that hardware has.

They use no branch and no table, so every element of a vector takes the same instructions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from arrayops.plugin import EXP, LOG, Array, Value


class KernelValue(Value):
    """A value of a lowered graph, with operations on its bits."""

    known_to_be: Literal["nonpositive", "in [0, 1]"] | None = None
    """A known range lets a function skip its checks."""
    only_if: "KernelValue | None" = None
    """For a condition, one on the whole row that it implies, and that seldom holds."""

    def __lshift__(self, places: int) -> Array:
        return self.tracer.call("shift_left", self, places)

    def __rshift__(self, places: int) -> Array:
        return self.tracer.call("shift_right", self, places)

    def bitcast(self) -> Array:
        """A float's bits as an int, or the float that has an int's bits."""
        return self.tracer.call("bitcast", self)


def where(condition: Array, x: Array, y: Array) -> Array:
    return condition.tracer.call("where", condition, x, y)


def fma(x: Array, y: Array, z: Array) -> Array:
    return x.tracer.call("fma", x, y, z)


def nonpositive(x: Array) -> Array:
    promised = x.tracer.record(x.node)  # a new object, since the promise is about this use alone
    promised.known_to_be = "nonpositive"
    return promised


_LN2 = math.log(2)
_LN2_ROUNDING = 2.3190468138462996e-17  # ln 2 minus its nearest float64


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    ln2_step: float

    @property
    def ln2_high(self) -> float:
        """ln 2 as a multiple of a step so coarse that its product with any exponent is exact."""
        return round(_LN2 / self.ln2_step) * self.ln2_step

    @property
    def ln2_low(self) -> float:
        return (_LN2 - self.ln2_high) + _LN2_ROUNDING


_FORMATS = {"float32": _Format(23, 127, 2.0**-15), "float64": _Format(52, 1023, 2.0**-40)}

# 2^k cannot be built below the normal range. 2^(k + 64) can, and its product with 2^-64·e^r
# rounds to a subnormal as it should.
_HEADROOM = 64
_GAUSSIAN_HEADROOM = 96  # this covers its whole range, so it needs no lower limit
# Beyond ±50, e^x - 1 rounds to e^x or to -1.
_EXPM1_REACH = 50.0


def exp(x: Array) -> Array:
    bias = _FORMATS[x.tracer.working_dtype].bias
    floored = _at_least(x, -(bias + _HEADROOM) * _LN2)  # here, the power of 2 becomes 0
    if x.known_to_be == "nonpositive":
        return _fraction(*_reduce(floored, _HEADROOM))
    r, power = _reduce(_at_most(floored, (bias + 2) * _LN2), where(x > 0.0, -2.0, _HEADROOM))
    series = _polynomial(r, (*EXP[x.tracer.working_dtype], 1.0, 1.0))
    return series * where(x > 0.0, 4.0, 2.0**-_HEADROOM) * power


def exp_below(x: Array, peak: Array) -> Array:
    form = _FORMATS[x.tracer.working_dtype]
    # A large peak is subtracted at once, which is exact for every x that does not underflow. A
    # small one is cut like ln 2, and taken off with the multiple of that.
    is_large = abs(peak) >= 2.0 * (form.bias + 1)
    shift, small = where(is_large & (peak > -math.inf), peak, 0.0), where(is_large, 0.0, peak)
    magic = 1.5 * 2.0**form.fraction_bits * (4 * form.ln2_step)
    high = (small + magic) - magic
    y = x.tracer.call("where_rarely", is_large, where(x == math.inf, 0.0, x - shift), x)
    y = _at_least(y, small - (form.bias + _HEADROOM) * _LN2)
    k, power = _power_of_two(y - small, _HEADROOM)
    r = (y - fma(k, form.ln2_high, high)) + fma(k, -form.ln2_low, high - small)
    return _fraction(r, power)


def _scaled_series(r: Array, headroom: int) -> Array:
    """e^r · 2^-headroom."""
    series = (*EXP[r.tracer.working_dtype], 1.0, 1.0)
    return _polynomial(r, [term * 2.0**-headroom for term in series])


def _fraction(r: Array, power: Array) -> Array:
    """e^r · power · 2^-64, which is known to be at most 1."""
    result = _scaled_series(r, _HEADROOM) * power
    result.known_to_be = "in [0, 1]"
    return result


def expm1(x: Array) -> Array:
    is_nonpositive = x.known_to_be == "nonpositive"
    near = _at_least(x if is_nonpositive else _at_most(x, _EXPM1_REACH), -_EXPM1_REACH)
    r, power = _reduce(near, 0)
    result = fma(power, fma(r * r, _polynomial(r, EXP[x.tracer.working_dtype]), r), power - 1.0)
    return result if is_nonpositive else where(x > _EXPM1_REACH, exp(x), result)


def gaussian(x: Array, factor: Array) -> Array:
    form, half = _FORMATS[x.tracer.working_dtype], -0.5 * x
    rounded = half * x
    error = x.tracer.call("product_error", half, x, rounded)
    k, power = _power_of_two(rounded, _GAUSSIAN_HEADROOM)
    r = fma(k, -form.ln2_high, rounded) + fma(k, -form.ln2_low, error)
    return _scaled_series(r, _GAUSSIAN_HEADROOM) * (factor * power)


def log(x: Array) -> Array:
    dtype = x.tracer.working_dtype
    form = _FORMATS[dtype]
    is_subnormal = x < 2.0 ** (1 - form.bias)
    normal = where(is_subnormal, x * 2.0**_HEADROOM, x)

    # normal = 2^k·m with m in [√½, √2): offset the bits so that k steps at √2.
    root_half, magic = _bits(math.sqrt(0.5), dtype), 2.0**form.fraction_bits
    bits = normal.bitcast() + (_bits(1.0, dtype) - root_half)
    m = ((bits & (2**form.fraction_bits - 1)) + root_half).bitcast()
    k = ((bits >> form.fraction_bits) + _bits(magic, dtype)).bitcast() - (magic + form.bias)
    k = where(is_subnormal, k - _HEADROOM, k)

    result = fma(k, form.ln2_high, fma(k, form.ln2_low, _log1p_near_zero(m - 1.0)))
    result = where(x < math.inf, result, x)
    return where(x < 0.0, math.nan, where(x == 0.0, -math.inf, result))


def log1p(x: Array) -> Array:
    if x.known_to_be == "in [0, 1]":
        return _log1p_near_zero(x)
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return log(rounded) + where((rounded > 0.0) & (rounded < math.inf), lost, 0.0)


def tanh(x: Array) -> Array:
    e = expm1(nonpositive(-2.0 * abs(x)))
    size = x.tracer.divide_bounded(-e, 2.0 + e)
    return where(x < 0.0, -size, where(x == 0.0, x, size))


def isinf(x: Array) -> Array:
    result, nodes = abs(x) == math.inf, x.tracer.nodes
    if not x.node.in_row:
        result.only_if = result
    elif x.node.op == "where":  # a mask that puts a finite constant in place of a row's value
        _, fill, kept = (nodes[arg] for arg in x.node.args)
        if fill.op == "constant" and math.isfinite(float.fromhex(fill.detail)):
            result.only_if = isinf(x.tracer.record(kept)).only_if
    return result


def nearest_integer(x: Array) -> Array:
    magic = 2.0 ** _FORMATS[x.tracer.working_dtype].fraction_bits  # from here up, floats are whole
    offset = where(x < 0.0, -magic, magic)
    return where(abs(x) < magic, (x + offset) - offset, x)


def _reduce(x: Array, extra: Array) -> tuple[Array, Array]:
    """r and 2^(k + extra), where x = k·ln 2 + r and |r| <= ln(2) / 2."""
    form = _FORMATS[x.tracer.working_dtype]
    k, power = _power_of_two(x, extra)
    return fma(k, -form.ln2_low, fma(k, -form.ln2_high, x)), power


def _power_of_two(x: Array, extra: Array) -> tuple[Array, Array]:
    """The integer k that is nearest x / ln 2, and 2^(k + extra)."""
    form = _FORMATS[x.tracer.working_dtype]
    # A sum this large has no fraction, so it rounds k and leaves the exponent in its low bits.
    magic = extra + (1.5 * 2.0**form.fraction_bits + form.bias)
    shifted = fma(x, 1 / _LN2, magic)
    return shifted - magic, (shifted.bitcast() << form.fraction_bits).bitcast()


def _log1p_near_zero(x: Array) -> Array:
    """log(1 + x) for x in [-1/2, 1]. It is 2 atanh(s), and 2s = x - s·x keeps x itself exact."""
    s = x.tracer.divide_bounded(x, 2.0 + x)
    square = s * s
    return fma(s, fma(square, _polynomial(square, LOG[x.tracer.working_dtype]), -x), x)


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    result = fma(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        result = fma(result, x, coefficient)
    return result


def _at_least(x: Array, floor: Array) -> Array:
    return where(x < floor, floor, x)  # a NaN fails the test, and so stays a NaN


def _at_most(x: Array, ceiling: float) -> Array:
    return where(x > ceiling, ceiling, x)


def _bits(x: float, dtype: str) -> int:
    return int(np.array(x, dtype).view(dtype.replace("float", "uint")))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (exp, exp_below, expm1, gaussian, log, log1p, tanh)},
    "nonpositive": nonpositive,
    "round": nearest_integer,
    "minus_abs": lambda x: nonpositive(-abs(x)),
    "isnan": lambda x: x != x,
    "isinf": isinf,
    "isfinite": lambda x: abs(x) < math.inf,
}
