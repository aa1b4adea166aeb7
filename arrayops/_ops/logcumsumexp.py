"""The running logsumexp.

Its sums are kept relative to a level: the running maximum, rounded up to a whole number. Relative
to the maximum itself, a rising row would rescale the sum, and round it, at every entry.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from arrayops._dispatch import dispatch
from arrayops._formula import Math
from arrayops._op import Bounds, public
from arrayops._ops.guards import weighted
from arrayops._ops.softmax import below_peak
from arrayops._options import flag
from arrayops._rowwise import Rowwise
from arrayops._rules import Products
from arrayops._types import Array


class _Levels(NamedTuple):
    xp: Math
    reverse: bool
    earlier_peak: Array
    peak: Array
    level: Array
    decay: Array
    """Takes a sum from the level of the entry before to this one's."""

    def exp(self, x: Array) -> Array:
        return self.xp.exp(below_peak(self.xp, x, self.level))

    def running_sum(self, terms: Array) -> Array:
        return self.decay * self.xp.sum_before(self.decay, terms, self.reverse) + terms

    def divided(self, x: Array, by: Array) -> Array:
        """`by` is 0 before the first entry that is above -inf."""
        return x / self.xp.where(by == 0.0, 1.0, by)


def _levels(xp: Math, x: Array, reverse: bool) -> _Levels:
    earlier_peak = xp.max_before(xp.where(xp.isnan(x), -math.inf, x), reverse)
    peak = xp.where(x > earlier_peak, x, earlier_peak)
    earlier_level, level = xp.round(earlier_peak + 0.5), xp.round(peak + 0.5)
    decay = xp.exp(below_peak(xp, earlier_level, level))
    return _Levels(xp, reverse, earlier_peak, peak, level, decay)


def _logcumsumexp(xp: Math, x: Array, reverse: bool) -> Array:
    # The peak stays out of the sum until a larger entry takes its place.
    row = _levels(xp, x, reverse)
    rest = row.running_sum(row.exp(xp.where(x > row.earlier_peak, row.earlier_peak, x)))
    return row.peak + xp.log1p(row.divided(rest, row.exp(row.peak)))


def _logcumsumexp_vjp(xp: Math, grad: Array, x: Array, reverse: bool) -> dict[str, Array]:
    row = _levels(xp, x, reverse)
    e = row.exp(x)
    total = row.running_sum(e)
    # A result of NaN that the caller does not use sends nothing back to the entries before it.
    part = row.divided(grad, xp.where((grad == 0.0) & xp.isnan(total), 1.0, total))
    arrived = part + xp.sum_before(row.decay, row.decay * part, not reverse)
    return {"x": weighted(xp, e, xp.where(x == -math.inf, 0.0, arrived))}


def _logcumsumexp_jvp(xp: Math, tangents: Mapping[str, Array], x: Array, reverse: bool) -> Array:
    row = _levels(xp, x, reverse)
    e, v = row.exp(x), xp.where(x == -math.inf, 0.0, tangents["x"])
    return row.divided(row.running_sum(weighted(xp, e, v)), row.running_sum(e))


LOGCUMSUMEXP = Rowwise(
    name="logcumsumexp",
    scans=True,
    options={"reverse": flag},
    value=_logcumsumexp,
    rule=Products(_logcumsumexp_vjp, _logcumsumexp_jvp),
    bounds=Bounds(value=8, first=16, second=64, half=0.52),
)


@public(LOGCUMSUMEXP)
def logcumsumexp(x: Array, /, axis: int = -1, *, reverse: bool = False) -> Array:
    """log Σ e^x over each entry and those before it along `axis`, or after it if `reverse`.

    An entry of -inf adds nothing and gets gradient 0. A NaN spreads onward only.

    >>> logcumsumexp(np.array([-np.inf, -900.0, 0.0, -50.0]))
    array([           -inf, -9.00000000e+02,  0.00000000e+00,  1.92874985e-22])
    """
    return dispatch(LOGCUMSUMEXP, x=x, axis=axis, reverse=reverse)
