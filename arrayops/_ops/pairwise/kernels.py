"""Matérn kernels, and the RBF kernel that is their limit."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from arrayops._base.dtypes import WORKING_DTYPE
from arrayops._base.typing import Arguments, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, Pairwise, Specs, public
from arrayops._definition.options import number
from arrayops._formula import Math, Numbers, Partials
from arrayops._ops.guards import weighted
from arrayops._ops.pairwise.bessel import coefficients
from arrayops._ops.pairwise.distances import PAIR_OPTIONS
from arrayops._ops.pairwise.profiles import CLOSED_FORMS, profile
from arrayops._runtime.dispatch import dispatch

# At this distance, in length scales, every kernel has underflowed to 0, whatever its amplitude.
_FAR = 1e5


def _inverse_scale(xp: Math, length_scale: Array | None, inverse: Array | None) -> Array | None:
    if length_scale is not None:
        return 1.0 / (length_scale * xp.where(length_scale > 0.0, 1.0, math.nan))
    return None if inverse is None else inverse * xp.where(inverse < 0.0, math.nan, 1.0)


def _kernel(
    xp: Math,
    x: Array,
    y: Array,
    length_scale: Array | None,
    inverse_length_scale: Array | None,
    amplitude: Array,
    nu: float | Numbers,
) -> Array:
    offset, inverse = x - y, _inverse_scale(xp, length_scale, inverse_length_scale)
    if inverse is not None:
        offset = weighted(xp, inverse, offset) if length_scale is None else inverse * offset
    square = xp.row_sum(offset * offset)
    s, shape = xp.where(square > _FAR**2, _FAR**2, square), profile(nu)
    return amplitude * shape.correlation(xp, s) * (amplitude * shape.tail(xp, s))


def _kernel_partials(
    xp: Math,
    x: Array,
    y: Array,
    length_scale: Array | None,
    inverse_length_scale: Array | None,
    amplitude: Array,
    nu: float | Numbers,
) -> dict[str, Array]:
    inverse = _inverse_scale(xp, length_scale, inverse_length_scale)
    inverse = 1.0 if inverse is None else inverse
    # Each feature's offset is capped, so that no derivative multiplies an infinity by 0.
    difference = x - y
    is_far = xp.abs(difference * inverse) > _FAR
    difference = xp.where(is_far | xp.isinf(difference), 0.0, difference)
    offset = xp.where(is_far, _FAR, difference * inverse)

    s, shape = xp.row_sum(offset * offset), profile(nu)
    tail, (slope, along) = shape.tail(xp, s), shape.gradient(xp, s, offset)
    in_offset = (amplitude * slope) * (amplitude * along)
    in_x = in_offset * inverse * tail
    return {
        "x": in_x,
        "y": -in_x,
        "length_scale": -(in_offset * inverse) * offset * tail,
        "inverse_length_scale": in_offset * difference * tail,
        "amplitude": 2.0 * amplitude * shape.correlation(xp, s) * tail,
    }


def _order(name: str, value: Any, dtype: str) -> float:
    nu = number(name, value)
    if not (0.01 <= nu <= 1000 or nu == math.inf):
        raise ValueError(f"{name} is {nu}; pass 0.01 to 1000, or inf")
    return nu


ANY_ORDER_BOUNDS = {
    "float64": Bounds(value=1e-12, first=2e-12, second=1e-11, half=0.6, is_relative=True),
    "float32": Bounds(value=5e-5, first=1e-4, second=5e-4, half=0.6, is_relative=True),
}
"""The error bounds for a ν with no closed form. They include the rounding of the exponent."""


class _Matern(Pairwise):
    def bounds_for(self, arguments: Arguments, working_dtype: str) -> Bounds | None:
        is_closed = arguments.get("nu", 2.5) in CLOSED_FORMS
        return self.bounds if is_closed else ANY_ORDER_BOUNDS[working_dtype]

    def formula_options(self, specs: Specs, options: Arguments) -> Arguments:
        """Replace a ν that has no closed form by coefficients, so a new ν needs no recompiling."""
        given, nu = super().formula_options(specs, options), options["nu"]
        working_dtype = WORKING_DTYPE[specs["x"].dtype]
        return given if nu in CLOSED_FORMS else given | {"nu": coefficients(nu, working_dtype)}


_KERNEL: dict[str, Any] = {
    "parameters": ("length_scale", "inverse_length_scale", "amplitude"),
    "bounds": Bounds(value=4, first=4, second=12, half=0.505, plus_sqrt_d=True),
}
MATERN = _Matern(
    name="matern",
    options={"nu": _order, **PAIR_OPTIONS},
    constants=("nu",),
    value=_kernel,
    rule=Partials(_kernel_partials),
    **_KERNEL,
)
RBF = Pairwise(
    name="rbf",
    options=PAIR_OPTIONS,
    value=partial(_kernel, nu=math.inf),
    rule=Partials(partial(_kernel_partials, nu=math.inf)),
    **_KERNEL,
)


@public(MATERN)
def matern(
    x: Data[ArrayT],
    y: ArrayLike | None = None,
    /,
    *,
    nu: float = 2.5,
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
    nu : float, default 2.5
        The smoothness ν, from 0.01 to 1000, or inf for `rbf`. The values 0.5, 1.5 and 2.5 are the
        fastest and most accurate.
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
        The result's dtype, if it is not to be the data's.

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
        The result's dtype, if it is not to be the data's.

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
