"""Matérn kernels, and the RBF kernel that is their limit.

A kernel is differentiated in the squared distance s, where it is smooth: through √s, the gradient
at equal points would be NaN, and a guard on the root would make the second derivative 0.
"""

import math
from functools import partial
from typing import Any

from arrayops._dispatch import dispatch
from arrayops._formula import Math
from arrayops._op import Bounds, Op, public
from arrayops._ops.distances import DIRECTION, PAIR_OPTIONS, guarded_sqrt, guarded_sqrt_slope
from arrayops._ops.guards import lifted_exp, tail_factor, weighted
from arrayops._options import one_of
from arrayops._pairwise import Pairwise
from arrayops._rules import Partials
from arrayops._types import Array

# This many length scales apart, every kernel has underflowed, whatever its amplitude.
_FAR = 1e5


def _exponent(xp: Math, x: Array, nu: float) -> Array:
    return -x if nu == math.inf else -guarded_sqrt(xp, x)


def _correlation(xp: Math, x: Array, nu: float) -> Array:
    """2^(1-ν)/Γ(ν) · z^ν K_ν(z) at x = z², or e^-x for ν = inf; less its `tail_factor`."""
    t = _exponent(xp, x, nu)
    if nu == 1.5:
        return (1.0 - t) * lifted_exp(xp, t)
    if nu == 2.5:
        return (1.0 + (x * (1 / 3) - t)) * lifted_exp(xp, t)
    return lifted_exp(xp, t)


def _correlation_slope(xp: Math, x: Array, nu: float) -> Array:
    if nu == math.inf:
        return -xp.apply(_CORRELATION, x=x, nu=nu)
    if nu == 0.5:  # infinite at 0, where it only ever meets an offset of 0
        return -xp.apply(_CORRELATION, x=x, nu=nu) * guarded_sqrt_slope(xp, x)
    return xp.apply(_CORRELATION, x=x, nu=nu - 1) * (-0.25 / (nu - 1))


_CORRELATION: Op = Op(
    name="correlation",
    constants=("nu",),
    value=_correlation,
    rule=Partials(lambda xp, x, nu: {"x": _correlation_slope(xp, x, nu)}),
)


def _stretch(nu: float) -> float:
    """The correlation's argument, per unit of squared distance."""
    return 0.5 if nu == math.inf else 2 * nu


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
    nu: float,
) -> Array:
    offset, inverse = x - y, _inverse_scale(xp, length_scale, inverse_length_scale)
    if inverse is not None:
        offset = weighted(xp, inverse, offset) if length_scale is None else inverse * offset
    square = xp.row_sum(offset * offset)
    argument = _stretch(nu) * xp.where(square > _FAR**2, _FAR**2, square)
    tail = tail_factor(xp, _exponent(xp, argument, nu))
    return amplitude * xp.apply(_CORRELATION, x=argument, nu=nu) * (amplitude * tail)


def _kernel_partials(
    xp: Math,
    x: Array,
    y: Array,
    length_scale: Array | None,
    inverse_length_scale: Array | None,
    amplitude: Array,
    nu: float,
) -> dict[str, Array]:
    inverse = _inverse_scale(xp, length_scale, inverse_length_scale)
    inverse = 1.0 if inverse is None else inverse
    # Offsets are capped one by one, so that no derivative multiplies an infinity by 0.
    difference = x - y
    is_far = xp.abs(difference * inverse) > _FAR
    difference = xp.where(is_far | xp.isinf(difference), 0.0, difference)
    offset = xp.where(is_far, _FAR, difference * inverse)

    argument = _stretch(nu) * xp.row_sum(offset * offset)
    tail = tail_factor(xp, _exponent(xp, argument, nu))
    correlation = xp.apply(_CORRELATION, x=argument, nu=nu)
    if nu == 0.5:  # not smooth in s, but it is in the distance
        slope, along = -correlation, xp.apply(DIRECTION, x=offset)
    else:
        slope, along = 2 * _stretch(nu) * _correlation_slope(xp, argument, nu), offset
    in_offset = (amplitude * slope) * (amplitude * along)
    in_x = in_offset * inverse * tail
    return {
        "x": in_x,
        "y": -in_x,
        "length_scale": -(in_offset * inverse) * offset * tail,
        "inverse_length_scale": in_offset * difference * tail,
        "amplitude": 2.0 * amplitude * correlation * tail,
    }


_KERNEL: dict[str, Any] = {
    "parameters": ("length_scale", "inverse_length_scale", "amplitude"),
    "bounds": Bounds(value=4, first=4, second=12, half=0.505, plus_sqrt_d=True),
}
MATERN = Pairwise(
    name="matern",
    options={"nu": one_of(0.5, 1.5, 2.5, math.inf), **PAIR_OPTIONS},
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
    x: Array,
    y: Array | None = None,
    /,
    *,
    nu: float = 2.5,
    length_scale: Array | None = None,
    inverse_length_scale: Array | None = None,
    amplitude: Array = 1.0,
    feature_ndims: int = 1,
    paired: bool = False,
) -> Array:
    """amplitude² · 2^(1-ν)/Γ(ν) · z^ν K_ν(z), with z = √(2ν)·‖(x - y) / length_scale‖.

    `nu` is 0.5, 1.5, 2.5, or inf for `rbf`. Points, `feature_ndims` and `paired` are as in `cdist`.
    Give one of the two scales, or neither for 1; the inverse may be 0. A scale broadcasts against
    (..., 1, *features), `amplitude` against the result, and both are differentiable.

    At equal points the kernel is exactly amplitude², its gradient is 0, and its second derivative
    in a point is -amplitude²·ν / ((ν - 1)·length_scale²), or 0 for ν = 0.5, which has none.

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
    )


@public(RBF)
def rbf(
    x: Array,
    y: Array | None = None,
    /,
    *,
    length_scale: Array | None = None,
    inverse_length_scale: Array | None = None,
    amplitude: Array = 1.0,
    feature_ndims: int = 1,
    paired: bool = False,
) -> Array:
    """amplitude² · exp(-‖(x - y) / length_scale‖² / 2), with the arguments of `matern`.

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
    )
