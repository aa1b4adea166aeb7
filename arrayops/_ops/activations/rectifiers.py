"""Activations that are linear above 0. At the kink, 0 belongs to the negative branch."""

from __future__ import annotations

from functools import partial

from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, backward, elementwise, public
from arrayops._definition.options import finite, positive
from arrayops._formula import Math
from arrayops._ops.guards import nan_or_zero, weighted
from arrayops._runtime.dispatch import dispatch

# selu

# From Klambauer et al. (2017), "Self-normalizing neural networks".
_SELU_SCALE = 1.0507009873554804934193349852946
_SELU_DEPTH = 1.7580993408473768599402175208123  # the scale times their alpha


def _negative_part(xp: Math, x: Array) -> Array:
    return xp.nonpositive(xp.where(x > 0.0, 0.0, x))


def _selu(xp: Math, x: Array) -> Array:
    return xp.where(x > 0.0, _SELU_SCALE * x, _SELU_DEPTH * xp.expm1(_negative_part(xp, x)))


def _selu_derivative(xp: Math, x: Array, above_zero: float) -> Array:
    return _elu_derivative(xp, x, _SELU_DEPTH, above_zero)


SELU = elementwise(
    _selu,
    derivative=lambda xp, x: _selu_derivative(xp, x, _SELU_SCALE),
    bounds=Bounds(value=4, first=6, second=8, half=0.501),
)
SELU_BACKWARD = backward(
    SELU,
    lambda xp, x: _selu_derivative(xp, x, _SELU_SCALE),
    lambda xp, x: _selu_derivative(xp, x, 0.0),
    Bounds(value=6, first=8, second=10, half=0.501),
)


