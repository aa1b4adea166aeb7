"""The formulas of a kernel and of its logarithm, for any profile, and what their ops share."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from arrayops._base.dtypes import LARGEST, working_dtype
from arrayops._base.shapes import is_one
from arrayops._base.typing import Arguments, Array
from arrayops._definition import Bounds, Pairwise, Rowwise, Specs
from arrayops._definition.options import number
from arrayops._formula import Math, Partials
from arrayops._ops.pairwise.bessel import coefficients
from arrayops._ops.pairwise.distances import PAIR_OPTIONS
from arrayops._ops.pairwise.profiles import (
    CLOSED_FORMS,
    ArrayOrder,
    FormulaProfile,
    log_profile,
    profile,
)

# At this squared distance, in length scales, every Matérn kernel is 0, whatever its amplitude.
_FAR = 1e10


def _square(xp: Math, x: Array, inverse: Array | None, limit: float) -> Array:
    offset = x if inverse is None else inverse * x
    square = xp.row_sum(offset * offset)
    return xp.where(square > limit, limit, square)


def _square_partials(xp: Math, x: Array, inverse: Array | None, limit: float) -> dict[str, Array]:
    x = xp.where(_square(xp, x, inverse, limit) == limit, 0.0, x)
    if inverse is None:
        return {"x": 2.0 * x}
    return {"x": 2.0 * (inverse * x) * inverse, "inverse": 2.0 * (inverse * x) * x}


_SQUARE = Rowwise(
    name="capped_square",
    reduces=True,
    parameters=("inverse",),
    constants=("limit",),
    value=_square,
    rule=Partials(_square_partials),
)
"""Σ (inverse·x)², up to a limit. Its own rule keeps an infinite x from making a derivative NaN."""


class _Pair(NamedTuple):
    s: Array
    """The scaled squared distance, capped."""
    difference: Array
    """x - y, or 0 where s is capped, so that no derivative multiplies an infinity by 0."""
    inverse: Array
    offset: Array
    """difference · inverse."""


def _pair(
    xp: Math,
    limit: float,
    x: Array,
    y: Array,
    length_scale: Array | None,
    inverse_length_scale: Array | None,
) -> _Pair:
    difference, inverse = x - y, inverse_length_scale
    if length_scale is not None:
        inverse = 1.0 / (length_scale * xp.where(length_scale > 0.0, 1.0, math.nan))
    elif inverse is not None:
        inverse = inverse * xp.where(inverse < 0.0, math.nan, 1.0)
        difference = xp.where((inverse == 0.0) & xp.isinf(difference), 0.0, difference)
    s = xp.apply(_SQUARE, x=difference, inverse=inverse, limit=limit)
    difference = xp.where_rarely(s == limit, 0.0, difference)
    if inverse is None:
        return _Pair(s, difference, 1.0, difference)
    return _Pair(s, difference, inverse, difference * inverse)


def _chain(pair: _Pair, in_offset: Array, tail: Array) -> dict[str, Array]:
    """The partial derivatives in the points and scales, given that in the offset."""
    in_x = in_offset * pair.inverse * tail
    return {
        "x": in_x,
        "y": -in_x,
        "length_scale": -(in_offset * pair.inverse) * pair.offset * tail,
        "inverse_length_scale": in_offset * pair.difference * tail,
    }


def _limit(xp: Math, nu: Any) -> float:
    """The squared distance from which on a kernel is flat. A user's may decay slowly."""
    return _log_limit(xp) if isinstance(nu, FormulaProfile) else _FAR


def kernel(
    xp: Math, amplitude: Array, nu: Any = math.inf, is_isotropic: bool = False, **points: Any
) -> Array:
    s, shape = _pair(xp, _limit(xp, nu), **points).s, profile(nu)
    return amplitude * shape.correlation(xp, s) * (amplitude * shape.tail(xp, s))


