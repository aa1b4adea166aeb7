"""Cross-entropy for integer labels and no class weights, which is how most models call it.

The target is then one number, the `floor` that smoothing gives every class, except at the label.
So most of the general formula's work on each entry is done once for the row.
"""

import math
from typing import Any, NamedTuple

from arrayops._base.typing import Array
from arrayops._definition import Rowwise
from arrayops._formula import Math, Numbers, Products
from arrayops._ops.guards import masked, nan_unless, weighted
from arrayops._ops.logspace.softmax import (
    excess_over_one,
    half_below_peak,
    is_dropped,
    kept_and_peak,
    kept_count,
    softmax_product,
)


def names_a_class(xp: Math, target: Array) -> Array:
    return xp.row_max(xp.spread(xp.where(xp.position() == target, 1.0, 0.0))) > 0.0


def smoothing_floor(xp: Math, where: Array | None, label_smoothing: Numbers) -> Array:
    count = kept_count(xp, where)
    return label_smoothing[1] / xp.where(count == 0.0, 1.0, count)


class _Row(NamedTuple):
    x: Array
    """The logits, with -inf where they are masked."""
    peak: Array
    chosen: Array
    """The label's logit."""
    floor: Array


def _row(xp: Math, x: Array, target: Array, where: Array | None, label_smoothing: Numbers) -> _Row:
    x, peak = kept_and_peak(xp, x, where)
    chosen = xp.row_max(xp.where(xp.position() == target, x, -math.inf))
    return _Row(x, peak, chosen, smoothing_floor(xp, where, label_smoothing))


def _half_gap(xp: Math, row: _Row, where: Array | None, label_smoothing: Numbers) -> Array:
    """Σ target·(x - peak) / 2."""
    x, peak, chosen, floor = row
    kept = xp.abs(label_smoothing[0])  # `weighted` needs an array, and this is a Python number
    at_label = weighted(xp, kept, half_below_peak(xp, chosen, peak))
    operands = {"x": x, "peak": peak, "floor": floor, "at_label": at_label}
    operands |= {} if where is None else {"where": where}
    return xp.rarely(floor != 0.0, _smoothed_half_gap, at_label, **operands)


def _smoothed_half_gap(
    xp: Math, x: Array, peak: Array, floor: Array, at_label: Array, where: Array | None = None
) -> Array:
    return at_label + xp.row_sum(floor * masked(xp, half_below_peak(xp, x, peak), where, 0.0))


def _unless_ignored(xp: Math, logits: Array, is_ignored: Array) -> Array:
    """An ignored row counts as masked, so that a NaN in it reaches nothing."""
    return xp.where_rarely(is_ignored, -math.inf, logits)


def labelled_loss(xp: Math, logits: Array, is_ignored: Array, target: Array, **given: Any) -> Array:
    row = _row(xp, _unless_ignored(xp, logits, is_ignored), target, **given)
    log_total = xp.log1p(excess_over_one(xp, xp.exp_below(row.x, row.peak)))
    loss = xp.where(
        names_a_class(xp, target), log_total - 2.0 * _half_gap(xp, row, **given), math.nan
    )
    return xp.where(is_ignored, 0.0, loss)


def _slopes(
    xp: Math, x: Array, target: Array, where: Array | None, label_smoothing: Numbers
) -> Array:
    """softmax(x) - target. At the label, 1 - softmax(x) comes from the sum of the other entries."""
    x, peak, chosen, floor = _row(xp, x, target, where, label_smoothing)
    e, e_label = xp.exp_below(x, peak), xp.exp_below(chosen, peak)
    excess = excess_over_one(xp, e)
    inverse = nan_unless(xp, names_a_class(xp, target)) / (1.0 + excess)
    own, others = label_smoothing[0] + floor, floor * (kept_count(xp, where) - 1.0)
    at_label = (e_label * others - own * ((1.0 - e_label) + excess)) * inverse
    return xp.where(xp.position() == target, at_label, e * inverse - floor)


def _curvature_times(
    xp: Math, v: Array, x: Array, target: Array, where: Array | None, **unused: Any
) -> Array:
    return softmax_product(xp, v * nan_unless(xp, names_a_class(xp, target)), x, where)


_SLOPES = Rowwise(
    name="label_slopes",
    parameters=("target",),
    masks=("where",),
    value=_slopes,
    rule=Products(
        vjp=lambda xp, grad, **operands: {"x": _curvature_times(xp, grad, **operands)},
        jvp=lambda xp, tangents, **operands: _curvature_times(xp, tangents["x"], **operands),
    ),
)


def labelled_partial(
    xp: Math, logits: Array, is_ignored: Array, target: Array, **given: Any
) -> tuple[Array, Array]:
    """The loss's derivative in the logits, and the entries that get none."""
    x = _unless_ignored(xp, logits, is_ignored)
    slopes = xp.apply(_SLOPES, x=x, target=target, **given)
    # A target on a masked or -inf class makes the loss infinite, and the row's gradient 0.
    row, where = _row(xp, x, target, **given), given["where"]
    has_impossible = xp.row_max(masked(xp, -x, where, 0.0)) == math.inf
    is_missing = (row.chosen == -math.inf) & (xp.abs(given["label_smoothing"][0]) > 0.0)
    is_infinite = is_missing | (has_impossible & (row.floor > 0.0))
    return slopes, is_dropped(xp, x, where) | (is_infinite & ~xp.isnan(slopes))
