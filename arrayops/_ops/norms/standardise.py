"""Divides a row by its length, root mean square or standard deviation, for the norms.

The row is first scaled by a power of two. That is exact, and keeps its squares in range.
"""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

from arrayops._base.typing import Array
from arrayops._definition import Rowwise
from arrayops._definition.options import finite
from arrayops._formula import LargePartial, Math, Partials, Products, rescaled
from arrayops._ops.guards import power_of_two
from arrayops._ops.pairwise.distances import guarded_sqrt, over_length

Size: TypeAlias = Literal["length", "rms", "deviation"]
"""What a row is divided by: its Euclidean length, root mean square or standard deviation."""

# A pair (a, b) scales a row by 2^b if its largest magnitude is above 2^a, or below it for a < 0.
# The last match wins, and brings that magnitude to between 2^-25 and 2^44. For float64, the
# exponents are 8 times these. A row that is scaled down stays well above 1, so an entry underflows
# no sooner than its result.
_SCALES = ((44, -28), (72, -56), (100, -84), (-20, 60), (-80, 124))


def _scale(xp: Math, x: Array, eps: Array | None) -> Array:
    """The power of two that keeps the row's squares in range, or 0 if an entry is infinite."""
    peak = xp.row_max(xp.abs(x))
    if eps is not None:
        peak = xp.where(peak < xp.sqrt(eps), xp.sqrt(eps), peak)
    scale: Array = 1.0
    for edge, binades in _SCALES:
        is_beyond = peak > power_of_two(xp, edge) if edge > 0 else peak < power_of_two(xp, edge)
        scale = xp.where(is_beyond, power_of_two(xp, binades), scale)
    return xp.where(peak == math.inf, 0.0, scale)


def _mean(xp: Math, x: Array, size: Size) -> Array:
    return xp.row_sum(x) if size == "length" else xp.row_sum(x) / xp.row_size()


class ScaledRow(NamedTuple):
    scale: Array
    entries: Array
    """The scaled entries. For "deviation", their mean has been subtracted."""
    square: Array
    """The square of the scaled row's size, without eps."""
    size: Array


def scaled_row(xp: Math, x: Array, size: Size, eps: Array | None) -> ScaledRow:
    scale = _scale(xp, x, eps)
    z = rescaled(xp, x, scale)
    if size == "deviation":
        # The mean is computed from differences to the largest entry. It is then the float nearest
        # the true mean, or is off by a few ULPs of the row's range. So the remaining mean, `left`,
        # is less than the standard deviation, and subtracting its square does not cancel.
        entry = rescaled(xp, xp.row_max(x), scale)
        z = z - (entry + _mean(xp, z - entry, size))
        left = _mean(xp, z, size)
        z, square = z - left, _mean(xp, z * z, size) - left * left
        square = xp.where(square < 0.0, 0.0, square)  # underflow can make it negative
    else:
        square = _mean(xp, z * z, size)
    total = square if eps is None else square + eps * scale * scale
    return ScaledRow(scale, z, square, guarded_sqrt(xp, total))


def _standardised(xp: Math, x: Array, size: Size, eps: Array | None) -> Array:
    row = scaled_row(xp, x, size, eps)
    divisor = xp.where(row.size == 0.0, 1.0, row.size)
    # True division makes the nonzero entry of an axis-aligned unit vector exactly ±1. Centred
    # entries are already rounded, so multiplying by the reciprocal is enough for them.
    return row.entries * (1.0 / divisor) if size == "deviation" else row.entries / divisor


def _boost_root(xp: Math, scale: Array) -> Array:
    """The square root of a factor that keeps a tiny row's size from being subnormal, or 1."""
    return xp.where(scale > power_of_two(xp, 64), power_of_two(xp, 32), 1.0)


def _boosted_size(xp: Math, x: Array, size: Size, eps: Array | None) -> Array:
    """The size of the unscaled row, times the square of `_boost_root`."""
    row = scaled_row(xp, x, size, eps)
    root = _boost_root(xp, row.scale)
    boost = root * root
    boosted = row.size * (boost / row.scale)
    # A constant row's size is √eps. It is computed directly, since eps·scale² can underflow.
    return boosted if eps is None else xp.where(row.square == 0.0, xp.sqrt(eps) * boost, boosted)


def _boosted_size_partials(xp: Math, x: Array, size: Size, eps: Array | None) -> dict[str, Array]:
    root = _boost_root(xp, _scale(xp, x, eps))
    slope = xp.apply(STANDARDISED, x=x, size=size, eps=eps) * (root * root)
    return {"x": slope if size == "length" else slope / xp.row_size()}


def large_product(xp: Math, v: Array, x: Array, size: Size, eps: Array | None) -> LargePartial:
    """The Jacobian of `STANDARDISED` times v. It is symmetric, so this is both vjp and jvp."""
    u, boosted = (xp.apply(op, x=x, size=size, eps=eps) for op in (STANDARDISED, _BOOSTED_SIZE))
    along = u * _mean(xp, u * v, size)
    across = v - along if size != "deviation" else v - _mean(xp, v, size) - along
    return LargePartial(across * over_length(xp, 1.0, boosted), _boost_root(xp, _scale(xp, x, eps)))


def standardised_product(xp: Math, v: Array, x: Array, size: Size, eps: Array | None) -> Array:
    rest, root = large_product(xp, v, x, size, eps)
    return rest * (root * root)


_EPS: dict[str, Any] = {"options": {"eps": finite}}
_BOOSTED_SIZE = Rowwise(
    name="boosted_size",
    reduces=True,
    value=_boosted_size,
    rule=Partials(_boosted_size_partials),
    **_EPS,
)
STANDARDISED: Rowwise = Rowwise(
    name="standardised",
    value=_standardised,
    rule=Products(
        vjp=lambda xp, grad, **operands: {"x": standardised_product(xp, grad, **operands)},
        jvp=lambda xp, tangents, **operands: standardised_product(xp, tangents["x"], **operands),
    ),
    **_EPS,
)
