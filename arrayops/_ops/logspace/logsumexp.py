"""logsumexp, with and without weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, overload

from arrayops._base.typing import Array, ArrayLike, ArrayT, Axis, Data
from arrayops._definition import Bounds, Rowwise, public
from arrayops._definition.options import flag
from arrayops._formula import Formula, Math, Products, Reducer, added
from arrayops._ops.guards import masked, weighted
from arrayops._ops.logspace.softmax import (
    SOFTMAX,
    below_peak,
    centred,
    excess_over_one,
    is_dropped,
    less_share_of_sum,
)
from arrayops._runtime.dispatch import dispatch


class _WeightedSum(NamedTuple):
    """Σ b·e^x as unit · e^peak · (leaders + rest). The largest |term| is unit · e^peak."""

    peak: Array
    unit: Array
    leaders: Array
    """The sum of the largest terms, each of which is exactly ±1 after scaling."""
    rest: Array
    terms: Array
    exponents: Array
    """x - peak."""

    @property
    def total(self) -> Array:
        return self.leaders + self.rest


def _over_unit(xp: Math, x: Array, unit: Array) -> Array:
    # XLA divides by multiplying by the reciprocal, and flushes a subnormal reciprocal to 0. So a
    # huge `unit` is scaled down first.
    shrink = xp.where(unit > 0.5 / xp.smallest_normal, 0.25, 1.0)
    return x / (unit * shrink) * shrink


def _weighted_sum(xp: Math, x: Array, b: Array, where: Array | None) -> _WeightedSum:
    x, b = masked(xp, x, where, -math.inf), masked(xp, b, where, 0.0)
    # An infinite weight makes an infinite term, unless e^x is 0.
    x = xp.where(xp.isinf(b) & (x > -math.inf), math.inf, x)
    b = xp.where(xp.isinf(b), xp.where(b > 0.0, 1.0, -1.0), b)

    size, dropped = xp.abs(b), (b == 0.0) | (x == -math.inf)
    rank = xp.where(dropped, -math.inf, x + xp.log(xp.where(dropped, 1.0, size)))
    is_first = ~dropped & (rank == xp.row_max(rank))
    peak = xp.row_max(xp.where(is_first, x, -math.inf))
    is_first = is_first & (x == peak)
    unit = xp.row_max(xp.where(is_first, size, 0.0))
    unit = xp.where(unit > 0.0, unit, 1.0)
    is_leader = is_first & (size == unit)

    t = xp.where(xp.isinf(x) & is_first, 0.0, x - xp.where(peak == -math.inf, 0.0, peak))
    # e^t is multiplied in as two factors e^(t/2), since it may be out of range when b·e^t is not.
    root = xp.exp(0.5 * xp.where((b == 0.0) & xp.isinf(xp.exp(0.5 * t)), 0.0, t))
    terms = _over_unit(xp, b * root, unit) * root
    leaders = xp.row_sum(xp.where(is_leader, terms, 0.0))
    rest = xp.row_sum(xp.where(is_leader, 0.0, terms))

    # If there are infinite terms of both signs, the sum is NaN.
    has_plus = xp.row_max(xp.where(x == math.inf, b, 0.0)) > 0.0
    has_minus = xp.row_max(xp.where(x == math.inf, -b, 0.0)) > 0.0
    rest = xp.where(has_plus & has_minus, math.nan, rest)
    return _WeightedSum(peak, unit, leaders, rest, terms, t)


# Without weights, Σ e^x is stored as e^peak · (1 + excess), where peak is the largest x. Keeping
# the 1 apart lets log1p preserve a tiny excess. (peak, excess) is also the Reducer's state.


def peak_and_excess(xp: Math, x: Array) -> tuple[Array, Array]:
    peak = xp.row_max(x)
    t = below_peak(xp, x, peak)
    return peak, excess_over_one(xp, t, xp.exp(t))


def _combine(xp: Math, peak: Array, excess: Array) -> tuple[Array, Array]:
    overall, from_peaks = peak_and_excess(xp, peak)
    return overall, from_peaks + xp.row_sum(xp.exp(below_peak(xp, peak, overall)) * excess)


def _logarithm(xp: Math, peak: Array, excess: Array) -> Array:
    return peak + xp.log1p(excess)


def log_sum_exp(xp: Math, x: Array) -> Array:
    return _logarithm(xp, *peak_and_excess(xp, x))


def log_sum_reducer(init: Formula) -> Reducer:
    return Reducer(("peak", "excess"), init, _combine, _logarithm)


def _init(xp: Math, x: Array, where: Array | None, **unused: Any) -> tuple[Array, Array]:
    return peak_and_excess(xp, masked(xp, x, where, -math.inf))


def _logsumexp(xp: Math, x: Array, b: Array | None, where: Array | None, return_sign: bool) -> Any:
    if b is None:
        value = log_sum_exp(xp, masked(xp, x, where, -math.inf))
        sign = xp.where(value == -math.inf, 0.0, xp.where(xp.isnan(value), math.nan, 1.0))
        return (value, sign) if return_sign else value

    parts = _weighted_sum(xp, x, b, where)
    total = parts.total
    sign = xp.where(total > 0.0, 1.0, xp.where(total < 0.0, -1.0, total))
    is_near_one = xp.abs(total) > 0.5
    log_size = xp.where(
        is_near_one,
        xp.log1p(xp.where(is_near_one, (sign * parts.leaders - 1.0) + sign * parts.rest, 0.0)),
        xp.log(xp.where(total == 0.0, 1.0, xp.abs(total))),
    )
    value = xp.where(total == 0.0, -math.inf, parts.peak + (xp.log(parts.unit) + log_size))
    return (value, sign) if return_sign else xp.where(total < 0.0, math.nan, value)


def _over_total(xp: Math, numerator: Array, total: Array) -> Array:
    """numerator / total, except that 0 / 0 is 0."""
    return numerator / xp.where((numerator == 0.0) & (total == 0.0), 1.0, total)


def _shares(xp: Math, x: Array, b: Array, where: Array | None) -> Array:
    """b·e^x / Σ b·e^x: the derivative in x."""
    parts = _weighted_sum(xp, x, b, where)
    return _over_total(xp, parts.terms, parts.total)


def _shares_per_weight(xp: Math, x: Array, b: Array, where: Array | None) -> Array:
    """e^x / Σ b·e^x: the derivative in b."""
    parts = _weighted_sum(xp, x, b, where)
    root = xp.exp(0.5 * parts.exponents)
    return _over_total(xp, _over_unit(xp, root, parts.unit) * root, parts.total)


def _shares_vjp(xp: Math, v: Array, x: Array, b: Array, where: Array | None) -> dict[str, Array]:
    p, dropped = xp.apply(_SHARES, x=x, b=b, where=where), is_dropped(xp, x, where)
    v = xp.where(dropped, 0.0, centred(xp, p, xp.where(dropped, 0.0, v)))
    return {"x": weighted(xp, p, v), "b": weighted(xp, v, _shares_per_weight(xp, x, b, where))}


def _shares_jvp(
    xp: Math, tangents: Mapping[str, Array], x: Array, b: Array, where: Array | None
) -> Array:
    terms = []
    if "x" in tangents:  # the Jacobian in x is symmetric
        terms.append(_shares_vjp(xp, tangents["x"], x, b, where)["x"])
    if "b" in tangents:
        db = xp.where(is_dropped(xp, x, where), 0.0, tangents["b"])
        gain = weighted(xp, db, _shares_per_weight(xp, x, b, where))
        terms.append(less_share_of_sum(xp, xp.apply(_SHARES, x=x, b=b, where=where), gain))
    return added(terms)


_SHARES: Rowwise = Rowwise(
    name="shares",
    parameters=("b",),
    masks=("where",),
    value=_shares,
    rule=Products(_shares_vjp, _shares_jvp),
)


def _scaled_partials(
    xp: Math,
    factors: Mapping[str, Array],
    x: Array,
    b: Array | None,
    where: Array | None,
    return_sign: bool,
) -> dict[str, Array]:
    """Multiply each partial derivative by its factor. A masked or -inf entry gives 0."""
    if b is None:
        partials = {"x": xp.apply(SOFTMAX, x=x, where=where)}
    else:
        partials = {
            "x": xp.apply(_SHARES, x=x, b=b, where=where),
            "b": _shares_per_weight(xp, x, b, where),
        }
        if not return_sign:  # a negative sum gives NaN, so its derivatives are NaN too
            nan_if_negative = xp.where(_weighted_sum(xp, x, b, where).total < 0.0, math.nan, 1.0)
            partials = {name: partial * nan_if_negative for name, partial in partials.items()}

    dropped, products = is_dropped(xp, x, where), {}
    for name in filter(factors.__contains__, partials):
        factor, partial = xp.where(dropped, 0.0, factors[name]), partials[name]
        partial = xp.where((factor == 0.0) & xp.isinf(partial), 0.0, partial)
        products[name] = xp.where(dropped, 0.0, weighted(xp, partial, factor))
    return products


def _logsumexp_jvp(xp: Math, tangents: Mapping[str, Array], **operands: Any) -> Array:
    return xp.row_sum(added(_scaled_partials(xp, tangents, **operands).values()))


LOGSUMEXP = Rowwise(
    name="logsumexp",
    reduces=True,
    parameters=("b",),
    masks=("where",),
    optional=("b", "where"),
    options={"keepdims": flag, "return_sign": flag},
    value=_logsumexp,
    reducer=log_sum_reducer(_init),
    rule=Products(
        vjp=lambda xp, grad, **operands: _scaled_partials(xp, {"x": grad, "b": grad}, **operands),
        jvp=_logsumexp_jvp,
    ),
    bounds=Bounds(value=4, first=7, second=12, half=0.502),
)


@overload
def logsumexp(
    x: Data[ArrayT],
    /,
    axis: Axis = None,
    *,
    b: ArrayLike | None = None,
    where: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
) -> ArrayT: ...
@overload
def logsumexp(
    x: Data[ArrayT],
    /,
    axis: Axis = None,
    *,
    b: ArrayLike | None = None,
    where: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[True],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def logsumexp(
    x: Data[ArrayT],
    /,
    axis: Axis = None,
    *,
    b: ArrayLike | None = None,
    where: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
@public(LOGSUMEXP)
def logsumexp(
    x: Data[ArrayT],
    /,
    axis: Axis = None,
    *,
    b: ArrayLike | None = None,
    where: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """Compute the logarithm of a sum of exponentials, log Σ b·e^x.

    A term drops out where `b` is 0 or `where` is False. A row with no terms gives -inf.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int, tuple of int or None, default None
        The axes to reduce. None means all.
    b : array_like, optional
        The weights. They broadcast with `x` and are differentiable.
    where : array_like of bool, optional
        True keeps an entry. It broadcasts to the shape of the terms.
    keepdims : bool, default False
        Whether the reduced axes stay, with size 1.
    return_sign : bool, default False
        Whether to return the pair (log |sum|, sign of sum). If False, a negative sum gives NaN.

    Returns
    -------
    value : array
        One value for each row along `axis`.
    sign : array
        The sign of each sum. It is returned only with `return_sign`.

    Examples
    --------
    >>> logsumexp(np.array([0.0, -50.0]))
    np.float64(1.9287498479639178e-22)
    >>> logsumexp(np.array([1000.0, 1000.0]), b=[1, -2], return_sign=True)
    (np.float64(1000.0), np.float64(-1.0))
    """
    return dispatch(
        LOGSUMEXP, x=x, axis=axis, b=b, where=where, keepdims=keepdims, return_sign=return_sign
    )
