"""Activations x·gate(x), whose gate rises from 0 to 1."""

from __future__ import annotations

import math
from typing import Literal

from arrayops._base.typing import AnyArray, Array, ArrayT, Data, DType
from arrayops._definition import Bounds, elementwise, public
from arrayops._definition.options import one_of
from arrayops._formula import Math, Scaled, polynomial
from arrayops._formula.coefficients import NORMAL_TAIL
from arrayops._formula.primitives import GAUSSIAN_REACH
from arrayops._runtime.dispatch import dispatch


def _clipped(xp: Math, x: Array, far: float) -> Array:
    """x clipped to ±far, where the gate is already exactly 0 or 1, so that nothing overflows."""
    return xp.where(x < -far, -far, xp.where(x > far, far, x))


# silu and gelu's tanh approximation are both x·σ(g), with g = a·x + b·x³.


class _Logistic:
    def __init__(self, a: float, b: float = 0.0) -> None:
        self._a, self._b = a, b

    def _parts(self, xp: Math, x: Array) -> tuple[Array, Array, Scaled]:
        """Return x clipped, the derivative g′, and e^-|g|."""
        x = _clipped(xp, x, 1e3)
        g, rate = x, 1.0
        if self._b:
            g, rate = x * (self._a + self._b * (x * x)), self._a + (3 * self._b) * (x * x)
        return x, rate, xp.scaled_exp(xp.minus_abs(g))

    def value(self, xp: Math, x: Array) -> Array:
        near, _, e = self._parts(xp, x)
        return (e * near).replaced(x > 0.0, x).over_bounded(1.0 + e.value).value

    def slope(self, xp: Math, x: Array) -> Array:
        x, rate, e = self._parts(xp, x)
        above = (1.0 + e.value) + x * rate * e.value
        below = e * ((1.0 + x * rate) + e.value)
        return below.replaced(x > 0.0, above).over_bounded(1.0 + e.value * (2.0 + e.value)).value

    def curvature(self, xp: Math, x: Array) -> Array:
        x, rate, e = self._parts(xp, x)
        bend = 2.0 * rate + (6 * self._b) * (x * x)
        skew = xp.minus_abs(x) * rate * rate * ((1.0 - e.value) / (1.0 + e.value))
        return (e * (bend + skew) / (1.0 + e.value * (2.0 + e.value))).value


_SILU = _Logistic(1.0)
SILU = elementwise(
    _SILU.value,
    name="silu",
    derivative=_SILU.slope,
    second_derivative=_SILU.curvature,
    bounds=Bounds(value=6, first=7, second=10, half=0.501),
)


