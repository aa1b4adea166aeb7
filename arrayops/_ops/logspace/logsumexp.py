"""logsumexp, with and without weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, Literal, overload

from arrayops._base.typing import Array, ArrayLike, ArrayT, Axis, Data, DType
from arrayops._definition import Bounds, Rowwise, public, rowwise
from arrayops._definition.options import flag
from arrayops._formula import Formula, Math, Products, Reducer, added
from arrayops._ops.guards import masked, weighted
from arrayops._ops.logspace.softmax import (
    SOFTMAX,
    centred,
    excess_over_one,
    is_dropped,
    less_share_of_sum,
)
from arrayops._ops.logspace.weighted_sum import weighted_sum
from arrayops._runtime.dispatch import dispatch

# Without weights, Σ e^x is stored as e^peak · (1 + excess), where peak is the largest x. Keeping
# the 1 apart lets log1p preserve a tiny excess. (peak, excess) is also the Reducer's state.


def _peak_and_excess(xp: Math, x: Array) -> tuple[Array, Array]:
    peak = xp.row_max(x)
    return peak, excess_over_one(xp, xp.exp_below(x, peak))


def _combine(xp: Math, peak: Array, excess: Array) -> tuple[Array, Array]:
    overall, from_peaks = _peak_and_excess(xp, peak)
    return overall, from_peaks + xp.row_sum(xp.exp_below(peak, overall) * excess)


def log_of_sum(xp: Math, peak: Array, excess: Array) -> Array:
    return peak + xp.log1p(excess)


def log_sum_reducer(init: Formula) -> Reducer:
    return Reducer(("peak", "excess"), init, _combine, log_of_sum)


def _init(xp: Math, x: Array, where: Array | None, **unused: Any) -> tuple[Array, Array]:
    return _peak_and_excess(xp, masked(xp, x, where, -math.inf))


def _logsumexp(xp: Math, x: Array, b: Array | None, where: Array | None, return_sign: bool) -> Any:
    if b is None:
        value = log_of_sum(xp, *_init(xp, x, where))
        sign = xp.where(value == -math.inf, 0.0, xp.where(xp.isnan(value), math.nan, 1.0))
        return (value, sign) if return_sign else value

    value, sign = weighted_sum(xp, x, b, where).log_and_sign(xp)
    return (value, sign) if return_sign else xp.where(sign < 0.0, math.nan, value)


def _over_total(xp: Math, numerator: Array, total: Array) -> Array:
    """numerator / total, except that 0 / 0 is 0."""
    return numerator / xp.where((numerator == 0.0) & (total == 0.0), 1.0, total)


def _shares(xp: Math, x: Array, b: Array, where: Array | None) -> Array:
    """b·e^x / Σ b·e^x: the derivative in x."""
    parts = weighted_sum(xp, x, b, where)
    return _over_total(xp, parts.terms, parts.total_of_terms(xp))


def _shares_per_weight(xp: Math, x: Array, b: Array, where: Array | None) -> Array:
    """e^x / Σ b·e^x: the derivative in b."""
    parts = weighted_sum(xp, x, b, where)
    return _over_total(xp, parts.terms_per_weight(xp), parts.total_of_terms(xp))


def _both_shares(xp: Math, x: Array, b: Array, where: Array | None) -> tuple[Array, Array]:
    """The derivatives in x and in b. Autodiff of their formulas would cancel at a large share."""
    return (
        xp.apply(_SHARES, x=x, b=b, where=where),
        xp.apply(_SHARES_PER_WEIGHT, x=x, b=b, where=where),
    )


def _live(xp: Math, v: Array, x: Array, where: Array | None) -> Array:
    return xp.where(is_dropped(xp, x, where), 0.0, v)


def _shares_vjp(xp: Math, v: Array, x: Array, b: Array, where: Array | None) -> dict[str, Array]:
    p, per_weight = _both_shares(xp, x, b, where)
    v = _live(xp, centred(xp, p, _live(xp, v, x, where)), x, where)
    return {"x": weighted(xp, p, v), "b": weighted(xp, v, per_weight)}


def _per_weight_vjp(
    xp: Math, v: Array, x: Array, b: Array, where: Array | None
) -> dict[str, Array]:
    p, per_weight = _both_shares(xp, x, b, where)
    gain = weighted(xp, _live(xp, v, x, where), per_weight)
    return {"x": less_share_of_sum(xp, p, gain), "b": -weighted(xp, xp.row_sum(gain), per_weight)}


def _hessian_times(name: str, xp: Math, tangents: Mapping[str, Array], **operands: Any) -> Array:
    """The tangent of the derivative in `name`. The Hessian is symmetric, so a vjp gives it."""
    vjps = {"x": _shares_vjp, "b": _per_weight_vjp}
    return added(vjps[moving](xp, v, **operands)[name] for moving, v in tangents.items())


_SHARES: Rowwise = Rowwise(
    name="shares",
    parameters=("b",),
    masks=("where",),
    value=_shares,
    rule=Products(_shares_vjp, functools.partial(_hessian_times, "x")),
)
_SHARES_PER_WEIGHT: Rowwise = Rowwise(
    name="shares_per_weight",
    parameters=("b",),
    masks=("where",),
    value=_shares_per_weight,
    rule=Products(_per_weight_vjp, functools.partial(_hessian_times, "b")),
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
        partials = dict(zip("xb", _both_shares(xp, x, b, where), strict=True))
        if not return_sign:  # a negative sum gives NaN, so its derivatives are NaN too
            nan_if_negative = xp.where(weighted_sum(xp, x, b, where).total < 0.0, math.nan, 1.0)
            partials = {name: partial * nan_if_negative for name, partial in partials.items()}

    dropped, products = is_dropped(xp, x, where), {}
    for name in filter(factors.__contains__, partials):
        factor, partial = xp.where(dropped, 0.0, factors[name]), partials[name]
        if b is not None:  # only weights can make a share infinite
            partial = xp.where((factor == 0.0) & xp.isinf(partial), 0.0, partial)
        products[name] = xp.where(dropped, 0.0, weighted(xp, partial, factor))
    return products


def _logsumexp_jvp(xp: Math, tangents: Mapping[str, Array], **operands: Any) -> Array:
    return xp.row_sum(added(_scaled_partials(xp, tangents, **operands).values()))


LOGSUMEXP = rowwise(
    _logsumexp,
    reduces=True,
    parameters=("b",),
    masks=("where",),
    optional=("b", "where"),
    options={"keepdims": flag, "return_sign": flag},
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
    dtype: DType = None,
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
    dtype: DType = None,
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
    dtype: DType = None,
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
    dtype: DType = None,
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
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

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
        LOGSUMEXP,
        x=x,
        axis=axis,
        b=b,
        where=where,
        keepdims=keepdims,
        return_sign=return_sign,
        dtype=dtype,
    )
