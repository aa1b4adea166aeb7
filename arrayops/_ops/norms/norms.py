"""Norms and normalisations. They are accurate wherever the result is in range.

None of them adds an epsilon other than its `eps` argument.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from arrayops._base.typing import Array, ArrayLike, ArrayT, Axis, Data, DType
from arrayops._definition import Bounds, Rowwise, public, rowwise
from arrayops._definition.options import flag, positive_or_zero
from arrayops._formula import LargePartial, Math, Partials, Products, Reducer, added
from arrayops._ops.guards import nan_or_zero
from arrayops._ops.norms.standardise import (
    STANDARDISED,
    Size,
    large_product,
    scaled_row,
    standardised_product,
)
from arrayops._ops.pairwise.distances import guarded_sqrt
from arrayops._runtime.dispatch import dispatch


def _unit(xp: Math, x: Array) -> Array:
    return xp.apply(STANDARDISED, x=xp.spread(x), size="length", eps=None)


# vector_norm


def _scaled_square(xp: Math, x: Array) -> tuple[Array, Array]:
    """Return the Reducer's state: a power of two, `scale`, and Σ (scale·x)²."""
    row = scaled_row(xp, x, "length", None)
    return row.scale, row.square


def _combine_squares(xp: Math, scale: Array, square: Array) -> tuple[Array, Array]:
    least = -xp.row_max(-scale)  # the part with the largest entries has the smallest scale
    ratio = xp.where(scale == least, 1.0, least / xp.where(scale == 0.0, 1.0, scale))
    return least, xp.row_sum(square * ratio * ratio)


def _length(xp: Math, scale: Array, square: Array) -> Array:
    is_infinite = scale == 0.0
    length = guarded_sqrt(xp, square) / xp.where(is_infinite, 1.0, scale)
    return length + xp.where(is_infinite, math.inf, 0.0)


VECTOR_NORM = rowwise(
    lambda xp, x: _length(xp, *_scaled_square(xp, x)),
    name="vector_norm",
    reduces=True,
    options={"keepdims": flag},
    reducer=Reducer(("scale", "square"), _scaled_square, _combine_squares, _length),
    rule=Partials(lambda xp, x: {"x": _unit(xp, x)}),
    bounds=Bounds(value=4, first=6, second=12, half=0.502),
)


@public(VECTOR_NORM)
def vector_norm(
    x: Data[ArrayT], /, *, axis: Axis = None, keepdims: bool = False, dtype: DType = None
) -> ArrayT:
    """Compute the Euclidean norm, √Σ x².

    No square overflows or underflows. The norm of zeros is 0, with derivatives 0.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int, tuple of int or None, default None
        The axes to reduce. None means all.
    keepdims : bool, default False
        Whether the reduced axes stay, with size 1.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        One value for each row along `axis`.

    Examples
    --------
    >>> vector_norm(np.array([[3e200, 4e200], [3e-200, 4e-200]]), axis=1)
    array([5.e+200, 5.e-200])
    """
    return dispatch(VECTOR_NORM, x=x, axis=axis, keepdims=keepdims, dtype=dtype)


# normalize


NORMALIZE = rowwise(
    _unit,
    name="normalize",
    rule=Products(
        vjp=lambda xp, grad, x: {"x": standardised_product(xp, grad, x, "length", None)},
        jvp=lambda xp, tangents, x: standardised_product(xp, tangents["x"], x, "length", None),
    ),
    bounds=Bounds(value=5, first=9, second=12, half=0.502),
)


@public(NORMALIZE)
def normalize(x: Data[ArrayT], /, *, axis: Axis = -1, dtype: DType = None) -> ArrayT:
    """Scale vectors to unit Euclidean length: x / √Σ x².

    A vector of zeros gives zeros, with derivatives 0. Infinite entries count as equally large.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int, tuple of int or None, default -1
        The axes to normalise over. None means all.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The unit vectors, in the shape of `x`.

    Examples
    --------
    >>> normalize(np.array([[3e-200, 4e-200], [0.0, 0.0], [-np.inf, 7.0]]))
    array([[ 0.6,  0.8],
           [ 0. ,  0. ],
           [-1. ,  0. ]])
    """
    return dispatch(NORMALIZE, x=x, axis=axis, dtype=dtype)


# cosine_similarity


def _cosine(xp: Math, x1: Array, x2: Array) -> Array:
    u1, u2 = _unit(xp, x1), _unit(xp, x2)
    # Near ±1, the cosine is computed from ‖u1 ∓ u2‖² / 2, which is its distance from ±1. That is
    # more accurate than the dot product, and gives exactly 1 for a vector with itself.
    above, below = (0.5 * xp.row_sum(chord * chord) for chord in (u1 - u2, u1 + u2))
    cosine = xp.row_sum(u1 * u2)
    return xp.where(cosine > 0.5, 1.0 - above, xp.where(cosine < -0.5, below - 1.0, cosine))


def _cosine_partials(xp: Math, x1: Array, x2: Array) -> dict[str, LargePartial]:
    return {
        "x1": large_product(xp, _unit(xp, x2), xp.spread(x1), "length", None),
        "x2": large_product(xp, _unit(xp, x1), xp.spread(x2), "length", None),
    }