@public(SILU)
def silu(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the sigmoid linear unit, x·sigmoid(x).

    At -inf, the value and its derivatives are 0.

    Parameters
    ----------
    x : array_like
        The input.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.
    out : array, optional
        An array to write the result into. It must have the result's shape and dtype.

    Returns
    -------
    array
        The values, in the shape of `x`.

    Examples
    --------
    >>> silu(np.array([-np.inf, -715.0, np.inf]))
    array([-0.00000000e+000, -2.15651002e-308,              inf])
    """
    return dispatch(SILU, x=x, dtype=dtype, out=out)


# gelu

# The cubic is from Hendrycks and Gimpel (2016), "Gaussian error linear units".
_TANH_GELU = _Logistic(math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715)
_DENSITY_AT_0 = 1 / math.sqrt(2 * math.pi)


class _Normal:
    """The exact gelu, x·Φ(x), where Φ is the standard normal distribution function."""

    def _parts(self, xp: Math, x: Array) -> tuple[Array, Array]:
        """Return a, which is |x| clipped, and the ratio Φ(-a) / e^(-a²/2)."""
        a, reach = -xp.minus_abs(x), GAUSSIAN_REACH[xp.working_dtype]
        a = xp.where(a > reach, reach, a)
        ratio = polynomial(xp.divide_bounded(a - 4.0, a + 4.0), NORMAL_TAIL[xp.working_dtype])
        return a, xp.divide_bounded(ratio, a + 4.0)

    def value(self, xp: Math, x: Array) -> Array:
        a, ratio = self._parts(xp, x)
        tail = xp.gaussian(a, xp.where(x > 0.0, ratio, ratio * a))
        # As x - x·Φ(-x), a tiny x would have a subnormal second term, which JAX flushes to 0.
        return xp.where(x > 0.0, x * (1.0 - tail), 0.0 - tail)

    def slope(self, xp: Math, x: Array) -> Array:
        a, ratio = self._parts(xp, x)
        below = xp.gaussian(a, ratio - _DENSITY_AT_0 * a)
        return xp.where(x > 0.0, 1.0 - below, below)

    def curvature(self, xp: Math, x: Array) -> Array:
        a, _ = self._parts(xp, x)
        return xp.gaussian(a, (2.0 - a * a) * _DENSITY_AT_0)


_GELUS: dict[str, _Normal | _Logistic] = {"none": _Normal(), "tanh": _TANH_GELU}
GELU = elementwise(
    lambda xp, x, approximate: _GELUS[approximate].value(xp, x),
    name="gelu",
    derivative=lambda xp, x, approximate: _GELUS[approximate].slope(xp, x),
    second_derivative=lambda xp, x, approximate: _GELUS[approximate].curvature(xp, x),
    options={"approximate": one_of(*_GELUS)},
    bounds=Bounds(value=8, first=9, second=10, half=0.501),
)


@public(GELU)
def gelu(
    x: Data[ArrayT],
    /,
    *,
    approximate: Literal["none", "tanh"] = "none",
    dtype: DType = None,
    out: AnyArray | None = None,
) -> ArrayT:
    """Compute the Gaussian error linear unit, x·Φ(x).

    Φ is the standard normal distribution function. The result keeps its precision far below 0.

    Parameters
    ----------
    x : array_like
        The input.
    approximate : {"none", "tanh"}, default "none"
        With "tanh", Φ(x) is replaced by (1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.
    out : array, optional
        An array to write the result into. It must have the result's shape and dtype.

    Returns
    -------
    array
        The values, in the shape of `x`.

    Examples
    --------
    >>> gelu(np.array([-10.0, 1.0, np.inf]))
    array([-7.61985302e-23,  8.41344746e-01,             inf])
    """
    return dispatch(GELU, x=x, approximate=approximate, dtype=dtype, out=out)


# mish. Its gate, tanh(softplus(x)), is a ratio of polynomials in e = e^-|x|, with denominator d.


def _mish_parts(xp: Math, x: Array) -> tuple[Array, Scaled, Array, Array]:
    """Return x clipped, e as a `Scaled`, e as an array, and d."""
    x = _clipped(xp, x, 1e3)
    scaled = xp.scaled_exp(xp.minus_abs(x))
    e = scaled.value
    return x, scaled, e, xp.where(x > 0.0, 1.0 + 2.0 * e * (1.0 + e), 2.0 + e * (2.0 + e))


def _mish(xp: Math, x: Array) -> Array:
    near, scaled, e, d = _mish_parts(xp, x)
    # Above 0 the gate is near 1, so the small term 1 - gate is computed, with a smaller error.
    above = x - near * xp.divide_bounded(2.0 * e * e, d)
    return xp.where(
        x > 0.0, above, (scaled * near * (1.0 - xp.divide_bounded(e * (1.0 + e), d))).value
    )


def _mish_slope(xp: Math, x: Array) -> Array:
    x, scaled, e, d = _mish_parts(xp, x)
    rise = xp.divide_bounded(4.0 * x * (1.0 + e), d)
    above = 1.0 + (rise - 2.0) * xp.divide_bounded(e * e, d)
    return xp.where(x > 0.0, above, (scaled * xp.divide_bounded((2.0 + e) + rise, d)).value)


def _mish_curvature(xp: Math, x: Array) -> Array:
    x, _, e, d = _mish_parts(xp, x)
    decay = xp.scaled_exp(xp.where(x > 0.0, -2.0 * x, x))
    # `rate` is the gate's second derivative divided by its first.
    rate = 1.0 + xp.where(x > 0.0, 1.0, e) * (1.0 / (1.0 + e) - 4.0 * (1.0 + e) / d)
    return (decay * ((2.0 + x * rate) * (4.0 * (1.0 + e) / (d * d)))).value


MISH = elementwise(
    _mish,
    derivative=_mish_slope,
    second_derivative=_mish_curvature,
    bounds=Bounds(value=6, first=9, second=16, half=0.501),
)


@public(MISH)
def mish(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the mish activation, x·tanh(softplus(x)).

    At -inf, the value and its derivatives are 0.

    Parameters
    ----------
    x : array_like
        The input.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.
    out : array, optional
        An array to write the result into. It must have the result's shape and dtype.

    Returns
    -------
    array
        The values, in the shape of `x`.

    Examples
    --------
    >>> ao.vjp(mish, np.array([-np.inf, 0.0, 4000.0]))[1](1.0)
    (array([-0. ,  0.6,  1. ]),)
    """
    return dispatch(MISH, x=x, dtype=dtype, out=out)
