"""Helpers that formulas use to handle zeros, infinities, NaN and masks."""

import math
from collections.abc import Mapping
from typing import Any

from arrayops._base.typing import Array
from arrayops._formula import Formula, Math, Products, added


def weighted(xp: Math, weight: Array, x: Array) -> Array:
    """weight · x, except that a weight of 0 times an infinite x is 0. A NaN still gives NaN."""
    return weight * xp.where((weight == 0.0) & xp.isinf(x), 0.0, x)


def product(xp: Math, a: Array, b: Array) -> Array:
    """a · b, except that 0 times an infinity is 0, whichever of the two is the 0."""
    return weighted(xp, xp.where(xp.isinf(a) & (b == 0.0), 0.0, a), b)


def nan_or_zero(xp: Math, x: Array) -> Array:
    """NaN where x is NaN and 0 elsewhere. The same holds for its derivative.

    Adding it to a piecewise constant makes a NaN in x reach the result and its derivative.
    """
    nan = xp.where(xp.isnan(x), x, 0.0)
    return nan * nan


def any_unless_nan(xp: Math, is_so: Array, witness: Array) -> Array:
    """Whether `is_so` holds anywhere in the row, and the bounded array `witness` has no NaN."""
    return xp.row_sum(xp.where(is_so, 1.0, 0.0) + 0.0 * witness) > 0.0


def masked(xp: Math, x: Array, keep: Array | None, fill: float) -> Array:
    return x if keep is None else xp.where(keep, x, fill)


def masked_partials(partials: Formula) -> Products:
    """The derivative rule of an op that gives one value for each row and ignores some entries.

    `partials` returns, for each operand, the partial derivative and a mask of the ignored entries.
    Those entries contribute exactly 0, even if the partial, cotangent or tangent is NaN.
    """

    def times(xp: Math, v: Array, partial: Array, is_off: Array) -> Array:
        return weighted(xp, xp.where(is_off, 0.0, partial), xp.where(is_off, 0.0, v))

    def vjp(xp: Math, grad: Array, **operands: Any) -> dict[str, Array]:
        return {name: times(xp, grad, *each) for name, each in partials(xp, **operands).items()}

    def jvp(xp: Math, tangents: Mapping[str, Array], **operands: Any) -> Array:
        found = partials(xp, **operands)
        return xp.row_sum(added(times(xp, v, *found[name]) for name, v in tangents.items()))

    return Products(vjp, jvp)


def nan_unless(xp: Math, is_inside: Array) -> Array:
    """A factor of 1 or NaN, which makes a derivative NaN outside the op's domain."""
    return xp.where(is_inside, 1.0, math.nan)


def is_below_normal(xp: Math, x: Array) -> Array:
    """Whether x is 0 or subnormal."""
    return xp.abs(x) < xp.smallest_normal


def power_of_two(xp: Math, exponent: int) -> float:
    """2^exponent in float32. In float64, whose range is 8 times as wide, it is 2^(8·exponent)."""
    return 2.0 ** (exponent * (8 if xp.working_dtype == "float64" else 1))


def at_most(xp: Math, x: Array, limit: float) -> Array:
    """The smaller of the two. A NaN stays a NaN."""
    return xp.where(x > limit, limit, x)