def kernel_partials(
    xp: Math, amplitude: Array, nu: Any = math.inf, is_isotropic: bool = False, **points: Any
) -> dict[str, Array]:
    pair, shape = _pair(xp, _limit(xp, nu), **points), profile(nu)
    s, tail, (slope, along) = (
        pair.s,
        shape.tail(xp, pair.s),
        shape.gradient(xp, pair.s, pair.offset),
    )
    partials = _chain(pair, (amplitude * slope) * (amplitude * along), tail)
    partials["amplitude"] = 2.0 * amplitude * shape.correlation(xp, s) * tail
    if is_isotropic and isinstance(nu, float) and nu > 0.5:  # the features' terms add up to this
        partials["length_scale"] = -(amplitude * slope) * (amplitude * s) * pair.inverse * tail
    if isinstance(shape, ArrayOrder):
        partials["nu"] = amplitude * shape.slope_in_nu(xp, s) * (amplitude * tail)
    return partials


def _log_limit(xp: Math) -> float:
    """A power of two for the largest squared distance that leaves a profile room to multiply it."""
    return 2.0 ** (round(math.log2(LARGEST[xp.working_dtype])) - 9)


def log_kernel(xp: Math, amplitude: Array, nu: Any, log_v: Array | None, **points: Any) -> Array:
    """log(kernel·v). As in `logmatmulexp`, a factor of 0 makes it -inf even if the other is inf."""
    s = _pair(xp, _log_limit(xp), **points).s
    log = xp.where(s == _log_limit(xp), -math.inf, log_profile(nu).log(xp, s))
    weight = 2.0 * xp.log(xp.abs(amplitude))
    if log_v is None:
        return log + weight
    weight = xp.where((amplitude == 0.0) & (log_v == math.inf), weight, weight + log_v)
    return log + xp.where_rarely(
        weight == math.inf, xp.where(log == -math.inf, 0.0, weight), weight
    )


def log_kernel_partials(
    xp: Math, amplitude: Array, nu: Any, log_v: Array | None, **points: Any
) -> dict[str, Array]:
    pair, shape = _pair(xp, _log_limit(xp), **points), log_profile(nu)
    slope, along = shape.log_gradient(xp, pair.s, pair.offset)
    partials = _chain(pair, slope * along, 1.0)
    partials["amplitude"] = 2.0 / xp.where(amplitude == 0.0, math.inf, amplitude)
    if isinstance(shape, ArrayOrder):
        partials["nu"] = shape.log_slope_in_nu(xp, pair.s)
    return partials | {"log_v": 1.0 + 0.0 * pair.s}


def _order(name: str, value: Any, dtype: str) -> float:
    nu = number(name, value)
    if not (0.01 <= nu <= 1000 or nu == math.inf):
        raise ValueError(f"{name} is {nu}; pass 0.01 to 1000, or inf")
    return nu


ANY_ORDER_BOUNDS = {
    "float64": Bounds(value=1e-12, first=2e-12, second=1e-11, half=0.6, is_relative=True),
    "float32": Bounds(value=5e-5, first=1e-4, second=5e-4, half=0.6, is_relative=True),
}
"""The error bounds for a ν with no closed form. They include the rounding of the exponent."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Radial(Pairwise):
    """An op whose formula is made of a kernel's."""

    def bounds_for(self, arguments: Arguments, working_dtype: str) -> Bounds | None:
        nu = arguments.get("nu", 2.5)
        is_closed = isinstance(nu, float) and nu in CLOSED_FORMS
        return self.bounds if is_closed else ANY_ORDER_BOUNDS[working_dtype]

    def formula_options(self, specs: Specs, options: Arguments) -> Arguments:
        given = super().formula_options(specs, options)
        if self.calls_ops:
            return given
        if "length_scale" in specs:
            shape = specs["length_scale"].shape
            given["is_isotropic"] = all(map(is_one, shape[len(shape) - options["feature_ndims"] :]))
        if "nu" in self.constants and (nu := given.get("nu", math.inf)) not in CLOSED_FORMS:
            # As coefficients, a new ν needs no new kernel.
            dtype = specs["x"].dtype
            given["nu"] = coefficients(nu, working_dtype(dtype, options.get("dtype", dtype)))
        return given


SCALES = ("length_scale", "inverse_length_scale", "amplitude")
KERNEL_BOUNDS = Bounds(value=4, first=4, second=12, half=0.505, plus_sqrt_d=True)
WITH_ORDER: dict[str, Any] = {
    "parameters": (*SCALES, "nu"),
    "options": {"nu": _order, **PAIR_OPTIONS},
    "constants": ("nu",),
}
"""The fields of an op that takes Matérn's arguments."""
