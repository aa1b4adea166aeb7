"""log(1 - softmax(x)), as -log1p of each entry's odds p / (1 - p).

1 - p is never computed by subtraction: it is the sum of the other entries' probabilities.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Axis, Data, DType
from arrayops._definition import Bounds, public, rowwise
from arrayops._formula import Math, Products
from arrayops._ops.guards import masked, power_of_two, weighted
from arrayops._ops.logspace.softmax import (
    SOFTMAX,
    centred,
    excess_over_one,
    is_dropped,
    kept_and_peak,
    log_sum_below_peak,
)
from arrayops._runtime.dispatch import dispatch


def _log_of_others(xp: Math, x: Array, peak: Array) -> Array:
    """The value at a peak so far above the other entries that their probabilities underflow."""
    others = xp.where(x == peak, -math.inf, x)
    second = xp.row_max(others)
    gap = xp.where(second == -math.inf, second, second - peak)
    return gap + log_sum_below_peak(xp, others, second)


def _log1m_softmax(xp: Math, x: Array, where: Array | None) -> Array:
    x, peak = kept_and_peak(xp, x, where)
    e = xp.exp_below(x, peak)
    excess = excess_over_one(xp, e)
    is_certain = excess < power_of_two(xp, -100)
    at_peak = xp.where(is_certain, 1.0, excess)
    value = 0.0 - xp.log1p(e / xp.where(e == 1.0, at_peak, (1.0 - e) + excess))
    rescued = xp.rarely(is_certain, _log_of_others, 0.0 * excess, x=x, peak=peak)
    return masked(xp, xp.where(is_certain & (e == 1.0), rescued, value), where, 0.0)


# The derivative of entry i in another entry j is p_j·odds_i, and in itself -p_i. The odds of a top
# entry may overflow. For it, p_j·odds_i is written p_i·q_j, with q the softmax of the others.


def _parts(xp: Math, x: Array, where: Array | None) -> tuple[Array, Array, Array, Array, Array]:
    """p, q, the odds with 0 at the top, which entry is the top, and which have no derivative."""
    p = xp.apply(SOFTMAX, x=x, where=where)
    is_top = p > 0.6
    others = xp.where(is_top, -math.inf, masked(xp, x, where, -math.inf))
    q, small = xp.apply(SOFTMAX, x=others, where=None), xp.where(is_top, 0.0, p)
    is_alone = is_top & (xp.row_max(others) == -math.inf)
    return p, q, small / (1.0 - small), is_top, is_dropped(xp, x, where) | is_alone


def _vjp(xp: Math, grad: Array, x: Array, where: Array | None) -> dict[str, Array]:
    p, q, odds, is_top, is_off = _parts(xp, x, where)
    grad = xp.where(is_off, 0.0, grad)
    terms, from_top = weighted(xp, odds, grad), xp.row_sum(xp.where(is_top, grad * p, 0.0))
    gradient = weighted(xp, p, (xp.row_sum(terms) - terms) - grad) + weighted(xp, q, from_top)
    return {"x": xp.where(is_off, 0.0, gradient)}


def _jvp(xp: Math, tangents: Mapping[str, Array], x: Array, where: Array | None) -> Array:
    p, q, odds, is_top, is_off = _parts(xp, x, where)
    v = xp.where(is_off, 0.0, tangents["x"])
    at_top = p * (xp.row_sum(weighted(xp, q, v)) - v)
    return xp.where(is_off, 0.0, xp.where(is_top, at_top, -weighted(xp, odds, centred(xp, p, v))))


LOG1M_SOFTMAX = rowwise(
    _log1m_softmax,
    masks=("where",),
    optional=("where",),
    rule=Products(_vjp, _jvp),
    bounds=Bounds(value=8, first=16, second=32, half=0.502),
)


@public(LOG1M_SOFTMAX)
def log1m_softmax(
    x: Data[ArrayT],
    /,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    dtype: DType = None,
    out: AnyArray | None = None,
) -> ArrayT:
    """Compute log(1 - softmax(x)), the log-probability of not choosing each entry.

    It stays finite where a probability rounds to 1. Entries that are -inf, or False in `where`,
    give 0. A row's only other entry gives -inf. No gradient passes to or from either kind.

    Parameters
    ----------
    x : array_like
        The logits.
    axis : int, tuple of int or None, default -1
        The axes to normalise over. None means all.
    where : array_like of bool, optional
        True keeps an entry. It broadcasts to the shape of `x`.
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
    >>> log1m_softmax(np.float32([110.0, 0.0, 0.0]))[0]
    np.float32(-109.306854)
    """
    return dispatch(LOG1M_SOFTMAX, x=x, axis=axis, where=where, dtype=dtype, out=out)
