"""A row divided by its size, which is the step that all the norms share.

The row is first scaled by a power of two. That is exact, and keeps its squares in range.
"""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

from arrayops._base.typing import Array
from arrayops._definition import Rowwise
from arrayops._definition.options import finite
from arrayops._formula import LargePartial, Math, Partials, Products
from arrayops._ops.pairwise.distances import guarded_sqrt, over_length

Size: TypeAlias = Literal["length", "rms", "deviation"]
"""The root of the sum of squares, of their mean, or of their mean about the row's."""

# In binades of float32: a peak beyond the first, and the scale that takes it to 2^-25 .. 2^44.
# A row that is scaled down stays well above 1, so an entry underflows no sooner than its result.
_SCALES = ((44, -28), (72, -56), (100, -84), (-20, 60), (-80, 124))


def _power(xp: Math, binades: int) -> float:
    return 2.0 ** (binades * (8 if xp.working_dtype == "float64" else 1))


def _scale(xp: Math, x: Array, eps: Array | None) -> Array:
    """It is 0 for a row with an infinite entry."""
    peak = xp.row_max(xp.abs(x))
    if eps is not None:
        peak = xp.where(peak < xp.sqrt(eps), xp.sqrt(eps), peak)
    scale: Array = 1.0
    for edge, binades in _SCALES:
        is_beyond = peak > _power(xp, edge) if edge > 0 else peak < _power(xp, edge)
        scale = xp.where(is_beyond, _power(xp, binades), scale)
    return xp.where(peak == math.inf, 0.0, scale)


def _mean(xp: Math, x: Array, size: Size) -> Array:
    return xp.row_sum(x) if size == "length" else xp.row_sum(x) / xp.row_size()


class ScaledRow(NamedTuple):
    scale: Array
    entries: Array
    """Less their mean, for a deviation."""
    square: Array
    """Of their size, without eps."""
    size: Array


def _times(xp: Math, x: Array, scale: Array) -> Array:
    return xp.where(xp.isinf(x), xp.where(x > 0.0, 1.0, -1.0), x * scale)


def scaled_row(xp: Math, x: Array, size: Size, eps: Array | None) -> ScaledRow:
    scale = _scale(xp, x, eps)
    z = _times(xp, x, scale)
    if size == "deviation":
        # Found from an entry, the centre is the mean's nearest float, or off by ULPs of the range.
        # What is left of the mean is then less than the deviation, and its square does not cancel.
        entry = _times(xp, xp.row_max(x), scale)
        z = z - (entry + _mean(xp, z - entry, size))
        left = _mean(xp, z, size)
        z, square = z - left, _mean(xp, z * z, size) - left * left
        square = xp.where(square < 0.0, 0.0, square)  # as it may be once the squares underflow
    else:
        square = _mean(xp, z * z, size)
    total = square if eps is None else square + eps * scale * scale
    return ScaledRow(scale, z, square, guarded_sqrt(xp, total))


def _standardised(xp: Math, x: Array, size: Size, eps: Array | None) -> Array:
    row = scaled_row(xp, x, size, eps)
    divisor = xp.where(row.size == 0.0, 1.0, row.size)
    # A unit vector along an axis must be exactly 1; centred entries have been rounded already.
    return row.entries * (1.0 / divisor) if size == "deviation" else row.entries / divisor


def _lift_root(xp: Math, scale: Array) -> Array:
    """The root of a factor that keeps a minute row's size clear of the subnormal numbers."""
    return xp.where(scale > _power(xp, 64), _power(xp, 32), 1.0)


def _lifted_size(xp: Math, x: Array, size: Size, eps: Array | None) -> Array:
    row = scaled_row(xp, x, size, eps)
    root = _lift_root(xp, row.scale)
    lift = root * root
    lifted = row.size * (lift / row.scale)
    # Scaled with a huge constant row, eps has underflowed.
    return lifted if eps is None else xp.where(row.square == 0.0, xp.sqrt(eps) * lift, lifted)


def _lifted_size_partials(xp: Math, x: Array, size: Size, eps: Array | None) -> dict[str, Array]:
    root = _lift_root(xp, _scale(xp, x, eps))
    slope = xp.apply(STANDARDISED, x=x, size=size, eps=eps) * (root * root)
    return {"x": slope if size == "length" else slope / xp.row_size()}


def large_product(xp: Math, v: Array, x: Array, size: Size, eps: Array | None) -> LargePartial:
    """The Jacobian of `STANDARDISED` times v. It is symmetric, so this serves both modes."""
    u, lifted = (xp.apply(step, x=x, size=size, eps=eps) for step in (STANDARDISED, _LIFTED_SIZE))
    along = u * _mean(xp, u * v, size)
    across = v - along if size != "deviation" else v - _mean(xp, v, size) - along
    return LargePartial(across * over_length(xp, 1.0, lifted), _lift_root(xp, _scale(xp, x, eps)))


def standardised_product(xp: Math, v: Array, x: Array, size: Size, eps: Array | None) -> Array:
    rest, root = large_product(xp, v, x, size, eps)
    return rest * (root * root)


_STEP: dict[str, Any] = {"options": {"eps": finite}}
_LIFTED_SIZE = Rowwise(
    name="lifted_size",
    reduces=True,
    value=_lifted_size,
    rule=Partials(_lifted_size_partials),
    **_STEP,
)
STANDARDISED: Rowwise = Rowwise(
    name="standardised",
    value=_standardised,
    rule=Products(
        vjp=lambda xp, grad, **operands: {"x": standardised_product(xp, grad, **operands)},
        jvp=lambda xp, tangents, **operands: standardised_product(xp, tangents["x"], **operands),
    ),
    **_STEP,
)
