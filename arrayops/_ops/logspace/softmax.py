"""softmax and log_softmax.

When one entry dominates a row, its probability p rounds to 1, and 1 - p loses all its digits. So
the formulas here get 1 - p by adding up the other entries.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Axis, Data, DType
from arrayops._definition import Bounds, Rowwise, public, rowwise
from arrayops._formula import Math, Products, added
from arrayops._ops.guards import masked, weighted
from arrayops._runtime.dispatch import dispatch


def below_peak(xp: Math, x: Array, peak: Array) -> Array:
    """x - peak, without NaN from infinities: +inf gives 0, and a row of -inf stays -inf."""
    t = x - xp.where(peak == -math.inf, 0.0, peak)
    return xp.nonpositive(xp.rarely(peak == math.inf, _zero_at_infinity, t, x=x, t=t))


def _zero_at_infinity(xp: Math, x: Array, t: Array) -> Array:
    return xp.where(x == math.inf, 0.0, t)


def kept_and_peak(xp: Math, x: Array, where: Array | None) -> tuple[Array, Array]:
    """x with -inf in its masked slots, and the maximum of each row."""
    x = masked(xp, x, where, -math.inf)
    return x, xp.row_max(x)


def excess_over_one(xp: Math, e: Array) -> Array:
    """Σ e - 1 without cancellation, for e from `xp.exp_below`. A row of zeros gives 0."""
    peaks, rest = _split_sum(xp, e, e == 1.0)
    return xp.where(peaks == 0.0, 0.0, peaks - 1.0) + rest


def log_sum_below_peak(xp: Math, x: Array, peak: Array) -> Array:
    return xp.log1p(excess_over_one(xp, xp.exp_below(x, peak)))


def half_below_peak(xp: Math, x: Array, peak: Array) -> Array:
    """Half of `below_peak`. It cannot overflow, so it is -inf only where a probability is 0."""
    return below_peak(xp, 0.5 * x, 0.5 * peak)


def is_dropped(xp: Math, x: Array, where: Array | None) -> Array:
    return masked(xp, x, where, -math.inf) == -math.inf


def kept_count(xp: Math, where: Array | None) -> Array:
    return xp.row_size() if where is None else xp.row_sum(xp.spread(xp.where(where, 1.0, 0.0)))


def centred(xp: Math, p: Array, v: Array) -> Array:
    """v minus its mean under p. A second pass removes the rounding error of the first mean."""
    v = v - xp.row_sum(weighted(xp, p, v))
    return v - xp.row_sum(weighted(xp, p, v))


def _split_sum(xp: Math, v: Array, is_peak: Array) -> tuple[Array, Array]:
    """The sum of v at the peaks, and its sum elsewhere."""
    return xp.row_sum(xp.where(is_peak, v, 0.0)), xp.row_sum(xp.where(is_peak, 0.0, v))


def _sum_of_others(xp: Math, v: Array, is_peak: Array) -> Array:
    """Σ v - v for each entry. It does not cancel at an entry that is the row's only peak."""
    at_peaks, elsewhere = _split_sum(xp, v, is_peak)
    return xp.where(is_peak, elsewhere + (at_peaks - v), (elsewhere + at_peaks) - v)


def _less_share(xp: Math, p: Array, v: Array) -> Array:
    # Only a share above 1/2 can cancel. There, the result is v·(1 - p) - p·(the other entries' v).
    is_peak = p > 0.5
    at_peak = v * _sum_of_others(xp, p, is_peak) - p * _sum_of_others(xp, v, is_peak)
    total = added(_split_sum(xp, v, is_peak))
    return xp.where_rarely(is_peak, at_peak, v - weighted(xp, p, total))


def _less_share_jvp(xp: Math, tangents: Mapping[str, Array], p: Array, v: Array) -> Array:
    return added(
        -tangent * xp.row_sum(v) if name == "p" else less_share_of_sum(xp, p, tangent)
        for name, tangent in tangents.items()
    )


_LESS_SHARE = Rowwise(
    name="less_share",
    data=("p", "v"),
    value=_less_share,
    rule=Products(
        vjp=lambda xp, grad, p, v: {"p": -grad * xp.row_sum(v), "v": centred(xp, p, grad)},
        jvp=_less_share_jvp,
    ),
)


def less_share_of_sum(xp: Math, p: Array, v: Array) -> Array:
    """v - p·Σ v, for p that sums to 1.

    It has its own derivative rule, because autodiff of its formula would cancel where p is near 1.
    """
    return xp.apply(_LESS_SHARE, p=p, v=v)


# softmax


def _softmax(xp: Math, x: Array, where: Array | None) -> Array:
    e = xp.exp_below(*kept_and_peak(xp, x, where))
    total = xp.row_sum(e)
    return masked(xp, e * (1.0 / xp.where(total == 0.0, 1.0, total)), where, 0.0)


