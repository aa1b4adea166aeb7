"""The entropy of a row of logits, and the KL divergence between two rows."""

from __future__ import annotations

import math

from arrayops._base.typing import Array, ArrayLike, ArrayT, Axis, Data
from arrayops._definition import Bounds, Rowwise, public
from arrayops._formula import Math, Products
from arrayops._ops.guards import any_unless_nan, masked_partials, weighted
from arrayops._ops.logspace.softmax import (
    SOFTMAX,
    centred,
    excess_over_one,
    half_below_peak,
    is_dropped,
    less_share_of_sum,
    log_sum_below_peak,
)
from arrayops._runtime.dispatch import dispatch


def _unless_absent(xp: Math, half: Array) -> Array:
    return xp.where(half == -math.inf, 0.0, half)


def _where_live(xp: Math, v: Array, x: Array, where: Array | None) -> Array:
    return xp.where(is_dropped(xp, x, where), 0.0, v)


_HALF_GAPS = Rowwise(
    name="half_gaps",
    masks=("where",),
    value=lambda xp, x, where: _unless_absent(xp, half_below_peak(xp, x, where)),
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


# entropy_with_logits


def _entropy(xp: Math, logits: Array, where: Array | None) -> Array:
    half = half_below_peak(xp, logits, where)
    t = xp.nonpositive(2.0 * half)
    e = xp.exp(t)
    excess = excess_over_one(xp, t, e)
    return xp.log1p(excess) - 2.0 * xp.row_sum(e * _unless_absent(xp, half)) / (1.0 + excess)


def _entropy_partials(
    xp: Math, logits: Array, where: Array | None
) -> dict[str, tuple[Array, Array]]:
    p, half = (xp.apply(op, x=logits, where=where) for op in (SOFTMAX, _HALF_GAPS))
    return {"logits": (-2.0 * p * centred(xp, p, half), is_dropped(xp, logits, where))}


ENTROPY = Rowwise(
    name="entropy_with_logits",
    reduces=True,
    data=("logits",),
    masks=("where",),
    optional=("where",),
    value=_entropy,
    rule=masked_partials(_entropy_partials),
    bounds=Bounds(value=4, first=7, second=10, half=0.502),
)


@public(ENTROPY)
def entropy_with_logits(
    logits: Data[ArrayT], /, axis: Axis = -1, *, where: ArrayLike | None = None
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

    Returns
    -------
    array
        The entropy of each row along `axis`, in nats.

    Examples
    --------
    >>> entropy_with_logits(np.array([[0.0, 0.0, -np.inf], [0.0, -50.0, -np.inf]]))
    array([6.93147181e-01, 9.83662422e-21])
    """
    return dispatch(ENTROPY, logits=logits, axis=axis, where=where)


# kl_div_with_logits


def _misses(p_half: Array, q_half: Array) -> Array:
    """Where p is not 0 and q is."""
    return (p_half > -math.inf) & (q_half == -math.inf)


def _kl_div(xp: Math, p_logits: Array, q_logits: Array, where: Array | None) -> Array:
    p_half, q_half = (half_below_peak(xp, xp.spread(x), where) for x in (p_logits, q_logits))
    # A tiny p is multiplied in as two factors √p, since p may underflow when p·log q does not.
    t, is_deep = 2.0 * p_half, p_half < -32.0
    root = xp.exp(xp.nonpositive(xp.where(is_deep, p_half, t)))
    other_root = xp.where(is_deep, root, 1.0)
    excess = excess_over_one(xp, t, root * other_root)

    gaps = _unless_absent(xp, p_half) - _unless_absent(xp, q_half)
    mean_gap = 2.0 * xp.row_sum(gaps * (1.0 / (1.0 + excess)) * root * other_root)
    value = mean_gap + (log_sum_below_peak(xp, xp.nonpositive(2.0 * q_half)) - xp.log1p(excess))
    value = value * xp.where(xp.row_max(p_half) == -math.inf, 0.0, 1.0)
    is_infinite = xp.row_max(xp.where(_misses(p_half, q_half), 1.0, 0.0)) > 0.0
    return xp.where(value < 0.0, 0.0, value) + xp.where(is_infinite, math.inf, 0.0)


def _kl_div_partials(
    xp: Math, p_logits: Array, q_logits: Array, where: Array | None
) -> dict[str, tuple[Array, Array]]:
    both = p_logits, q_logits = xp.spread(p_logits), xp.spread(q_logits)
    p, q = (xp.apply(SOFTMAX, x=x, where=where) for x in both)
    p_gaps, q_gaps = (xp.apply(_HALF_GAPS, x=x, where=where) for x in both)
    misses = _misses(*(half_below_peak(xp, x, where) for x in both))
    is_infinite = any_unless_nan(xp, misses, p + q)
    p_off, q_off = (is_dropped(xp, x, where) | is_infinite for x in both)
    return {
        "p_logits": (2.0 * weighted(xp, p, centred(xp, p, p_gaps - q_gaps)), p_off),
        "q_logits": (-less_share_of_sum(xp, q, p), q_off),
    }


KL_DIV = Rowwise(
    name="kl_div_with_logits",
    reduces=True,
    data=("p_logits", "q_logits"),
    masks=("where",),
    optional=("where",),
    value=_kl_div,
    rule=masked_partials(_kl_div_partials),
    bounds=Bounds(value=5, first=11, second=10, half=0.502),
)


@public(KL_DIV)
def kl_div_with_logits(
    p_logits: Data[ArrayT],
    q_logits: ArrayLike,
    /,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
) -> ArrayT:
    """Compute the Kullback-Leibler divergence, KL(p ‖ q) = Σ p·(log p - log q), from logits.

    A row in which every logit of p is -inf or masked gives 0. A row in which q is 0 where p is not
    gives inf, with gradients 0.

    Parameters
    ----------
    p_logits, q_logits : array_like
        The logits whose softmaxes are p and q. They broadcast together.
    axis : int, tuple of int or None, default -1
        The axes to reduce. None means all.
    where : array_like of bool, optional
        True keeps an entry in both p and q. It broadcasts to the shape of the logits.

    Returns
    -------
    array
        The divergence of each row along `axis`. It is never negative.

    Examples
    --------
    >>> kl_div_with_logits(np.array([0.0, -np.inf]), np.array([[0.0, -50.0], [-np.inf, 0.0]]))
    array([1.92874985e-22,            inf])
    """
    return dispatch(KL_DIV, p_logits=p_logits, q_logits=q_logits, axis=axis, where=where)
