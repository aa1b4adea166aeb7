"""Distances between points, and `safe_sqrt`.

Points are subtracted before squaring, because |x|² + |y|² - 2x·y cancels far from the origin.
"""

from __future__ import annotations

import math
from typing import Literal

from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, Pairwise, Rowwise, elementwise, public
from arrayops._definition.options import count, flag, one_of
from arrayops._formula import Formula, Math, Partials, Products
from arrayops._ops.guards import nan_or_zero, power_of_two
from arrayops._ops.pairwise.cosine import cosine_distance, cosine_partials
from arrayops._ops.pairwise.symmetry import symmetric
from arrayops._runtime.dispatch import dispatch

PAIR_OPTIONS = {"feature_ndims": count, "paired": flag}


# safe_sqrt


def guarded_sqrt(xp: Math, x: Array) -> Array:
    return xp.where(x == 0.0, 0.0, xp.sqrt(xp.where(x == 0.0, 1.0, x)))


def guarded_sqrt_slope(xp: Math, x: Array) -> Array:
    # Written as 0.5 / √x, its derivative would have an intermediate value twice as large as the
    # result, which may overflow.
    return xp.where(x == 0.0, 0.0, 1.0 / (2.0 * xp.sqrt(xp.where(x == 0.0, 1.0, x))))


SAFE_SQRT = elementwise(
    guarded_sqrt,
    name="safe_sqrt",
    derivative=guarded_sqrt_slope,
    bounds=Bounds(value=1, first=4, second=10, half=0.501),
)


@public(SAFE_SQRT)
def safe_sqrt(x: Data[ArrayT], /, *, dtype: DType = None, out: AnyArray | None = None) -> ArrayT:
    """Compute the square root, with every derivative 0 at 0.

    Do not build a covariance kernel on it. The kernel's second derivative at equal points would
    silently be 0, whereas that of Matérn 3/2 is -3. Use `matern` or `rbf`.

    Parameters
    ----------
    x : array_like
        The input. A negative value gives NaN.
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
    >>> ao.vjp(safe_sqrt, np.array([0.0, 4.0]))[1](1.0)
    (array([0.  , 0.25]),)
    """
    return dispatch(SAFE_SQRT, x=x, dtype=dtype, out=out)


# cdist


def _is_out_of_range(xp: Math, square: Array) -> Array:
    """Whether a sum of squares has overflowed, or may have lost terms to underflow."""
    return (square < power_of_two(xp, -100)) | (square == math.inf)


def _rescaling(xp: Math, square: Array, sign: int = 1) -> Array:
    """The power of two that brings an offset's square into range, or for -1 its inverse."""
    return xp.where(square < 1.0, power_of_two(xp, 100 * sign), power_of_two(xp, -80 * sign))


def _rescaled_length(xp: Math, offset: Array, square: Array) -> Array:
    scaled = offset * _rescaling(xp, square)
    return guarded_sqrt(xp, xp.row_sum(scaled * scaled))


def _rescued_length(xp: Math, offset: Array, square: Array) -> Array:
    return _rescaled_length(xp, offset, square) * _rescaling(xp, square, -1)


def _length(xp: Math, offset: Array) -> Array:
    return _root(xp, offset, xp.row_sum(offset * offset), _rescued_length)


def _root(xp: Math, offset: Array, square: Array, rescue: Formula) -> Array:
    is_out = _is_out_of_range(xp, square)
    usual = xp.sqrt(xp.where(is_out, 1.0, square))
    return xp.rarely(is_out, rescue, usual, offset=offset, square=square)


def over_length(xp: Math, v: Array, length: Array) -> Array:
    return xp.where(length == 0.0, 0.0, v / xp.where(length == 0.0, 1.0, length))


def _direction(xp: Math, x: Array) -> Array:
    # The length stays rescaled, since it may be out of range where the direction is not.
    square = xp.row_sum(x * x)
    length = _root(xp, x, square, _rescaled_length)
    scale = xp.where(_is_out_of_range(xp, square), _rescaling(xp, square), 1.0)
    is_infinite = xp.isinf(x) & xp.isinf(length)
    return xp.where(is_infinite, xp.where(x > 0.0, 1.0, -1.0), over_length(xp, x * scale, length))


