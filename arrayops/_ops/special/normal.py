"""Logarithms of the standard normal distribution's probabilities.

φ is its density, Φ its distribution function, and Q(a) = Φ(-a) its upper tail. Everything here
comes from the hazard h(a) = φ(a) / Q(a), for a >= 0, which is the reciprocal of Mills's ratio. It
never underflows, and h(a) - a falls from 0.8 to 0 as 1/a. That excess is a fitted polynomial in
(a - 4) / (a + 4), the change of variable of Shepherd and Laframboise (1981), "Chebyshev
approximation of (1 + 2x) exp(x²) erfc x in 0 <= x < ∞".
"""

from __future__ import annotations

import math
from typing import NamedTuple

from arrayops._base.dtypes import LARGEST
from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, Op, elementwise, public
from arrayops._formula import Math, added, polynomial
from arrayops._formula.coefficients import HAZARD_EXCESS
from arrayops._formula.primitives import GAUSSIAN_REACH
from arrayops._ops.guards import at_most, nan_unless
from arrayops._runtime.dispatch import dispatch

_ROOT_2PI = math.sqrt(2 * math.pi)


def _excess(xp: Math, a: Array) -> Array:
    inverse = 1.0 / (a + 4.0)
    return inverse * polynomial(1.0 - 8.0 * inverse, HAZARD_EXCESS[xp.working_dtype])


def _hazard(xp: Math, a: Array) -> Array:
    return a + _excess(xp, a)


def _hazard_slope(xp: Math, a: Array) -> Array:
    a = at_most(xp, a, 1e10)  # from here on it is 1
    return _hazard(xp, a) * _excess(xp, a)


_HAZARD = elementwise(_hazard, derivative=_hazard_slope)


def _density(xp: Math, a: Array) -> Array:
    return xp.gaussian(at_most(xp, a, GAUSSIAN_REACH[xp.working_dtype]), 1 / _ROOT_2PI)


def _flushed(xp: Math, x: Array) -> Array:
    """x, or 0 if it has under three bits. A second derivative would magnify its error."""
    spare = 2.0 ** (21 if xp.working_dtype == "float32" else 50)
    return xp.where(x * spare < xp.smallest_normal, 0.0, x)


_DENSITY: Op = elementwise(
    lambda xp, a: _flushed(xp, _density(xp, a)),
    name="density",
    derivative=lambda xp, a: -at_most(xp, a, 40.0) * xp.apply(_DENSITY, a=a),
)


# log_ndtr


def _log_ndtr(xp: Math, x: Array) -> Array:
    # Above 0 it is log1p(-Q(x)). Below, it is -x²/2 - log(√(2π)·h), whose terms have one sign.
    a, is_upper = -xp.minus_abs(x), x > 0.0
    hazard = _hazard(xp, a)
    log = xp.log1p(xp.where(is_upper, -_density(xp, a) / hazard, _ROOT_2PI * hazard - 1.0))
    return xp.where(is_upper, log, -0.5 * a * a - log)


def _log_ndtr_slope(xp: Math, x: Array) -> Array:
    a = -xp.minus_abs(x)
    hazard, density = _hazard(xp, a), _density(xp, a)
    return xp.where(x > 0.0, density / (1.0 - density / hazard), hazard)


def _log_ndtr_curvature(xp: Math, x: Array) -> Array:
    # It is -slope·(x + slope). Below 0 that sum would cancel, and it is the excess.
    a = at_most(xp, -xp.minus_abs(x), 1e10)
    near, share = at_most(xp, a, GAUSSIAN_REACH[xp.working_dtype]), _density(xp, a) / _hazard(xp, a)
    above = xp.gaussian(near, (near + _log_ndtr_slope(xp, a)) / (_ROOT_2PI * (1.0 - share)))
    return -xp.where(x > 0.0, above, _hazard_slope(xp, a))


LOG_NDTR = elementwise(
    _log_ndtr,
    derivative=_log_ndtr_slope,
    second_derivative=_log_ndtr_curvature,
    bounds=Bounds(value=10, first=12, second=20, half=0.502),
)


