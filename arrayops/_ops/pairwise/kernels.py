"""Matérn kernels, and the RBF kernel that is their limit."""

from __future__ import annotations

from typing import Any

from arrayops._base.typing import ArrayLike, ArrayT, Data, DType
from arrayops._definition import public
from arrayops._formula import Partials
from arrayops._ops.pairwise.distances import PAIR_OPTIONS
from arrayops._ops.pairwise.radial import (
    KERNEL_BOUNDS,
    SCALES,
    WITH_ORDER,
    Radial,
    kernel,
    kernel_partials,
)
from arrayops._ops.pairwise.symmetry import symmetric
from arrayops._runtime.dispatch import dispatch

_KERNEL: dict[str, Any] = {
    "value": kernel,
    "rule": Partials(kernel_partials),
    "bounds": KERNEL_BOUNDS,
    "shortcut": symmetric,
}
MATERN = Radial(name="matern", **_KERNEL, **WITH_ORDER)
RBF = Radial(name="rbf", parameters=SCALES, options=PAIR_OPTIONS, **_KERNEL)


@public(MATERN)
def matern(
    x: Data[ArrayT],
    y: ArrayLike | None = None,
    /,
    *,
    nu: ArrayLike = 2.5,
    length_scale: ArrayLike | None = None,
    inverse_length_scale: ArrayLike | None = None,
    amplitude: ArrayLike = 1.0,
    feature_ndims: int = 1,
    paired: bool = False,
    dtype: DType = None,
) -> ArrayT:
    """Compute the Matérn kernel between each point of x and each point of y.

    The kernel is amplitude² · 2^(1-ν)/Γ(ν) · z^ν K_ν(z), with z = √(2ν)·‖(x - y) / length_scale‖.

    At equal points it is exactly amplitude², and its gradient is 0. Its second derivative in a
    point is then -amplitude²·ν / ((ν - 1)·length_scale²). For ν <= 1 none exists, and 0 is given.

    Parameters
    ----------
    x : array_like
        Points, of shape (..., n, *features).
    y : array_like, optional
        Points, of shape (..., m, *features). The default is `x`.
    nu : float or array, default 2.5
        The smoothness ν, from 0.01 to 1000, or inf for `rbf`. The values 0.5, 1.5 and 2.5 are the
        fastest and most accurate. An array with no axes is differentiable, and gives NaN if it is
        out of range.
    length_scale, inverse_length_scale : array_like, optional
        The length scale or its inverse. Give one, or neither for a scale of 1. The inverse may
        be 0. Each broadcasts against (..., 1, *features) and is differentiable.
    amplitude : array_like, default 1.0
        Its square scales the kernel. It broadcasts against the result and is differentiable.
    feature_ndims : int, default 1
        The number of feature axes. With 0, each point is a scalar.
    paired : bool, default False
        If True, `x` and `y` broadcast together, and each matching pair of points gives one value.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The values, of shape (..., n, m). With `paired`, the broadcast shape without features.

    Examples
    --------
    >>> matern(np.array([[0.0], [1.0]]), nu=1.5, amplitude=2.0)
    array([[4.       , 1.9334309],
           [1.9334309, 4.       ]])
    """
    return dispatch(
        MATERN,
        x=x,
        y=y,
        nu=nu,
        length_scale=length_scale,
        inverse_length_scale=inverse_length_scale,
        amplitude=amplitude,
        feature_ndims=feature_ndims,
        paired=paired,
        dtype=dtype,
    )


@public(RBF)
def rbf(
    x: Data[ArrayT],
    y: ArrayLike | None = None,
    /,
    *,
    length_scale: ArrayLike | None = None,
    inverse_length_scale: ArrayLike | None = None,
    amplitude: ArrayLike = 1.0,
    feature_ndims: int = 1,
    paired: bool = False,
    dtype: DType = None,
) -> ArrayT:
    """Compute the radial basis function kernel between each point of x and each point of y.

    The kernel is amplitude² · exp(-‖(x - y) / length_scale‖² / 2), which is `matern` with ν = inf.

    Parameters
    ----------
    x : array_like
        Points, of shape (..., n, *features).
    y : array_like, optional
        Points, of shape (..., m, *features). The default is `x`.
    length_scale, inverse_length_scale : array_like, optional
        The length scale or its inverse. Give one, or neither for a scale of 1. The inverse may
        be 0. Each broadcasts against (..., 1, *features) and is differentiable.
    amplitude : array_like, default 1.0
        Its square scales the kernel. It broadcasts against the result and is differentiable.
    feature_ndims : int, default 1
        The number of feature axes. With 0, each point is a scalar.
    paired : bool, default False
        If True, `x` and `y` broadcast together, and each matching pair of points gives one value.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The values, of shape (..., n, m). With `paired`, the broadcast shape without features.

    Examples
    --------
    >>> rbf(np.array([[0.0, 0.0]]), np.array([[1.0, 9.0]]), inverse_length_scale=[1, 0])
    array([[0.60653066]])
    """
    return dispatch(
        RBF,
        x=x,
        y=y,
        length_scale=length_scale,
        inverse_length_scale=inverse_length_scale,
        amplitude=amplitude,
        feature_ndims=feature_ndims,
        paired=paired,
        dtype=dtype,
    )