def _direction_product(xp: Math, v: Array, x: Array) -> Array:
    """The Jacobian of `DIRECTION` times v: (I - uuᵀ)v / r, for r = ‖x‖ and u = x / r.

    Written in terms of x and r², its terms would overflow and cancel near 0.
    """
    u = xp.apply(DIRECTION, x=x)
    return over_length(xp, v - u * xp.row_sum(u * v), _length(xp, x))


DIRECTION: Rowwise = Rowwise(
    name="direction",
    value=_direction,
    rule=Products(
        vjp=lambda xp, grad, x: {"x": _direction_product(xp, grad, x)},
        jvp=lambda xp, tangents, x: _direction_product(xp, tangents["x"], x),
    ),
)
"""The unit vector along x, which is the gradient of ‖x‖. It is 0 where x is 0."""


def _cdist(xp: Math, x: Array, y: Array, metric: str) -> Array:
    if metric == "cosine":
        return cosine_distance(xp, x, y)
    offset = x - y
    if metric == "cityblock":
        return xp.row_sum(xp.abs(offset))
    return _length(xp, offset) if metric == "euclidean" else xp.row_sum(offset * offset)


def _cdist_partials(xp: Math, x: Array, y: Array, metric: str) -> dict[str, Array]:
    if metric == "cosine":
        return cosine_partials(xp, x, y)
    offset = x - y
    if metric == "euclidean":
        slope = xp.apply(DIRECTION, x=offset)
    elif metric == "cityblock":
        sign = xp.where(offset > 0.0, 1.0, xp.where(offset < 0.0, -1.0, 0.0))
        slope = sign + xp.row_sum(nan_or_zero(xp, offset))
    else:  # a NaN in one feature makes the pair's whole gradient NaN
        slope = offset * xp.where(xp.isnan(xp.row_sum(offset * offset)), math.nan, 2.0)
    return {"x": slope, "y": -slope}


CDIST = Pairwise(
    name="cdist",
    options={"metric": one_of("euclidean", "sqeuclidean", "cosine", "cityblock"), **PAIR_OPTIONS},
    value=_cdist,
    rule=Partials(_cdist_partials),
    shortcut=symmetric,
    bounds=Bounds(value=3, first=3, second=12, half=0.505, plus_sqrt_d=True),
)


@public(CDIST)
def cdist(
    x: Data[ArrayT],
    y: ArrayLike | None = None,
    /,
    metric: Literal["euclidean", "sqeuclidean", "cosine", "cityblock"] = "euclidean",
    *,
    feature_ndims: int = 1,
    paired: bool = False,
    dtype: DType = None,
) -> ArrayT:
    """Compute the distance from each point of x to each point of y.

    Equal points are exactly 0 apart, with gradient 0.

    Parameters
    ----------
    x : array_like
        Points, of shape (..., n, *features).
    y : array_like, optional
        Points, of shape (..., m, *features). The default is `x`.
    metric : {"euclidean", "sqeuclidean", "cosine", "cityblock"}, default "euclidean"
        The Euclidean distance; its square; 1 minus the cosine of the angle, which is 1 beside a
        vector of zeros; or the sum of the features' absolute differences.
    feature_ndims : int, default 1
        The number of feature axes. With 0, each point is a scalar.
    paired : bool, default False
        If True, `x` and `y` broadcast together, and each matching pair of points gives one value.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The distances, of shape (..., n, m). With `paired`, the broadcast shape without features.

    Examples
    --------
    >>> cdist(np.array([1700000000.0, 1700000001.0]), feature_ndims=0)
    array([[0., 1.],
           [1., 0.]])
    """
    return dispatch(
        CDIST, x=x, y=y, metric=metric, feature_ndims=feature_ndims, paired=paired, dtype=dtype
    )
