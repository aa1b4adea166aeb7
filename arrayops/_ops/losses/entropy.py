"""The entropy of a row of logits."""

from __future__ import annotations

import math

from arrayops._base.typing import Array, ArrayLike, ArrayT, Axis, Data, DType
from arrayops._definition import Bounds, Rowwise, public, rowwise
from arrayops._formula import Math, Products
from arrayops._ops.guards import masked_partials
from arrayops._ops.logspace.softmax import (
    SOFTMAX,
    centred,
    excess_over_one,
    half_below_peak,
    is_dropped,
    kept_and_peak,
)
from arrayops._runtime.dispatch import dispatch


def _unless_absent(xp: Math, half: Array) -> Array:
    return xp.where(half == -math.inf, 0.0, half)


def _where_live(xp: Math, v: Array, x: Array, where: Array | None) -> Array:
    return xp.where(is_dropped(xp, x, where), 0.0, v)


_HALF_GAPS = Rowwise(
    name="half_gaps",
    masks=("where",),
    value=lambda xp, x, where: _unless_absent(
        xp, half_below_peak(xp, *kept_and_peak(xp, x, where))
    ),
    rule=Products(
        vjp=lambda xp, grad, **operands: {"x": 0.5 * _where_live(xp, grad, **operands)},
        jvp=lambda xp, tangents, **operands: 0.5 * _where_live(xp, tangents["x"], **operands),
    ),
)
"""(x - peak) / 2, differentiated as if the row's maximum, peak, were a constant.

Use it only in formulas that a common shift does not change. Autodiff would add the sum of the row's
cotangents to the largest entry's gradient. That sum should be 0, but holds the whole row's rounding
errors.
"""


def _entropy(xp: Math, logits: Array, where: Array | None) -> Array:
    x, peak = kept_and_peak(xp, logits, where)
    half, e = half_below_peak(xp, x, peak), xp.exp_below(x, peak)
    excess = excess_over_one(xp, e)
    return xp.log1p(excess) - 2.0 * xp.row_sum(e * _unless_absent(xp, half)) / (1.0 + excess)


def _entropy_partials(
    xp: Math, logits: Array, where: Array | None
) -> dict[str, tuple[Array, Array]]:
    p, half = (xp.apply(op, x=logits, where=where) for op in (SOFTMAX, _HALF_GAPS))
    return {"logits": (-2.0 * p * centred(xp, p, half), is_dropped(xp, logits, where))}


ENTROPY = rowwise(
    _entropy,
    name="entropy_with_logits",
    reduces=True,
    masks=("where",),
    optional=("where",),
    rule=masked_partials(_entropy_partials),
    bounds=Bounds(value=4, first=7, second=10, half=0.502),
)


@public(ENTROPY)
def entropy_with_logits(
    logits: Data[ArrayT], /, axis: Axis = -1, *, where: ArrayLike | None = None, dtype: DType = None
) -> ArrayT:
    """Compute the entropy, -Σ p·log p, of p = softmax(logits).

    Entries that are -inf, or False in `where`, add nothing. A row with no other entries gives 0.

    Parameters
    ----------
    logits : array_like
        The unnormalised log-probabilities.
    axis : int, tuple of int or None, default -1
        The axes to reduce. None means all.
    where : array_like of bool, optional
        True keeps an entry. It broadcasts to the shape of `logits`.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The entropy of each row along `axis`, in nats.

    Examples
    --------
    >>> entropy_with_logits(np.array([[0.0, 0.0, -np.inf], [0.0, -50.0, -np.inf]]))
    array([6.93147181e-01, 9.83662422e-21])
    """
    return dispatch(ENTROPY, logits=logits, axis=axis, where=where, dtype=dtype)
