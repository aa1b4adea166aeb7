"""Σ b·e^x, for logsumexp with weights.

A term whose exponent t is near 0 is split into b + b·(e^t - 1), and those weights are added
exactly. So the sum keeps its digits where they cancel, and where they add up to nearly 1.
"""

import math
from typing import NamedTuple

from arrayops._base.dtypes import EPSILON, LARGEST
from arrayops._base.typing import Array
from arrayops._formula import Math, normalising_power, subtraction_error
from arrayops._ops.guards import masked


class WeightedSum(NamedTuple):
    """Σ b·e^x as e^shift · (high + low + rest) / scale. The scale keeps every term in range."""

    shift: Array
    scale: Array
    high: Array
    """With `low`, the sum of the weights that were split off."""
    low: Array
    rest: Array
    terms: Array
    t: Array
    """x - shift, as it was rounded."""
    correction: Array
    """The factor that undoes that rounding in e^t."""

    @property
    def total(self) -> Array:
        return (self.high + self.low) + self.rest

    def total_of_terms(self, xp: Math) -> Array:
        """The total that shares divide by. Unless terms cancel, a dominant one's is exactly 1."""
        plain = xp.row_sum(self.terms)
        return xp.where(xp.abs(plain) > 0.99 * xp.row_sum(xp.abs(self.terms)), plain, self.total)

    def terms_per_weight(self, xp: Math) -> Array:
        root = xp.exp(0.5 * self.t)
        return root * self.scale * (root * self.correction)

    def log_and_sign(self, xp: Math) -> tuple[Array, Array]:
        total, scale = self.total, self.scale
        sign = xp.where(total > 0.0, 1.0, xp.where(total < 0.0, -1.0, total))
        scaled = xp.where(total == 0.0, 1.0, xp.abs(total))
        size = scaled / scale
        is_near_one = (size > 0.5) & (size < 2.0)
        excess = sign * (((self.high - sign * scale) + self.low) + self.rest) / scale
        fits = xp.isfinite(size) & (size > xp.smallest_normal)
        log = xp.where(
            is_near_one,
            xp.log1p(xp.where(is_near_one, excess, 0.0)),
            xp.log(scaled / xp.where(fits, scale, 1.0)) - xp.log(xp.where(fits, 1.0, scale)),
        )
        return xp.where(total == 0.0, -math.inf, self.shift + log), sign


def weighted_sum(xp: Math, x: Array, b: Array, where: Array | None) -> WeightedSum:
    x, b = masked(xp, x, where, -math.inf), masked(xp, b, where, 0.0)
    # An infinite weight makes an infinite term, unless e^x is 0.
    x = xp.where(xp.isinf(b) & (x > -math.inf), math.inf, x)
    b = xp.where(xp.isinf(b), xp.where(b > 0.0, 1.0, -1.0), b)
    shift, unit = _shift_and_unit(xp, x, b)
    scale = normalising_power(xp, unit)

    origin = xp.where(shift == -math.inf, 0.0, shift)
    t = xp.where((x == math.inf) & (origin == math.inf), 0.0, x - origin)
    is_rounded = (xp.abs(t) < 1e4) & (origin < math.inf)
    correction = 1.0 + xp.where(is_rounded, subtraction_error(x, origin, t), 0.0)
    # e^t is multiplied in as two factors e^(t/2), since it may be out of range when b·e^t is not.
    overflows = (b == 0.0) & (t > 2.0 * math.floor(math.log(LARGEST[xp.working_dtype])))
    root = xp.exp(0.5 * xp.where(overflows, 0.0, t))
    terms = b * root * scale * (root * correction)

    is_near = xp.abs(t) < 0.7
    weights = xp.where(is_near, b, 0.0) * scale
    high, low, left = _exact_sum(xp, weights, 2.0 * (unit * scale))
    changes = weights * xp.expm1(xp.where(is_near, t, 0.0))
    rest = xp.row_sum(xp.where(is_near, changes + left, terms))

    # If there are infinite terms of both signs, the sum is NaN.
    has_plus = xp.row_max(xp.where(x == math.inf, b, 0.0)) > 0.0
    has_minus = xp.row_max(xp.where(x == math.inf, -b, 0.0)) > 0.0
    rest = xp.where(has_plus & has_minus, math.nan, rest)
    return WeightedSum(shift, scale, high, low, rest, terms, t, correction)


def _shift_and_unit(xp: Math, x: Array, b: Array) -> tuple[Array, Array]:
    """An x near that of the largest term, and the size of that term's weight."""
    size, dropped = xp.abs(b), (b == 0.0) | (x == -math.inf)
    rank = xp.where(dropped, -math.inf, x + xp.log(xp.where(dropped, 1.0, size)))
    is_first = ~dropped & (rank == xp.row_max(rank))
    leader = xp.row_max(xp.where(is_first, x, -math.inf))
    unit = xp.row_max(xp.where(is_first & (x == leader), size, 0.0))

    # The logarithm of a weighted mean may be far nearer to 0 than the leader is, and would cancel
    # against it. So a negative leader gives way to the largest x, or to 0, if that is in reach.
    peak = xp.row_max(xp.where(dropped, -math.inf, x))
    nearer = xp.where(peak > 0.0, 0.0, peak)
    is_mean = xp.row_max(xp.where(dropped, 0.0, -b)) <= 0.0
    return xp.where(is_mean & (leader < nearer) & (leader > nearer - 16.0), nearer, leader), unit


def _exact_sum(xp: Math, terms: Array, largest: Array) -> tuple[Array, Array, Array]:
    """Two sums with no rounding error, and the tiny part of each term that they leave out.

    Adding and subtracting a number above any partial sum rounds the terms to a grid on which sums
    are exact (Rump, Ogita and Oishi, 2008).
    """
    room = 2.0 * (xp.row_size() + 1.0)
    above = room * largest
    coarse = (terms + above) - above
    above, terms = above * (2.0 * room * EPSILON[xp.working_dtype]), terms - coarse
    fine = (terms + above) - above
    return xp.row_sum(coarse), xp.row_sum(fine), terms - fine