def softmax_product(xp: Math, v: Array, x: Array, where: Array | None) -> Array:
    """softmax's Jacobian times v. The Jacobian is symmetric, so this is both vjp and jvp."""
    p, dropped = xp.apply(SOFTMAX, x=x, where=where), is_dropped(xp, x, where)
    # This is p·`centred`, with its guards moved where ordinary rows skip them. Where p is 0, v adds
    # nothing unless it is infinite, or so large that v minus the mean may be.
    harmless = xp.where(dropped | ((p == 0.0) & ~xp.isnan(v)), 0.0, v)
    v = xp.where_rarely(~(xp.abs(v) < 2.0**100), harmless, v)
    v = v - xp.row_sum(p * v)
    error = xp.row_sum(p * v)
    gap = v - error
    guarded = xp.where(dropped, 0.0, weighted(xp, p, gap))
    return xp.where_rarely(~xp.isfinite(error), guarded, p * gap + 0.0)  # adding 0 turns -0 into 0


SOFTMAX: Rowwise = rowwise(
    _softmax,
    masks=("where",),
    optional=("where",),
    rule=Products(
        vjp=lambda xp, grad, x, where: {"x": softmax_product(xp, grad, x, where)},
        jvp=lambda xp, tangents, x, where: softmax_product(xp, tangents["x"], x, where),
    ),
    bounds=Bounds(value=7, first=7, second=10, half=0.502),
)


@public(SOFTMAX)
def softmax(
    x: Data[ArrayT],
    /,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    dtype: DType = None,
    out: AnyArray | None = None,
) -> ArrayT:
    """Compute softmax, e^x / Σ e^x.

    Entries that are -inf, or False in `where`, get probability 0 and gradient 0, even if they fill
    the row. Entries of +inf share the probability 1 equally.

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
        The probabilities, in the shape of `x`.

    Examples
    --------
    >>> softmax(np.array([[1.0, 1.0, np.nan], [0.0, np.inf, 0.0]]), where=[True, True, False])
    array([[0.5, 0.5, 0. ],
           [0. , 1. , 0. ]])
    """
    return dispatch(SOFTMAX, x=x, axis=axis, where=where, dtype=dtype, out=out)


# log_softmax


def _log_softmax(xp: Math, x: Array, where: Array | None) -> Array:
    x, peak = kept_and_peak(xp, x, where)
    return masked(xp, below_peak(xp, x, peak) - log_sum_below_peak(xp, x, peak), where, -math.inf)


def _log_softmax_vjp(xp: Math, grad: Array, x: Array, where: Array | None) -> dict[str, Array]:
    p, dropped = xp.apply(SOFTMAX, x=x, where=where), is_dropped(xp, x, where)
    return {"x": xp.where(dropped, 0.0, less_share_of_sum(xp, p, xp.where(dropped, 0.0, grad)))}


def _log_softmax_jvp(
    xp: Math, tangents: Mapping[str, Array], x: Array, where: Array | None
) -> Array:
    p, dropped = xp.apply(SOFTMAX, x=x, where=where), is_dropped(xp, x, where)
    return xp.where(dropped, 0.0, centred(xp, p, xp.where(dropped, 0.0, tangents["x"])))


LOG_SOFTMAX = rowwise(
    _log_softmax,
    masks=("where",),
    optional=("where",),
    rule=Products(_log_softmax_vjp, _log_softmax_jvp),
    bounds=Bounds(value=4, first=7, second=10, half=0.502),
)


@public(LOG_SOFTMAX)
def log_softmax(
    x: Data[ArrayT],
    /,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    dtype: DType = None,
    out: AnyArray | None = None,
) -> ArrayT:
    """Compute the logarithm of softmax, x - log Σ e^x.

    Entries that are -inf, or False in `where`, give -inf, and no gradient passes to or from them.
    The log-probability of a confident prediction is not rounded to 0.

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
        The log-probabilities, in the shape of `x`.

    Examples
    --------
    >>> log_softmax(np.array([0.0, -50.0]))
    array([-1.92874985e-22, -5.00000000e+01])
    """
    return dispatch(LOG_SOFTMAX, x=x, axis=axis, where=where, dtype=dtype, out=out)


# The backward ops take the rounded result y of the forward op. They are accurate for y as given,
# and do not assume that its probabilities sum to 1.


def _less_mean(xp: Math, v: Array, y: Array) -> Array:
    """v - Σ y·v."""
    return weighted(xp, 1.0 - y, v) - _sum_of_others(xp, weighted(xp, y, v), y > 0.5)


def _unless_zero(xp: Math, y: Array, v: Array) -> Array:
    # A probability of 0 may come from a masked entry, so a NaN or infinite v is ignored there.
    return xp.where((y == 0.0) & ~xp.isfinite(v), 0.0, v)


def _softmax_backward(xp: Math, grad: Array, y: Array) -> Array:
    return xp.where(y == 0.0, 0.0, y * _less_mean(xp, _unless_zero(xp, y, grad), y))