COSINE_SIMILARITY = rowwise(
    _cosine,
    name="cosine_similarity",
    reduces=True,
    rule=Partials(_cosine_partials),
    bounds=Bounds(value=6, first=10, second=12, half=0.502),
)


@public(COSINE_SIMILARITY)
def cosine_similarity(
    x1: Data[ArrayT], x2: ArrayLike, /, *, axis: Axis = -1, dtype: DType = None
) -> ArrayT:
    """Compute the cosine of the angle between vectors, Σ x1·x2 / (‖x1‖·‖x2‖).

    If either vector is all zeros, the result is 0, with derivatives 0.

    Parameters
    ----------
    x1, x2 : array_like
        The vectors. They are broadcast together first, along `axis` too.
    axis : int, tuple of int or None, default -1
        The axes to reduce. None means all.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        One value in [-1, 1] for each pair of vectors.

    Examples
    --------
    >>> cosine_similarity(np.array([1e-200, 0.0]), np.array([[3.0, 4.0], [0.0, 0.0]]))
    array([0.6, 0. ])
    """
    return dispatch(COSINE_SIMILARITY, x1=x1, x2=x2, axis=axis, dtype=dtype)


# layer_norm and rms_norm


def _affine(name: str, size: Size, parameters: tuple[str, ...], bounds: Bounds) -> Rowwise:
    """The op x̂·weight + bias, where x̂ is the standardised row."""

    def times(weight: Array | None, v: Array) -> Array:
        return v if weight is None else weight * v

    def value(xp: Math, x: Array, eps: Array, weight: Array | None, bias: Array = None) -> Array:
        y = times(weight, xp.apply(STANDARDISED, x=x, size=size, eps=eps))
        return y if bias is None else y + bias

    def by_entry(xp: Math, x: Array, eps: Array) -> dict[str, Array]:
        u = xp.apply(STANDARDISED, x=x, size=size, eps=eps)
        return {"weight": u, "bias": 1.0 + nan_or_zero(xp, u)}

    def vjp(xp: Math, grad: Array, x: Array, eps: Array, **given: Any) -> dict[str, Array]:
        gradients = {"x": standardised_product(xp, times(given["weight"], grad), x, size, eps)}
        if names := [name for name in parameters if given[name] is not None]:
            partials = by_entry(xp, x, eps)
            gradients |= {name: grad * partials[name] for name in names}
        return gradients

    def jvp(xp: Math, tangents: Mapping[str, Array], x: Array, eps: Array, **given: Any) -> Array:
        return added(
            times(given["weight"], standardised_product(xp, v, x, size, eps))
            if name == "x"
            else v * by_entry(xp, x, eps)[name]
            for name, v in tangents.items()
        )

    return Rowwise(
        name=name,
        parameters=parameters,
        by_entry=parameters,
        optional=parameters,
        options={"eps": positive_or_zero},
        value=value,
        rule=Products(vjp, jvp),
        bounds=bounds,
    )


LAYER_NORM = _affine(
    "layer_norm", "deviation", ("weight", "bias"), Bounds(value=6, first=7, second=10, half=0.502)
)
RMS_NORM = _affine("rms_norm", "rms", ("weight",), Bounds(value=8, first=10, second=12, half=0.502))


@public(LAYER_NORM)
def layer_norm(
    x: Data[ArrayT],
    /,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    dtype: DType = None,
) -> ArrayT:
    """Apply layer normalisation, (x - mean) / √(variance + eps) · weight + bias.

    A common offset costs no precision. A constant row gives exactly `bias`, even if `eps` is 0.

    Parameters
    ----------
    x : array_like
        The input.
    weight, bias : array_like, optional
        The scale and the shift. Each has the shape of the axes in `axis`, or is a single number.
    axis : int, tuple of int or None, default -1
        The axes to normalise over. None means all.
    eps : float, default 1e-5
        Added to the variance. It is 0 or a positive normal number.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The values, in the shape of `x`.

    Examples
    --------
    >>> layer_norm(np.array([[1e16, 1e16 + 2], [7.0, 7.0]]), eps=0)
    array([[-1.,  1.],
           [ 0.,  0.]])
    """
    return dispatch(LAYER_NORM, x=x, weight=weight, bias=bias, axis=axis, eps=eps, dtype=dtype)


@public(RMS_NORM)
def rms_norm(
    x: Data[ArrayT],
    /,
    weight: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-6,
    dtype: DType = None,
) -> ArrayT:
    """Apply root-mean-square normalisation, x / √(mean of x² + eps) · weight.

    A row of zeros gives zeros, even if `eps` is 0.

    Parameters
    ----------
    x : array_like
        The input.
    weight : array_like, optional
        The scale. It has the shape of the axes in `axis`, or is a single number.
    axis : int, tuple of int or None, default -1
        The axes to normalise over. None means all.
    eps : float, default 1e-6
        Added to the mean square. It is 0 or a positive normal number.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The values, in the shape of `x`.

    Examples
    --------
    >>> rms_norm(np.array([1e200, -1e200]), [1, 3])
    array([ 1., -3.])
    """
    return dispatch(RMS_NORM, x=x, weight=weight, axis=axis, eps=eps, dtype=dtype)