@public(SELU)
def selu(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the scaled exponential linear unit: 1.0507·x if x > 0, else 1.7581·(e^x - 1).

    The derivative at 0 is that of the negative branch, 1.7581.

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
    >>> selu(np.array([-np.inf, -1e-20, 1.0]))
    array([-1.75809934e+00, -1.75809934e-20,  1.05070099e+00])
    """
    return dispatch(SELU, x=x, dtype=dtype, out=out)


@public(SELU_BACKWARD)
def selu_backward(grad: Data[ArrayT], x: ArrayLike, /) -> ArrayT:
    """Compute the backward pass of `selu`: `grad` times the derivative at x.

    Parameters
    ----------
    grad : array_like
        The gradient with respect to the result of `selu`.
    x : array_like
        The input of `selu`. It broadcasts with `grad`.

    Returns
    -------
    array
        The gradient with respect to `x`, in the broadcast shape.

    Examples
    --------
    >>> selu_backward(1.0, np.array([0.0, 3000.0]))
    array([1.75809934, 1.05070099])
    """
    return dispatch(SELU_BACKWARD, grad=grad, x=x)


# elu and celu


def _elu(xp: Math, x: Array, alpha: Array) -> Array:
    return xp.where(x > 0.0, x, alpha * xp.expm1(_negative_part(xp, x)))


def _elu_derivative(xp: Math, x: Array, alpha: Array, above_zero: float = 1.0) -> Array:
    return xp.where(x > 0.0, above_zero, (xp.scaled_exp(_negative_part(xp, x)) * alpha).value)


ELU = elementwise(
    _elu,
    derivative=_elu_derivative,
    second_derivative=partial(_elu_derivative, above_zero=0.0),
    options={"alpha": finite},
    bounds=Bounds(value=4, first=6, second=8, half=0.501),
)


@public(ELU)
def elu(
    x: Data[ArrayT], /, *, alpha: float = 1.0, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Compute the exponential linear unit: x if x > 0, else alpha·(e^x - 1).

    Parameters
    ----------
    x : array_like
        The input.
    alpha : float, default 1.0
        The scale of the negative branch, and the derivative at 0. It must be finite.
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
    >>> elu(np.array([-np.inf, -1e-20, 2.0]))
    array([-1.e+00, -1.e-20,  2.e+00])
    """
    return dispatch(ELU, x=x, alpha=alpha, dtype=dtype, out=out)


def _celu(xp: Math, x: Array, alpha: Array) -> Array:
    # A subnormal x / alpha has lost digits. The exact result rounds to x there, so x is used.
    t = xp.nonpositive(_negative_part(xp, x) / alpha)
    return xp.where(t > -xp.smallest_normal, x, alpha * xp.expm1(t))


def _celu_slope(xp: Math, x: Array, alpha: Array) -> Array:
    return xp.exp(xp.nonpositive(_negative_part(xp, x) / alpha))


def _celu_curvature(xp: Math, x: Array, alpha: Array) -> Array:
    return xp.where(x > 0.0, 0.0, (xp.scaled_exp(_negative_part(xp, x) / alpha) / alpha).value)


CELU = elementwise(
    _celu,
    derivative=_celu_slope,
    second_derivative=_celu_curvature,
    options={"alpha": positive},
    bounds=Bounds(value=6, first=6, second=8, half=0.501),
)


@public(CELU)
def celu(
    x: Data[ArrayT], /, *, alpha: float = 1.0, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Compute the continuously differentiable ELU: x if x > 0, else alpha·(e^(x/alpha) - 1).

    Parameters
    ----------
    x : array_like
        The input.
    alpha : float, default 1.0
        The scale of the negative branch. It must be positive.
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
    >>> celu(np.array([-np.inf, -1e-20, 2.0]), alpha=3)
    array([-3.e+00, -1.e-20,  2.e+00])
    """
    return dispatch(CELU, x=x, alpha=alpha, dtype=dtype, out=out)


# leaky_relu


def _leaky_relu(xp: Math, x: Array, negative_slope: Array) -> Array:
    return xp.where(x > 0.0, x, weighted(xp, negative_slope, x))


def _leaky_relu_slope(xp: Math, x: Array, negative_slope: Array) -> Array:
    return xp.where(x > 0.0, 1.0, negative_slope) + nan_or_zero(xp, x)


LEAKY_RELU = elementwise(
    _leaky_relu,
    derivative=_leaky_relu_slope,
    options={"negative_slope": finite},
    bounds=Bounds(value=1.5, first=1.5, second=1, half=0.501),
)
LEAKY_RELU_BACKWARD = backward(
    LEAKY_RELU,
    _leaky_relu_slope,
    lambda xp, x, negative_slope: nan_or_zero(xp, x),
    Bounds(value=1.5, first=1.5, second=1, half=0.501),
)


@public(LEAKY_RELU)
def leaky_relu(
    x: Data[ArrayT],
    /,
    *,
    negative_slope: float = 0.01,
    dtype: DType = None,
    out: AnyArray | None = None,
) -> ArrayT:
    """Compute the leaky rectified linear unit: x if x > 0, else negative_slope·x.

    With a slope of 0, -inf gives 0.

    Parameters
    ----------
    x : array_like
        The input.
    negative_slope : float, default 0.01
        The derivative at and below 0. It may be any finite number.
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
    >>> leaky_relu(np.array([-2.0, 3.0]), negative_slope=0.25)
    array([-0.5,  3. ])
    """
    return dispatch(LEAKY_RELU, x=x, negative_slope=negative_slope, dtype=dtype, out=out)


@public(LEAKY_RELU_BACKWARD)
def leaky_relu_backward(
    grad: Data[ArrayT], x: ArrayLike, /, *, negative_slope: float = 0.01
) -> ArrayT:
    """Compute the backward pass of `leaky_relu`: `grad` times the derivative at x.

    Parameters
    ----------
    grad : array_like
        The gradient with respect to the result of `leaky_relu`.
    x : array_like
        The input of `leaky_relu`. It broadcasts with `grad`.
    negative_slope : float, default 0.01
        The derivative at and below 0. It may be any finite number.

    Returns
    -------
    array
        The gradient with respect to `x`, in the broadcast shape.

    Examples
    --------
    >>> leaky_relu_backward(1.0, np.array([0.0, 3.0, np.nan]))
    array([0.01, 1.  ,  nan])
    """
    return dispatch(LEAKY_RELU_BACKWARD, grad=grad, x=x, negative_slope=negative_slope)
