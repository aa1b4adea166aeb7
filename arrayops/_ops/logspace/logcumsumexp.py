"""The cumulative logsumexp.

Each running sum is stored divided by e^level, where the level is the running maximum rounded up to
a whole number. If the level were the maximum itself, an increasing row would rescale the sum, and
add a rounding error, at every entry.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from arrayops._base.typing import Array, ArrayT, Data, DType
from arrayops._definition import Bounds, Rowwise, public, rowwise
from arrayops._definition.options import flag
from arrayops._formula import Formula, Math, Products, added
from arrayops._ops.guards import weighted
from arrayops._ops.logspace.softmax import below_peak
from arrayops._runtime.dispatch import dispatch


class _Levels(NamedTuple):
    xp: Math
    reverse: bool
    earlier_peak: Array
    peak: Array
    level: Array
    decay: Array
    """The factor that rescales a sum from the previous entry's level to this entry's."""

    def exp(self, x: Array) -> Array:
        return self.xp.exp(below_peak(self.xp, x, self.level))

    def running_sum(self, terms: Array) -> Array:
        return self.decay * self.xp.sum_before(self.decay, terms, reverse=self.reverse) + terms

    def sum_after(self, terms: Array) -> Array:
        """The transpose of `running_sum`, without each entry's own term."""
        return self.xp.sum_before(self.decay, self.decay * terms, reverse=not self.reverse)

    def divided(self, x: Array, by: Array) -> Array:
        """x / by, or x where `by` is 0, as a running sum is until an entry is above -inf."""
        return x / self.xp.where(by == 0.0, 1.0, by)


def _levels(xp: Math, x: Array, reverse: bool) -> _Levels:
    earlier_peak = xp.max_before(xp.where(xp.isnan(x), -math.inf, x), reverse=reverse)
    peak = xp.where(x > earlier_peak, x, earlier_peak)
    earlier_level, level = xp.round(earlier_peak + 0.5), xp.round(peak + 0.5)
    decay = xp.exp(below_peak(xp, earlier_level, level))
    return _Levels(xp, reverse, earlier_peak, peak, level, decay)


def _logcumsumexp(xp: Math, x: Array, reverse: bool) -> Array:
    # `rest` sums every entry so far except the largest, so that log1p keeps the small terms.
    row = _levels(xp, x, reverse)
    rest = row.running_sum(row.exp(xp.where(x > row.earlier_peak, row.earlier_peak, x)))
    return row.peak + xp.log1p(row.divided(rest, row.exp(row.peak)))


# Each result's derivative is the softmax p of the entries up to it. So the jvp is the running mean
# of the tangent, weighted by p, and the vjp is the transpose of that linear map.


def _unless_absent(xp: Math, v: Array, x: Array) -> Array:
    return xp.where(x == -math.inf, 0.0, v)


def _mean(xp: Math, v: Array, x: Array, reverse: bool) -> Array:
    row = _levels(xp, x, reverse)
    e = row.exp(x)
    return row.divided(
        row.running_sum(weighted(xp, e, _unless_absent(xp, v, x))), row.running_sum(e)
    )


def _unit_gradient(xp: Math, row: _Levels, grad: Array, total: Array) -> Array:
    """Each entry's gradient divided by its exponential: Σ grad / total, from that entry on."""
    # A NaN result whose cotangent is 0 must not spread NaN to the entries before it.
    part = row.divided(grad, xp.where((grad == 0.0) & xp.isnan(total), 1.0, total))
    return part + row.sum_after(part)


def _gradient(xp: Math, v: Array, x: Array, reverse: bool) -> Array:
    row = _levels(xp, x, reverse)
    e = row.exp(x)
    return weighted(xp, e, _unless_absent(xp, _unit_gradient(xp, row, v, row.running_sum(e)), x))


# Second derivatives are covariances under p, accumulated by Welford's update. The direct form,
# p - p², would cancel where one probability is near 1.


