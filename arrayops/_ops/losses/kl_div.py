"""The KL divergence between two rows of logits.

For nearly equal rows, the terms of Σ p·log(p/q) cancel to first order. With d = log(q/p) less its
mean under p, the divergence is also log(1 + Σ p·(e^d - 1 - d)), in which no term is negative.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from arrayops._base.typing import Array, ArrayLike, ArrayT, Axis, Data, DType
from arrayops._definition import Bounds, Rowwise, public, rowwise
from arrayops._formula import Formula, Math, Products, added, polynomial, subtraction_error
from arrayops._formula.coefficients import EXP
from arrayops._ops.guards import any_unless_nan, masked_partials, weighted
from arrayops._ops.logspace.softmax import (
    SOFTMAX,
    centred,
    excess_over_one,
    half_below_peak,
    is_dropped,
    kept_and_peak,
    less_share_of_sum,
    softmax_product,
)
from arrayops._runtime.dispatch import dispatch


class _Logits(NamedTuple):
    half: Array
    """(x - peak) / 2, which cannot overflow. It is 0 for an absent entry."""
    error: Array
    """What rounding took from `half`."""
    is_absent: Array
    root: Array
    """With `other_root`, two factors of e^(x - peak). It may underflow where its terms do not."""
    other_root: Array

    @property
    def exp(self) -> Array:
        return self.root * self.other_root


def _logits(xp: Math, x: Array, where: Array | None) -> _Logits:
    x, peak = kept_and_peak(xp, x, where)
    half = half_below_peak(xp, x, peak)
    is_absent, is_deep = half == -math.inf, half < -32.0
    is_rounded = ~is_absent & (peak < math.inf)
    error = xp.where(is_rounded, subtraction_error(0.5 * x, 0.5 * peak, half), 0.0)
    factor = xp.where(is_deep, 1.0, 2.0)
    root = xp.exp(xp.nonpositive(factor * half))
    root = root + root * (factor * error)
    return _Logits(
        xp.where(is_absent, 0.0, half), error, is_absent, root, xp.where(is_deep, root, 1.0)
    )


def _half_log_ratio(p: _Logits, q: _Logits) -> Array:
    """log(q/p) / 2 up to a constant, to its last digit even where p and q are nearly equal."""
    return ((q.half - p.half) + q.error) - p.error


def _exp_remainder(xp: Math, d: Array) -> Array:
    """e^d - 1 - d for |d| <= 2·log 2, from the series of a quarter of d, doubled twice."""
    d = 0.25 * d
    remainder = d * d * polynomial(d, EXP[xp.working_dtype])
    for _ in range(2):
        d, remainder = 2.0 * d, 2.0 * remainder + (d + remainder) ** 2
    return remainder


def _kl_div(xp: Math, p_logits: Array, q_logits: Array, where: Array | None) -> Array:
    p, q = (_logits(xp, xp.spread(x), where) for x in (p_logits, q_logits))
    p_excess, q_excess = excess_over_one(xp, p.exp), excess_over_one(xp, q.exp)
    half, share = _half_log_ratio(p, q), 1.0 / (1.0 + p_excess)
    mean = 2.0 * xp.row_sum(half * share * p.root * p.other_root)
    usual = (xp.log1p(q_excess) - xp.log1p(p_excess)) - mean

    # A large divergence does not cancel, and its exponential could overflow.
    is_small = usual < 16.0
    mean = xp.where(is_small, mean, 0.0)
    half = half - 0.5 * mean
    is_near = (xp.abs(half) < math.log(2)) & ~p.is_absent
    near = _exp_remainder(xp, 2.0 * xp.where(is_near, half, 0.0)) * p.exp
    far = q.exp * xp.exp(-mean) - 2.0 * ((0.5 + half) * p.root * p.other_root)
    total = xp.row_sum(xp.where(is_near, near, far)) * share
    value = xp.where(is_small, xp.log1p(xp.where(is_small, total, 0.0)), usual)

    has_p = xp.row_max(xp.where(p.is_absent, 0.0, 1.0)) > 0.0
    is_infinite = xp.row_max(xp.where(~p.is_absent & q.is_absent, 1.0, 0.0)) > 0.0
    value = xp.where(is_infinite, math.inf, xp.where(has_p, value, 0.0))
    return xp.where(xp.isnan(usual), usual, value)


def _q_less_p(xp: Math, p_logits: Array, q_logits: Array, where: Array | None) -> Array:
    """q - p, from the differences of the exponentials, which are exact to first order."""
    p, q = (_logits(xp, x, where) for x in (p_logits, q_logits))
    half = _half_log_ratio(p, q)
    is_near = (xp.abs(half) < 0.5) & ~(p.is_absent | q.is_absent)
    gaps = xp.where(is_near, p.exp * xp.expm1(2.0 * xp.where(is_near, half, 0.0)), q.exp - p.exp)
    # Either row's probabilities will do. Those of the smaller total give the smaller terms.
    p_total, q_total = xp.row_sum(p.exp), xp.row_sum(q.exp)
    uses_p = p_total < q_total
    smaller, larger = xp.where(uses_p, p_total, q_total), xp.where(uses_p, q_total, p_total)
    shares = xp.where(uses_p, p.exp, q.exp) / xp.where(smaller == 0.0, 1.0, smaller)
    return less_share_of_sum(xp, shares, gaps) / xp.where(larger == 0.0, 1.0, larger)


def _difference(name: str, value: Formula, product: Formula) -> Rowwise:
    """A private op f(q_logits) - f(p_logits). `product` applies the symmetric Jacobian of f."""
    signs = {"p_logits": -1.0, "q_logits": 1.0}

    def vjp(xp: Math, grad: Array, where: Array | None, **logits: Array) -> dict[str, Array]:
        return {name: signs[name] * product(xp, grad, x, where) for name, x in logits.items()}

    def jvp(xp: Math, tangents: Mapping[str, Array], where: Array | None, **logits: Array) -> Array:
        return added(signs[n] * product(xp, v, logits[n], where) for n, v in tangents.items())

    rule = Products(vjp, jvp)
    return Rowwise(name=name, data=(*signs,), masks=("where",), value=value, rule=rule)


_Q_LESS_P = _difference("q_less_p", _q_less_p, softmax_product)
_HALF_LOG_RATIO = _difference(
    "half_log_ratio",
    lambda xp, p_logits, q_logits, where: _half_log_ratio(
        _logits(xp, p_logits, where), _logits(xp, q_logits, where)
    ),
    lambda xp, v, x, where: xp.where(is_dropped(xp, x, where), 0.0, 0.5 * v),
)
"""Its rule takes the two peaks for constants, as the gradient does not depend on them."""


def _kl_div_partials(
    xp: Math, p_logits: Array, q_logits: Array, where: Array | None
) -> dict[str, tuple[Array, Array]]:
    both = {"p_logits": xp.spread(p_logits), "q_logits": xp.spread(q_logits)}
    p = xp.apply(SOFTMAX, x=both["p_logits"], where=where)
    half, q_less_p = (xp.apply(op, **both, where=where) for op in (_HALF_LOG_RATIO, _Q_LESS_P))
    (p_logits, p_peak), (q_logits, q_peak) = (kept_and_peak(xp, x, where) for x in both.values())
    lacks_p, lacks_q = (
        half_below_peak(xp, x, peak) == -math.inf
        for x, peak in ((p_logits, p_peak), (q_logits, q_peak))
    )
    is_infinite = any_unless_nan(xp, ~lacks_p & lacks_q, q_less_p)
    has_no_p = (p_peak == -math.inf) & ~xp.isnan(q_less_p)
    return {
        "p_logits": (
            -2.0 * weighted(xp, p, centred(xp, p, half)),
            (p_logits == -math.inf) | is_infinite,
        ),
        "q_logits": (q_less_p, (q_logits == -math.inf) | is_infinite | has_no_p),
    }


KL_DIV = rowwise(
    _kl_div,
    name="kl_div_with_logits",
    reduces=True,
    masks=("where",),
    optional=("where",),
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
    dtype: DType = None,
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
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The divergence of each row along `axis`. It is never negative.

    Examples
    --------
    >>> kl_div_with_logits(np.array([0.0, -np.inf]), np.array([[0.0, -50.0], [-np.inf, 0.0]]))
    array([1.92874985e-22,            inf])
    """
    return dispatch(
        KL_DIV, p_logits=p_logits, q_logits=q_logits, axis=axis, where=where, dtype=dtype
    )
