"""Cross-entropy losses. Each adds terms of one sign, so a tiny loss keeps its precision."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, TypeAlias

from arrayops._base.typing import Array, ArrayLike, ArrayT, Axis, Data, DType
from arrayops._definition import Bounds, ClassLoss, Loss, Op, Rowwise, public
from arrayops._definition.losses import is_ignored
from arrayops._definition.options import between, one_of, optional_integer
from arrayops._formula import Math, Numbers, Partials, rescaled, tail_factor, tail_shift
from arrayops._ops.activations.sigmoids import LOG_SIGMOID, SIGMOID
from arrayops._ops.guards import (
    any_unless_nan,
    masked,
    masked_partials,
    nan_or_zero,
    product,
    weighted,
)
from arrayops._ops.logspace.softmax import (
    LOG_SOFTMAX,
    SOFTMAX,
    half_below_peak,
    is_dropped,
    kept_and_peak,
    less_share_of_sum,
    log_sum_below_peak,
)
from arrayops._ops.losses.labelled import (
    labelled_loss,
    labelled_partial,
    names_a_class,
    smoothing_floor,
)
from arrayops._runtime.dispatch import dispatch

Reduction: TypeAlias = Literal["mean", "sum", "none"]
_REDUCTION = {"reduction": one_of("mean", "sum", "none")}


def _times(xp: Math, weight: Array | None, x: Array) -> Array:
    return x if weight is None else product(xp, weight, x)


# cross_entropy


class _Classes(NamedTuple):
    keep: Array | None
    """The mask `where`, set to False throughout a row whose label is ignored."""
    share: Array
    """The target as probabilities, smoothed."""
    weight: Array | None
    mass: Array
    """share · weight."""


def _classes(
    xp: Math,
    target: Array,
    where: Array | None,
    weight: Array | None,
    label_smoothing: Numbers,
    ignore_index: Numbers,
    has_labels: bool,
) -> _Classes:
    kept, floor, keep = label_smoothing[0], smoothing_floor(xp, where, label_smoothing), where
    if has_labels:
        is_used = ~is_ignored(xp, target, ignore_index)
        keep = is_used if where is None else where & is_used
        floor = xp.where(is_used & ~names_a_class(xp, target), math.nan, xp.where(keep, floor, 0.0))
        share = xp.where((xp.position() == target) & is_used, kept + floor, floor)
        counts = share != 0.0  # the other classes' weights are ignored, even if NaN
    else:
        share = kept * target + masked(xp, floor, keep, 0.0)
        # A masked class counts only if the target gives it a positive probability.
        counts = None if keep is None else keep | (share > 0.0)
        share = masked(xp, share, counts, 0.0)
    if weight is not None:
        weight = masked(xp, weight, counts, 0.0)
    return _Classes(keep, share, weight, share if weight is None else weighted(xp, share, weight))


def _as_labelled(
    xp: Math, has_labels: bool, weight: Array | None, ignore_index: Numbers, **operands: Any
) -> dict[str, Any] | None:
    """The operands for the faster formulas of `labelled.py`, if those serve this call."""
    if not has_labels or weight is not None:
        return None
    return operands | {"is_ignored": is_ignored(xp, operands["target"], ignore_index)}


def _cross_entropy(xp: Math, logits: Array, **operands: Any) -> Array:
    if labelled := _as_labelled(xp, **operands):
        return labelled_loss(xp, logits, **labelled)
    keep, _, weight, mass = _classes(xp, **operands)
    x, peak = kept_and_peak(xp, logits, keep)
    half, log_total = half_below_peak(xp, x, peak), log_sum_below_peak(xp, x, peak)
    halves = (weighted if weight is None else product)(xp, mass, half)
    return product(xp, xp.row_sum(mass), log_total) - 2.0 * xp.row_sum(halves)


def _rescaled(xp: Math, weight_scale: Array | None = None, **operands: Any) -> dict[str, Any]:
    """The operands, with the weights at the scale that a mean of labels has chosen."""
    if weight_scale is None:
        return operands
    return operands | {"weight": rescaled(xp, operands["weight"], weight_scale)}


def _cross_entropy_partials(
    xp: Math, logits: Array, mean: Array | None = None, **operands: Any
) -> dict[str, tuple[Array, Array]]:
    if labelled := _as_labelled(xp, **operands):
        return {"logits": labelled_partial(xp, logits, **labelled)}
    keep, share, weight, mass = _classes(xp, **_rescaled(xp, **operands))
    p, dropped = xp.apply(SOFTMAX, x=logits, where=keep), is_dropped(xp, logits, keep)
    # A target on a masked or -inf class makes the loss infinite, and the row's gradient 0.
    is_off = dropped | any_unless_nan(xp, dropped & (xp.abs(mass) > 0.0), p)
    partials = {"logits": -less_share_of_sum(xp, p, xp.where(dropped, 0.0, mass))}
    minus_log_p = -xp.where(dropped, 0.0, xp.apply(LOG_SOFTMAX, x=logits, where=keep))
    partials["target"] = _times(xp, weight, operands["label_smoothing"][0] * minus_log_p)
    partials["weight"] = weighted(xp, share, minus_log_p)
    if mean is not None:  # the mean's divisor also depends on each label's weight
        is_label = (xp.position() == operands["target"]) & ~xp.isinf(mean)
        partials["weight"] = partials["weight"] - xp.where(is_label, mean, 0.0)
        partials["weight"] = partials["weight"] * operands["weight_scale"]
    return {name: (partial, is_off) for name, partial in partials.items()}


_ROW_LOSS: dict[str, Any] = {
    "data": ("logits",),
    "parameters": ("target", "weight"),
    "masks": ("where",),
    "reduces": True,
    "rule": masked_partials(_cross_entropy_partials),
}
_ROW_LOSSES = Rowwise(name="row_losses", value=_cross_entropy, **_ROW_LOSS)
"""The loss of each row, as a private op so that autodiff uses its rule.