def _softmax_backward_vjp(xp: Math, v: Array, /, grad: Array, y: Array) -> dict[str, Array]:
    grad, v = _unless_zero(xp, y, grad), _unless_zero(xp, y, v)
    return {
        "grad": y * _less_mean(xp, v, y),
        "y": v * _less_mean(xp, grad, y) - grad * xp.row_sum(y * v),
    }


def _softmax_backward_jvp(xp: Math, tangents: Mapping[str, Array], grad: Array, y: Array) -> Array:
    grad, terms = _unless_zero(xp, y, grad), []
    if "grad" in tangents:
        terms.append(y * _less_mean(xp, _unless_zero(xp, y, tangents["grad"]), y))
    if "y" in tangents:
        dy = tangents["y"]
        terms.append(dy * _less_mean(xp, grad, y) - y * xp.row_sum(dy * grad))
    return added(terms)


SOFTMAX_BACKWARD = rowwise(
    _softmax_backward,
    rule=Products(_softmax_backward_vjp, _softmax_backward_jvp),
    bounds=Bounds(value=5, first=7, second=10, half=0.502),
)


@public(SOFTMAX_BACKWARD)
def softmax_backward(grad: Data[ArrayT], y: ArrayLike, /, axis: Axis = -1) -> ArrayT:
    """Compute the backward pass of `softmax` from its result: y·(grad - Σ y·grad).

    A 16-bit y has lost digits that `vjp`, which starts from the input, still has. An entry where y
    is 0 counts as masked, so a NaN in `grad` has no effect there.

    Parameters
    ----------
    grad : array_like
        The gradient with respect to `y`. It broadcasts to the shape of `y`.
    y : array_like
        The result of `softmax`.
    axis : int, tuple of int or None, default -1
        The `axis` that was passed to `softmax`.

    Returns
    -------
    array
        The gradient with respect to the logits, in the shape of `y`.

    Examples
    --------
    >>> softmax_backward(np.array([1.0, 0.0]), np.array([0.5, 0.5]))
    array([ 0.25, -0.25])
    """
    return dispatch(SOFTMAX_BACKWARD, grad=grad, y=y, axis=axis)


def _unless_dropped(xp: Math, y: Array, v: Array) -> Array:
    return xp.where(y == -math.inf, 0.0, v)


def _one_minus_exp(xp: Math, y: Array) -> Array:
    # torch differentiates expm1 as its result plus 1, which cancels far below 0.
    return xp.where(y < -1.0, 1.0 - xp.exp(y), -xp.expm1(y))


def _log_softmax_backward(xp: Math, grad: Array, y: Array) -> Array:
    grad = _unless_dropped(xp, y, grad)
    others = _sum_of_others(xp, grad, y > -math.log(2))
    return _unless_dropped(xp, y, _one_minus_exp(xp, y) * grad - weighted(xp, xp.exp(y), others))


def _log_softmax_backward_vjp(xp: Math, v: Array, /, grad: Array, y: Array) -> dict[str, Array]:
    p, v = xp.exp(y), _unless_dropped(xp, y, v)
    others = _sum_of_others(xp, p * v, y > -math.log(2))
    return {
        "grad": _unless_dropped(xp, y, _one_minus_exp(xp, y) * v - others),
        "y": _unless_dropped(xp, y, -p * v * xp.row_sum(_unless_dropped(xp, y, grad))),
    }


def _log_softmax_backward_jvp(
    xp: Math, tangents: Mapping[str, Array], grad: Array, y: Array
) -> Array:
    terms = []
    if "grad" in tangents:  # the op is linear in grad
        terms.append(_log_softmax_backward(xp, tangents["grad"], y))
    if "y" in tangents:  # the Jacobian in y is diagonal
        terms.append(_log_softmax_backward_vjp(xp, tangents["y"], grad, y)["y"])
    return added(terms)


LOG_SOFTMAX_BACKWARD = rowwise(
    _log_softmax_backward,
    rule=Products(_log_softmax_backward_vjp, _log_softmax_backward_jvp),
    bounds=Bounds(value=5, first=7, second=10, half=0.502),
)


@public(LOG_SOFTMAX_BACKWARD)
def log_softmax_backward(grad: Data[ArrayT], y: ArrayLike, /, axis: Axis = -1) -> ArrayT:
    """Compute the backward pass of `log_softmax` from its result: grad - e^y·Σ grad.

    No gradient passes to or from an entry where y is -inf.

    Parameters
    ----------
    grad : array_like
        The gradient with respect to `y`. It broadcasts to the shape of `y`.
    y : array_like
        The result of `log_softmax`.
    axis : int, tuple of int or None, default -1
        The `axis` that was passed to `log_softmax`.

    Returns
    -------
    array
        The gradient with respect to the logits, in the shape of `y`.

    Examples
    --------
    >>> log_softmax_backward(np.array([1.0, 0.0]), np.array([-1e-20, -46.0]))
    array([ 1.00000000e-20, -1.05306174e-20])
    """
    return dispatch(LOG_SOFTMAX_BACKWARD, grad=grad, y=y, axis=axis)