def _deviation(xp: Math, row: _Levels, v: Array, x: Array) -> tuple[Array, Array]:
    """Return v minus its mean over the earlier entries, and their share of the running sum."""
    e, v = row.exp(x), _unless_absent(xp, v, x)
    earlier, moment = (xp.sum_before(row.decay, each, reverse=row.reverse) for each in (e, e * v))
    share = row.divided(row.decay * earlier, row.decay * earlier + e)
    return v - row.divided(moment, earlier), share


def _hessian_product(xp: Math, grad: Array, v: Array, x: Array, reverse: bool) -> Array:
    row = _levels(xp, x, reverse)
    e, (deviation, share) = row.exp(x), _deviation(xp, row, v, x)
    total = row.running_sum(e)
    unit_gradient = _unless_absent(xp, _unit_gradient(xp, row, grad, total), x)
    is_unused = (unit_gradient == 0.0) & xp.isnan(total)
    own, taken = (
        xp.where(is_unused, 0.0, unit_gradient * deviation * each)
        for each in (share, row.divided(e, total))
    )
    return _unless_absent(xp, e * (own - row.sum_after(taken)), x)


def _covariance(xp: Math, v: Array, w: Array, x: Array, reverse: bool) -> Array:
    row = _levels(xp, x, reverse)
    (v_deviation, share), (w_deviation, _) = _deviation(xp, row, v, x), _deviation(xp, row, w, x)
    return _mean(xp, share * v_deviation * w_deviation, x, reverse)


def _linear_op(
    name: str, value: Formula, transpose: Formula, vjp: Formula, jvp: Formula
) -> Rowwise:
    """Make a private op of v and x whose `value` is linear in v.

    `transpose` is the transpose of that linear map. `vjp` and `jvp` give the derivatives in x, from
    a cotangent or tangent and v.
    """

    def both(xp: Math, grad: Array, v: Array, **rest: Any) -> dict[str, Array]:
        return {"v": transpose(xp, grad, **rest), "x": vjp(xp, grad, v, **rest)}

    def tangent(xp: Math, tangents: Mapping[str, Array], v: Array, **rest: Any) -> Array:
        return added(
            value(xp, each, **rest) if name == "v" else jvp(xp, each, v, **rest)
            for name, each in tangents.items()
        )

    return Rowwise(name=name, data=("v", "x"), value=value, rule=Products(both, tangent))


def _hessian_along(xp: Math, v: Array, grad: Array, **rest: Any) -> Array:
    return _hessian_product(xp, grad, v, **rest)


_MEAN = _linear_op("running_mean", _mean, _gradient, _hessian_product, _covariance)
_GRADIENT = _linear_op("running_gradient", _gradient, _mean, _hessian_along, _hessian_along)

LOGCUMSUMEXP = rowwise(
    _logcumsumexp,
    scans=True,
    options={"reverse": flag},
    rule=Products(
        vjp=lambda xp, grad, **rest: {"x": xp.apply(_GRADIENT, v=grad, **rest)},
        jvp=lambda xp, tangents, **rest: xp.apply(_MEAN, v=tangents["x"], **rest),
    ),
    bounds=Bounds(value=4, first=11, second=10, half=0.502),
)


@public(LOGCUMSUMEXP)
def logcumsumexp(
    x: Data[ArrayT], /, axis: int = -1, *, reverse: bool = False, dtype: DType = None
) -> ArrayT:
    """Compute the cumulative logsumexp: log Σ e^x over each entry and those before it.

    An entry of -inf adds nothing and gets gradient 0. A NaN spreads onward only.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int, default -1
        The axis to accumulate along.
    reverse : bool, default False
        Whether to sum each entry and those after it instead.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The values, in the shape of `x`.

    Examples
    --------
    >>> logcumsumexp(np.array([-np.inf, -900.0, 0.0, -50.0]))
    array([           -inf, -9.00000000e+02,  0.00000000e+00,  1.92874985e-22])
    """
    return dispatch(LOGCUMSUMEXP, x=x, axis=axis, reverse=reverse, dtype=dtype)
