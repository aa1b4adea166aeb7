"""softplus and its inverse."""

from __future__ import annotations

from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, backward, elementwise, public
from arrayops._definition.options import positive
from arrayops._formula import Math
from arrayops._ops.activations.sigmoids import logistic
from arrayops._ops.guards import is_below_normal, nan_unless
from arrayops._runtime.dispatch import dispatch


def _softplus(xp: Math, x: Array, beta: Array) -> Array:
    # This is max(x, 0) + log(1 + e^-|βx|) / β, whose exponential cannot overflow.
    e = xp.scaled_exp(beta * xp.minus_abs(x))
    return xp.where(x > 0.0, x, 0.0) + (e.log1p() * (1.0 / beta)).value


def _softplus_slope(xp: Math, x: Array, beta: Array) -> Array:
    return logistic(xp, beta * x)


def _softplus_curvature(xp: Math, x: Array, beta: Array) -> Array:
    # This is β·e / (1 + e)². A large β makes it a normal number even where e is subnormal, so the
    # numerator uses `scaled_exp` to keep its digits.
    t = beta * xp.minus_abs(x)
    e = xp.exp(t)
    return (xp.scaled_exp(t) * beta / (1.0 + e * (2.0 + e))).value


def _softplus_third(xp: Math, x: Array, beta: Array) -> Array:
    return beta * _softplus_curvature(xp, x, beta) * xp.tanh(-0.5 * (beta * x))


SOFTPLUS = elementwise(
    _softplus,
    derivative=_softplus_slope,
    second_derivative=_softplus_curvature,
    options={"beta": positive},
    bounds=Bounds(value=4, first=6, second=10, half=0.501),
)
_SLOPE = elementwise(
    _softplus_slope,
    name="slope",
    derivative=_softplus_curvature,
    second_derivative=_softplus_third,
    options={"beta": positive},
)
SOFTPLUS_BACKWARD = backward(
    SOFTPLUS,
    lambda xp, **operands: xp.apply(_SLOPE, **operands),
    lambda xp, **operands: _SLOPE.rule.vjp(xp, 1.0, **operands)["x"],
    Bounds(value=6, first=10, second=16, half=0.501),
)


@public(SOFTPLUS)
def softplus(
    x: Data[ArrayT], /, *, beta: float = 1.0, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Compute softplus, log(1 + e^(beta·x)) / beta.

    There is no threshold above which it switches to x. It is 0 at -inf and inf at inf.

    Parameters
    ----------
    x : array_like
        The input.
    beta : float, default 1.0
        The sharpness of softplus's bend. It must be positive.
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
    >>> softplus(np.array([-40.0, 0.0, 1000.0]))
    array([4.24835426e-18, 6.93147181e-01, 1.00000000e+03])
    """
    return dispatch(SOFTPLUS, x=x, beta=beta, dtype=dtype, out=out)


@public(SOFTPLUS_BACKWARD)
def softplus_backward(grad: Data[ArrayT], x: ArrayLike, /, *, beta: float = 1.0) -> ArrayT:
    """Compute the backward pass of `softplus`, grad·sigmoid(beta·x).

    Parameters
    ----------
    grad : array_like
        The gradient with respect to the result of `softplus`.
    x : array_like
        The input of `softplus`. It broadcasts with `grad`.
    beta : float, default 1.0
        The sharpness of softplus's bend. It must be positive.

    Returns
    -------
    array
        The gradient with respect to `x`, in the broadcast shape.

    Examples
    --------
    >>> softplus_backward(np.array([2.0, 2.0]), np.array([0.0, np.inf]))
    array([1., 2.])
    """
    return dispatch(SOFTPLUS_BACKWARD, grad=grad, x=x, beta=beta)


# softplus_inverse


def _softplus_inverse(xp: Math, x: Array, beta: Array) -> Array:
    # A subnormal beta·x has lost digits, so its logarithm is computed as log x + log beta.
    is_small = beta * x < xp.smallest_normal
    log_gap = xp.log(xp.where(is_small, x, _gap(xp, x, beta)))
    return x + (log_gap + xp.where(is_small, xp.log(beta), 0.0)) / beta


def _gap(xp: Math, x: Array, beta: Array) -> Array:
    """1 - e^(-beta·|x|)."""
    return 0.0 - xp.expm1(xp.nonpositive(beta * xp.minus_abs(x)))


def _softplus_inverse_slope(xp: Math, x: Array, beta: Array) -> Array:
    return nan_unless(xp, ~(x < 0.0)) / _gap(xp, x, beta)


def _softplus_inverse_curvature(xp: Math, x: Array, beta: Array) -> Array:
    slope, e = _softplus_inverse_slope(xp, x, beta), xp.scaled_exp(beta * xp.minus_abs(x))
    return (e * slope * -(beta * slope)).value


SOFTPLUS_INVERSE = elementwise(
    _softplus_inverse,
    derivative=_softplus_inverse_slope,
    second_derivative=_softplus_inverse_curvature,
    is_near_pole=lambda xp, x, beta: is_below_normal(xp, beta * x),
    options={"beta": positive},
    bounds=Bounds(value=5, first=6, second=12, half=0.501),
)


@public(SOFTPLUS_INVERSE)
def softplus_inverse(
    x: Data[ArrayT], /, *, beta: float = 1.0, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Compute the inverse of `softplus`, log(e^(beta·x) - 1) / beta.

    Parameters
    ----------
    x : array_like
        The input. 0 gives -inf, and a negative value gives NaN.
    beta : float, default 1.0
        The sharpness of softplus's bend. It must be positive.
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
    >>> softplus_inverse(np.array([1e-300, 1000.0]))
    array([-690.7755279, 1000.       ])
    """
    return dispatch(SOFTPLUS_INVERSE, x=x, beta=beta, dtype=dtype, out=out)
