"""Elementwise arithmetic on logarithms."""

from __future__ import annotations

import math

from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, elementwise, public
from arrayops._formula import LargePartial, Math, Partials
from arrayops._ops.activations.sigmoids import SIGMOID, TANH
from arrayops._ops.guards import (
    is_below_normal,
    nan_unless,
)
from arrayops._runtime.dispatch import dispatch

_LOG_2 = math.log(2)


# log1mexp


def _log1mexp(xp: Math, x: Array) -> Array:
    # Only the smaller of e^x and 1 - e^x keeps its precision when rounded. So this uses log1p(-e^x)
    # below -log 2, and log(-expm1(x)) above.
    is_far = x < -_LOG_2
    far = xp.log1p(-xp.exp(xp.nonpositive(xp.where(is_far, x, -1.0))))
    return xp.where(is_far, far, xp.log(-xp.expm1(xp.where(is_far, -1.0, x))))


def _over_gap(xp: Math, x: Array) -> Array:
    """1 / (1 - e^x)."""
    return nan_unless(xp, ~(x > 0.0)) / (0.0 - xp.expm1(xp.minus_abs(x)))


def _log1mexp_slope(xp: Math, x: Array) -> Array:
    return -xp.exp(xp.minus_abs(x)) * _over_gap(xp, x)


LOG1MEXP = elementwise(
    _log1mexp,
    derivative=_log1mexp_slope,
    second_derivative=lambda xp, x: _log1mexp_slope(xp, x) * _over_gap(xp, x),
    is_near_pole=is_below_normal,
    bounds=Bounds(value=6, first=8, second=12, half=0.501),
)


@public(LOG1MEXP)
def log1mexp(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the logarithm of one minus an exponential, log(1 - e^x).

    Parameters
    ----------
    x : array_like
        The input. 0 gives -inf, and a positive value gives NaN.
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
    >>> log1mexp(np.array([-1e-20, -50.0]))
    array([-4.60517019e+01, -1.92874985e-22])
    """
    return dispatch(LOG1MEXP, x=x, dtype=dtype, out=out)


# logaddexp and logsubexp


def _logaddexp_gap(xp: Math, x1: Array, x2: Array) -> Array:
    """x1 - x2, but 0 and not NaN for equal infinities."""
    return xp.where(xp.isinf(x1) & (x1 == x2), 0.0, x1 - x2)


def _logaddexp(xp: Math, x1: Array, x2: Array) -> Array:
    gap = _logaddexp_gap(xp, x1, x2)
    return xp.where(gap > 0.0, x1, x2) + xp.log1p(xp.exp(xp.minus_abs(gap)))


def _logaddexp_partials(xp: Math, x1: Array, x2: Array) -> tuple[Array, ...]:
    gap, is_empty = _logaddexp_gap(xp, x1, x2), (x1 == -math.inf) & (x2 == -math.inf)
    return tuple(xp.where(is_empty, 0.0, xp.apply(SIGMOID, x=x)) for x in (gap, -gap))


LOGADDEXP = elementwise(
    _logaddexp,
    derivative=_logaddexp_partials,
    bounds=Bounds(value=4, first=6, second=10, half=0.501),
)


@public(LOGADDEXP)
def logaddexp(
    x1: Data[ArrayT], x2: ArrayLike, /, *, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Add two numbers in log space: log(e^x1 + e^x2).

    An argument of -inf gets gradient 0, even if both are -inf.

    Parameters
    ----------
    x1, x2 : array_like
        The logarithms. They broadcast together.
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
    >>> logaddexp(np.array([0.0, -np.inf]), np.array([-50.0, -np.inf]))
    array([1.92874985e-22,           -inf])
    """
    return dispatch(LOGADDEXP, x1=x1, x2=x2, dtype=dtype, out=out)


def _logsubexp_gap(xp: Math, x1: Array, x2: Array) -> Array:
    """x2 - x1, but -inf and not NaN if both are -inf."""
    return x2 - xp.where((x1 == -math.inf) & (x2 == -math.inf), 0.0, x1)


def _logsubexp_partials(xp: Math, x1: Array, x2: Array) -> dict[str, LargePartial]:
    assert isinstance(LOG1MEXP.rule, Partials)
    slope, root = LOG1MEXP.rule.partials(xp, x=_logsubexp_gap(xp, x1, x2))["x"]
    # The partial in x1 is 1 - slope·root². Where root is not 1, the slope is so large that the 1 is
    # lost in rounding, so the 1 needs no scaling.
    return {
        "x1": LargePartial(xp.where(x1 == -math.inf, 0.0, 1.0) - slope, root),
        "x2": LargePartial(slope, root),
    }


LOGSUBEXP = elementwise(
    lambda xp, x1, x2: x1 + _log1mexp(xp, _logsubexp_gap(xp, x1, x2)),
    name="logsubexp",
    rule=Partials(_logsubexp_partials),
    bounds=Bounds(value=4, first=8, second=12, half=0.501),
)


@public(LOGSUBEXP)
def logsubexp(
    x1: Data[ArrayT], x2: ArrayLike, /, *, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Subtract two numbers in log space: log(e^x1 - e^x2).

    The result is NaN where x1 < x2. Equal arguments give -inf, except that two +inf give NaN.

    Parameters
    ----------
    x1, x2 : array_like
        The logarithms. They broadcast together.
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
    >>> logsubexp(np.array([0.0, 1000.0, -np.inf]), np.array([-50.0, 1000.0, -np.inf]))
    array([-1.92874985e-22,            -inf,            -inf])
    """
    return dispatch(LOGSUBEXP, x1=x1, x2=x2, dtype=dtype, out=out)


# log_cosh


def _log_cosh(xp: Math, x: Array) -> Array:
    # Near 0, cosh x - 1 comes from u = e^|x| - 1. Farther out, cosh x = e^|x|·(1 + e^-2|x|) / 2.
    size = -xp.minus_abs(x)
    is_far = size > 1.0
    u = xp.expm1(xp.where(size > 30.0, 30.0, size))
    excess = xp.where(is_far, 1.0 / (1.0 + u), 0.5 * u * u) / (1.0 + u)
    return xp.where(is_far, size - _LOG_2, 0.0) + xp.log1p(excess)


LOG_COSH = elementwise(
    _log_cosh,
    derivative=lambda xp, x: xp.apply(TANH, x=x),
    bounds=Bounds(value=8, first=6, second=10, half=0.501),
)


@public(LOG_COSH)
def log_cosh(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the logarithm of the hyperbolic cosine.

    It approaches x²/2 near 0, and |x| - log 2 far from 0.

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
    >>> log_cosh(np.array([1e-10, -1000.0]))
    array([5.00000000e-21, 9.99306853e+02])
    """
    return dispatch(LOG_COSH, x=x, dtype=dtype, out=out)
