"""The cosine distance, 1 - cos θ, which keeps its digits for nearly parallel points.

There it is sin²θ / (1 + cos θ), and the sine comes from the part of x that is perpendicular to y.
Normalising the points first would round away a small angle.
"""

import math
from typing import NamedTuple

from arrayops._base.typing import Array
from arrayops._formula import Math, normalising_power, rescaled
from arrayops._ops.guards import power_of_two


class _Point(NamedTuple):
    scale: Array
    """A power of two, or 0 for a point with an infinite entry."""
    entries: Array
    """The scaled point. Its largest entry is near 1."""
    square: Array
    """Its squared length, or 1 if that is 0."""


def _scaled(xp: Math, x: Array) -> _Point:
    peak = xp.row_max(xp.abs(x))
    scale = xp.where(peak == math.inf, 0.0, normalising_power(xp, peak))
    entries = rescaled(xp, x, scale)
    square = xp.row_sum(entries * entries)
    return _Point(scale, entries, xp.where(square == 0.0, 1.0, square))


def _halves(xp: Math, x: Array) -> tuple[Array, Array]:
    """x as a part with half the digits, and a small rest. A product of two such parts is exact."""
    grid = 2.0 ** (11 if xp.working_dtype == "float32" else 25)
    high = xp.round(x * grid) * (1 / grid)
    return high, x - high


def _perpendicular(xp: Math, x: _Point, y: _Point) -> Array:
    """x less its projection on y. A second projection removes the rounding error of the first."""
    factor_high, factor_low = _halves(xp, xp.row_sum(x.entries * y.entries) / y.square)
    high, low = _halves(xp, y.entries)
    rest = (x.entries - factor_high * high) - (factor_high * low + factor_low * y.entries)
    return rest - (xp.row_sum(rest * y.entries) / y.square) * y.entries


def _chosen(xp: Math, condition: Array, x: _Point, y: _Point) -> _Point:
    return _Point(*(xp.where(condition, *pair) for pair in zip(x, y, strict=True)))


def _are_proportional(xp: Math, x: Array, y: Array) -> Array:
    """True if x is a positive multiple of y, and otherwise only within rounding error of that."""
    differs = x * xp.row_max(xp.abs(y)) != y * xp.row_max(xp.abs(x))
    return xp.row_sum(xp.where(differs, 1.0, 0.0)) == 0.0


def _exact_distance(xp: Math, x: Array, y: Array) -> Array:
    a, b = _scaled(xp, x), _scaled(xp, y)
    cosine = xp.row_sum(a.entries * b.entries) / xp.sqrt(a.square * b.square)
    # The mean of the two ways round makes the result exactly symmetric. XLA may round the two
    # differently, so the points are first put in an order that does not depend on the caller's.
    is_swapped = xp.row_max(a.entries - b.entries) < xp.row_max(b.entries - a.entries)
    a, b = _chosen(xp, is_swapped, b, a), _chosen(xp, is_swapped, a, b)
    first, second = _perpendicular(xp, a, b), _perpendicular(xp, b, a)
    sines = xp.row_sum(first * first) / a.square + xp.row_sum(second * second) / b.square
    # Parallel points leave only rounding noise here, and their distance must be exactly 0.
    noise = 2.0 ** (-61 if xp.working_dtype == "float32" else -147)
    sines = xp.where((sines < noise) & _are_proportional(xp, a.entries, b.entries), 0.0, sines)
    is_acute = cosine > 0.5
    near = 0.5 * sines / (1.0 + xp.where(is_acute, cosine, 0.0))
    return xp.where(is_acute, near, 1.0 - xp.where(cosine < -1.0, -1.0, cosine))


def cosine_distance(xp: Math, x: Array, y: Array) -> Array:
    x, y = xp.spread(x), xp.spread(y)
    first, second, dot = xp.row_sum(x * x), xp.row_sum(y * y), xp.row_sum(x * y)
    least, most = power_of_two(xp, -60), power_of_two(xp, 60)
    fits = (first > least) & (first < most) & (second > least) & (second < most)
    cosine = dot / xp.sqrt(xp.where(fits, first * second, 1.0))
    usual = 1.0 - xp.where(cosine < -1.0, -1.0, cosine)
    return xp.rarely(~fits | (cosine > 0.5), _exact_distance, usual, x=x, y=y)


def cosine_partials(xp: Math, x: Array, y: Array) -> dict[str, Array]:
    a, b = _scaled(xp, xp.spread(x)), _scaled(xp, xp.spread(y))
    is_zero = (xp.row_sum(xp.abs(a.entries)) * xp.row_sum(xp.abs(b.entries))) == 0.0
    inverse = xp.where(is_zero, 0.0, -1.0) / xp.sqrt(a.square * b.square)
    return {
        "x": _perpendicular(xp, b, a) * inverse * a.scale,
        "y": _perpendicular(xp, a, b) * inverse * b.scale,
    }