The derivative in `weight` contains the mean loss, which a second derivative differentiates again.
"""

CROSS_ENTROPY = ClassLoss(
    name="cross_entropy",
    labels=("target",),
    by_entry=("weight",),
    optional=("weight", "where"),
    options={"ignore_index": optional_integer, "label_smoothing": between(0, 1), **_REDUCTION},
    value=lambda xp, **operands: xp.apply(_ROW_LOSSES, **_rescaled(xp, **operands)),
    bounds=Bounds(value=6, first=9, second=10, half=0.502),
    **_ROW_LOSS,
)


@public(CROSS_ENTROPY)
def cross_entropy(
    logits: Data[ArrayT],
    target: ArrayLike,
    /,
    *,
    axis: Axis = -1,
    where: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    dtype: DType = None,
) -> ArrayT:
    """Compute the cross-entropy loss, -Σ weight·target·log_softmax(logits).

    A target on a class that is masked or -inf gives inf, and that row has gradient 0. A label out
    of range raises an error. On a GPU, on Dask or in a traced call, the labels are not checked, and
    that row gives NaN instead.

    Parameters
    ----------
    logits : array_like
        The unnormalised log-probabilities.
    target : array_like
        Integer labels in the shape of `logits` without `axis`, or floating-point probabilities in
        the shape of `logits`.
    axis : int, tuple of int or None, default -1
        The class axes. None means all. Labels need exactly one axis.
    where : array_like of bool, optional
        True keeps an entry. It broadcasts to the shape of `logits`.
    weight : array_like, optional
        One weight for each class, or a single number.
    ignore_index : int, optional
        A label whose rows are ignored. It needs integer labels.
    label_smoothing : float, default 0.0
        The share of the target, from 0 to 1, to spread evenly over the classes that `where` keeps.
    reduction : {"mean", "sum", "none"}, default "mean"
        How to combine the rows. With labels, the mean divides by the total weight of the labels
        that are not ignored, and is 0 if there are none.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The mean or sum, or with "none" the loss of each row.

    Examples
    --------
    >>> logits = np.array([[50.0, 0.0], [np.nan, 0.0]])
    >>> cross_entropy(logits, [0, -100], ignore_index=-100, reduction="none")
    array([1.92874985e-22, 0.00000000e+00])
    """
    return dispatch(
        CROSS_ENTROPY,
        logits=logits,
        target=target,
        axis=axis,
        where=where,
        weight=weight,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        reduction=reduction,
        dtype=dtype,
    )


# binary_cross_entropy_with_logits


def _binary(
    xp: Math, logits: Array, target: Array, weight: Array | None, pos_weight: Array | None
) -> Array:
    no, yes = 1.0 - target, _times(xp, pos_weight, target)
    t = xp.minus_abs(logits)
    if weight is None and pos_weight is None:
        bend = (xp.scaled_exp(t).log1p() * (no + yes)).value
        return bend - weighted(xp, xp.where(logits > 0.0, no, yes), t)
    no, yes = _times(xp, weight, no), _times(xp, weight, yes)
    # log(1 + e^t) may underflow, but only an infinite logit makes it 0 beside an infinite weight.
    is_infinite = xp.isinf(no + yes)
    bend = (xp.scaled_exp(t).log1p() * xp.where(is_infinite, 0.0, no + yes)).value
    bend = xp.where(is_infinite & xp.isfinite(t), no + yes, bend)
    return bend - product(xp, xp.where(logits > 0.0, no, yes), t)


def _binary_partials(
    xp: Math, logits: Array, target: Array, weight: Array | None, pos_weight: Array | None
) -> dict[str, Array]:
    no, yes = 1.0 - target, _times(xp, pos_weight, target)
    partials = {"target": nan_or_zero(xp, target) - logits}
    if weight is None and pos_weight is None:
        slope = no * xp.apply(SIGMOID, x=logits) - yes * xp.apply(SIGMOID, x=-logits)
        return partials | {"logits": slope}

    def weighted_sigmoid(share: Array, t: Array) -> Array:
        # For a large t, the sigmoid's slope is so small a subnormal that rounding may double it,
        # and a large weight would magnify that error. Replacing t with inf makes the slope 0.
        near = xp.where(t > -math.log(xp.smallest_normal / 1024), math.inf, t + tail_shift(xp, t))
        term = product(xp, share, xp.apply(SIGMOID, x=near))
        return _times(xp, weight, term) * tail_factor(xp, t)

    if_no, if_yes = -xp.apply(LOG_SIGMOID, x=-logits), -xp.apply(LOG_SIGMOID, x=logits)
    if pos_weight is not None:
        partials["target"] = product(xp, pos_weight, if_yes) - if_no + nan_or_zero(xp, target)
        partials["pos_weight"] = weighted(xp, target, if_yes)
    partials = {name: _times(xp, weight, partial) for name, partial in partials.items()}
    return partials | {
        "logits": weighted_sigmoid(no, logits) - weighted_sigmoid(yes, -logits),
        "weight": weighted(xp, no, if_no) + product(xp, yes, if_yes),
    }


BINARY_CROSS_ENTROPY: Op = Loss(
    name="binary_cross_entropy_with_logits",
    parameters=("target", "weight", "pos_weight"),
    optional=("weight", "pos_weight"),
    options=_REDUCTION,
    value=_binary,
    rule=Partials(_binary_partials),
    bounds=Bounds(value=6, first=8, second=32, half=0.502),
)


@public(BINARY_CROSS_ENTROPY)
def binary_cross_entropy_with_logits(
    logits: Data[ArrayT],
    target: ArrayLike,
    /,
    *,
    weight: ArrayLike | None = None,
    pos_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    dtype: DType = None,
) -> ArrayT:
    """Compute the binary cross-entropy loss from logits.

    Each term is -weight·(pos_weight·target·log σ(logits) + (1 - target)·log σ(-logits)), where σ is
    `sigmoid`. The other arrays broadcast to the shape of `logits`, and never enlarge it.

    Parameters
    ----------
    logits : array_like
        The log-odds. An infinite logit gives 0 if the target agrees with it, and inf if not.
    target : array_like
        The probability of the positive class.
    weight : array_like, optional
        A factor for each whole term.
    pos_weight : array_like, optional
        A factor for the positive class's part of each term.
    reduction : {"mean", "sum", "none"}, default "mean"
        How to combine the terms. The mean of no terms is 0.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The mean or sum, or with "none" the loss of each logit.

    Examples
    --------
    >>> binary_cross_entropy_with_logits([-50.0, np.inf], [0, 1], reduction="none")
    array([1.92874985e-22, 0.00000000e+00])
    """
    return dispatch(
        BINARY_CROSS_ENTROPY,
        logits=logits,
        target=target,
        weight=weight,
        pos_weight=pos_weight,
        reduction=reduction,
        dtype=dtype,
    )
