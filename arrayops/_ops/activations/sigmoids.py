"""sigmoid, its logarithm and its inverse, and tanh."""

from __future__ import annotations

import math

from arrayops._base.typing import AnyArray, Array, ArrayT, Data, DType
from arrayops._definition import Bounds, elementwise, public
from arrayops._formula import Math
from arrayops._ops.guards import (
    is_below_normal,
    nan_unless,
)
from arrayops._runtime.dispatch import dispatch

_LOG_2_TO_64 = 64 * math.log(2)


# sigmoid


def logistic(xp: Math, x: Array) -> Array:
    e = xp.exp(xp.minus_abs(x))
    return xp.divide_bounded(xp.where(x > 0.0, 1.0, e), 1.0 + e)


def _sigmoid_slope(xp: Math, x: Array) -> Array:
    # The usual form, σ(1 - σ), would be 0 wherever σ rounds to 1.
    e = xp.exp(xp.minus_abs(x))
    return xp.divide_bounded(e, 1.0 + e * (2.0 + e))


def _sigmoid_curvature(xp: Math, x: Array) -> Array:
    # tanh(-x/2) equals 1 - 2σ, but does not cancel near 0.
    return _sigmoid_slope(xp, x) * xp.tanh(-0.5 * x)


SIGMOID = elementwise(
    logistic,
    name="sigmoid",
    derivative=_sigmoid_slope,
    second_derivative=_sigmoid_curvature,
    bounds=Bounds(value=4, first=6, second=10, half=0.501),
)


@public(SIGMOID)
def sigmoid(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the logistic sigmoid, 1 / (1 + e^-x).

    Its derivative keeps its precision in both tails: at 20 it is 2.06e-9, not 0.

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
    >>> sigmoid(np.array([-np.inf, -40.0, 0.0]))
    array([0.00000000e+00, 4.24835426e-18, 5.00000000e-01])
    """
    return dispatch(SIGMOID, x=x, dtype=dtype, out=out)


# log_sigmoid


def _log_sigmoid(xp: Math, x: Array) -> Array:
    return xp.where(x > 0.0, 0.0, x) - xp.log1p(xp.exp(xp.minus_abs(x)))


LOG_SIGMOID = elementwise(
    _log_sigmoid,
    derivative=lambda xp, x: xp.apply(SIGMOID, x=-x),
    bounds=Bounds(value=4, first=6, second=10, half=0.501),
)


@public(LOG_SIGMOID)
def log_sigmoid(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the logarithm of the sigmoid, -log(1 + e^-x).

    Its derivative at 0 is 0.5.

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
    >>> log_sigmoid(np.array([-1000.0, 40.0]))
    array([-1.00000000e+03, -4.24835426e-18])
    """
    return dispatch(LOG_SIGMOID, x=x, dtype=dtype, out=out)


# logit


def _logit(xp: Math, x: Array) -> Array:
    # With m = min(x, 1 - x), the magnitude is log1p((1 - 2m) / m). Both subtractions are exact near
    # 0.5. A subnormal m is scaled up by 2^64, because the quotient could overflow.
    m = xp.where(x > 0.5, 1.0 - x, xp.where(x == 0.0, 0.0, x))
    is_subnormal = is_below_normal(xp, m)
    m = m * xp.where(is_subnormal, 2.0**64, 1.0)
    size = xp.log1p((1.0 - 2.0 * m) / m) + xp.where(is_subnormal, _LOG_2_TO_64, 0.0)
    return xp.where(x > 0.5, size, 0.0 - size)


def _logit_slope(xp: Math, x: Array) -> Array:
    variance = x * (1.0 - x)
    return nan_unless(xp, ~(variance < 0.0)) / xp.abs(variance)


def _logit_curvature(xp: Math, x: Array) -> Array:
    slope = _logit_slope(xp, x)
    return (2.0 * x - 1.0) * slope * slope


LOGIT = elementwise(
    _logit,
    derivative=_logit_slope,
    second_derivative=_logit_curvature,
    is_near_pole=is_below_normal,
    bounds=Bounds(value=4, first=5, second=12, half=0.501),
)


@public(LOGIT)
def logit(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the log-odds, log(x / (1 - x)), which is the inverse of `sigmoid`.

    The result keeps its precision near 0.5.

    Parameters
    ----------
    x : array_like
        Probabilities. 0 gives -inf, 1 gives inf, and a value outside [0, 1] gives NaN.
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
    >>> logit(np.array([0.0, 0.5 + 2**-50, 2.0]))
    array([          -inf, 3.55271368e-15,            nan])
    """
    return dispatch(LOGIT, x=x, dtype=dtype, out=out)


# tanh


def _tanh_slope(xp: Math, x: Array) -> Array:
    # The usual form, 1 - tanh², would be 0 wherever tanh rounds to 1.
    e = xp.scaled_exp(2.0 * xp.minus_abs(x))
    return (4.0 * e).over_bounded(1.0 + e.value * (2.0 + e.value)).value


TANH = elementwise(
    lambda xp, x: xp.tanh(x),
    name="tanh",
    derivative=_tanh_slope,
    second_derivative=lambda xp, x: -2.0 * _tanh_slope(xp, x) * xp.tanh(x),
    bounds=Bounds(value=4, first=6, second=10, half=0.501),
)


@public(TANH)
def tanh(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the hyperbolic tangent.

    Its derivative keeps its precision in both tails.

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
    >>> ao.vjp(tanh, np.array([0.0, 20.0]))[1](1.0)
    (array([1.0000000e+00, 1.6993417e-17]),)
    """
    return dispatch(TANH, x=x, dtype=dtype, out=out)