@public(LOG_NDTR)
def log_ndtr(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute log Φ(x), the logarithm of the standard normal distribution function.

    The value and its derivatives keep their precision in both tails.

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
    >>> log_ndtr(np.array([-100.0, 0.0, 10.0]))
    array([-5.00552421e+03, -6.93147181e-01, -7.61985302e-24])
    """
    return dispatch(LOG_NDTR, x=x, dtype=dtype, out=out)


# log_ndtr_diff. The interval is mirrored, so that it runs from a to b with a + b >= 0. Its
# probability P then has three forms:
#
# - for a narrow one, φ(middle)·width times a series;
# - for one in the tail, Q(a)·(1 - Q(b) / Q(a));
# - for one around 0, 1 - Q(-a) - Q(b).

_SERIES_TERMS = {"float32": 6, "float64": 12}


class _Interval(NamedTuple):
    is_mirrored: Array
    is_narrow: Array
    is_tail: Array
    a: Array
    b: Array
    width: Array
    """It is cut off where the density at b no longer matters."""
    middle: Array
    series: Array
    """The mean density over a narrow interval, divided by that at its middle."""
    hazard: Array
    """At |a|."""
    kept: Array
    """1 - Q(b) / Q(a), for an interval in the tail."""
    outside: Array
    """Q(-a) + Q(b), for an interval around 0."""


def _interval(xp: Math, lower: Array, upper: Array) -> _Interval:
    is_mirrored = lower + upper < 0.0
    a = at_most(xp, xp.where(is_mirrored, -upper, lower), LARGEST[xp.working_dtype])
    b = xp.where(is_mirrored, -lower, upper)
    width = at_most(xp, xp.where(xp.isinf(b) & (lower == upper), 0.0, upper - lower), 100.0)
    middle = a + 0.5 * width
    is_narrow = (width <= 1.0) & (width * middle <= 1.0)
    is_tail = (a > 0.0) & ~is_narrow

    # The density's Taylor series about the middle has the terms He_n(middle)·half^n / n!, where He
    # is a Hermite polynomial. The odd ones cancel over the interval.
    half = xp.where(is_narrow, 0.5 * width, 0.0)
    slope, square = half * xp.where(is_narrow, middle, 0.0), half * half
    terms = [1.0, slope]
    for n in range(2, 2 * _SERIES_TERMS[xp.working_dtype] + 1):
        terms.append((slope * terms[-1] - square * terms[-2]) * (1 / n))
    series = 1.0 + added(terms[n] * (1 / (n + 1)) for n in range(len(terms) - 1, 0, -2))

    size, end = -xp.minus_abs(a), -xp.minus_abs(b)
    hazard, far_hazard = xp.apply(_HAZARD, a=size), xp.apply(_HAZARD, a=end)
    decay = _flushed(xp, xp.exp(xp.nonpositive(xp.where(is_tail, -width * middle, -1.0))))
    kept = 1.0 - decay * xp.where(is_tail, hazard / far_hazard, 1.0)
    outside = xp.apply(_DENSITY, a=size) / hazard + xp.apply(_DENSITY, a=end) / far_hazard
    outside = xp.where(is_narrow | is_tail, 0.0, outside)
    parts = (a, b, width, middle, series, hazard, kept, outside)
    return _Interval(is_mirrored, is_narrow, is_tail, *parts)


def _log_ndtr_diff(xp: Math, lower: Array, upper: Array) -> Array:
    i = _interval(xp, lower, upper)
    point = xp.where(i.is_narrow, i.middle, i.a)
    factor = xp.where(i.is_narrow, i.width * i.series, xp.where(i.is_tail, i.kept / i.hazard, 1.0))
    from_density = (xp.log(factor) - math.log(_ROOT_2PI)) - 0.5 * point * point
    value = xp.where(i.is_narrow | i.is_tail, from_density, xp.log1p(-i.outside))
    return value * nan_unless(xp, lower <= upper)


def _log_ndtr_diff_partials(xp: Math, lower: Array, upper: Array) -> tuple[Array, Array]:
    """-φ(lower) / P and φ(upper) / P."""
    i = _interval(xp, lower, upper)
    narrow = xp.exp(0.5 * i.width * (i.middle - 0.25 * i.width)) / i.series / i.width
    at_a = xp.where(i.is_narrow, narrow, i.hazard / i.kept)
    at_b = (xp.scaled_exp(-i.width * i.middle) * at_a).value
    at_a, at_b = (
        xp.where(i.is_narrow | i.is_tail, one_sided, around_zero) * nan_unless(xp, lower <= upper)
        for one_sided, end in [(at_a, i.a), (at_b, i.b)]
        for around_zero in [xp.apply(_DENSITY, a=-xp.minus_abs(end)) / (1.0 - i.outside)]
    )
    return -xp.where(i.is_mirrored, at_b, at_a), xp.where(i.is_mirrored, at_a, at_b)


LOG_NDTR_DIFF = elementwise(
    _log_ndtr_diff,
    derivative=_log_ndtr_diff_partials,
    bounds=Bounds(value=12, first=16, second=64, half=0.503),
)


@public(LOG_NDTR_DIFF)
def log_ndtr_diff(
    lower: Data[ArrayT], upper: ArrayLike, /, *, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Compute log(Φ(upper) - Φ(lower)), the log-probability of an interval for a standard normal.

    It holds for narrow intervals, in either tail, and for infinite ends. Equal ends give -inf, and
    reversed ones NaN.

    Parameters
    ----------
    lower, upper : array_like
        The ends of the intervals. They broadcast together.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.
    out : array, optional
        An array to write the result into. It must have the result's shape and dtype.

    Returns
    -------
    array
        The values, in the broadcast shape.

    Examples
    --------
    >>> log_ndtr_diff(np.array([40.0, 0.0]), np.array([41.0, np.inf]))
    array([-8.04608442e+02, -6.93147181e-01])
    """
    return dispatch(LOG_NDTR_DIFF, lower=lower, upper=upper, dtype=dtype, out=out)
