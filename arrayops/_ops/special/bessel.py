"""The logarithm of the modified Bessel function I_ν. bessel_coefficients.py has its two forms."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from arrayops._base.dtypes import LARGEST, working_dtype
from arrayops._base.typing import AnyArray, Arguments, Array, ArrayT, Data, DType
from arrayops._definition import Bounds, Op, Specs, elementwise, public
from arrayops._definition.options import between, flag
from arrayops._formula import Math, Numbers, Partials, polynomial
from arrayops._ops.guards import at_most, nan_unless, power_of_two
from arrayops._ops.special.bessel_coefficients import EDGE, Coefficients, coefficients, unpacked
from arrayops._runtime.dispatch import dispatch


class _Parts(NamedTuple):
    known: Coefficients
    nu: Array
    is_near: Array
    near: Array
    """x where the series serves, and else 0."""
    far: Array
    """x where Debye's form serves, and else a harmless number."""
    r: Array
    u: Array
    """The variable of the fitted polynomials."""


def _as_coefficients(nu: float | Numbers, dtype: str) -> Numbers:
    """ν is still a number where a user's formula calls this op."""
    return nu if isinstance(nu, Numbers) else coefficients(nu, dtype)


def _parts(xp: Math, x: Array, nu: float | Numbers) -> _Parts:
    dtype = xp.working_dtype
    known = unpacked(_as_coefficients(nu, dtype), dtype)
    order, bounded = xp.abs(known.nu), at_most(xp, xp.abs(x), 1e15)
    is_near = bounded * bounded + order * order < EDGE * EDGE
    far = xp.where(is_near, EDGE, at_most(xp, xp.abs(x), LARGEST[dtype]))
    bounded = at_most(xp, far, 1e15)
    r = xp.where(far > 1e15, far, xp.sqrt(bounded * bounded + order * order))
    return _Parts(known, order, is_near, xp.where(is_near, x, 0.0), far, r, known.reach / r - 1.0)


def _log_bessel_i(xp: Math, x: Array, nu: float | Numbers, scaled: bool) -> Array:
    known, order, is_near, near, far, r, u = _parts(xp, x, nu)
    quarter_square = 0.25 * near * near
    excess = order * order / (r + far)  # it equals R - x, and does not cancel
    # asinh(ν/x) is log1p of this ratio. A tiny x is scaled up, so that the ratio cannot overflow.
    is_tiny, boost = far < power_of_two(xp, -60), power_of_two(xp, 40)
    ratio = (order + excess) / (far * xp.where(is_tiny, boost, 1.0))
    # The two forms share their logarithms.
    log1p = xp.log1p(
        xp.where(is_near, quarter_square * polynomial(quarter_square, known.series), ratio)
    )
    log = xp.log(xp.where(is_near, xp.where(order == 0.0, 1.0, near), r))

    by_series = (order * log - known.log_divisor) + log1p
    asinh = log1p + xp.where(is_tiny, math.log(boost), 0.0)
    rest = polynomial(u, known.c) / r - 0.5 * (log + math.log(2 * math.pi))
    by_debye = ((excess if scaled else r) - order * asinh) + rest
    value = xp.where(is_near, by_series - near if scaled else by_series, by_debye)
    value = xp.where(x == math.inf, -math.inf if scaled else math.inf, value)
    return value * nan_unless(xp, x >= 0.0)


def _slope(xp: Math, x: Array, nu: float | Numbers, scaled: bool) -> Array:
    known, order, is_near, near, far, r, u = _parts(xp, x, nu)
    y = 0.25 * near * near
    ratio = polynomial(y, known.series_slope) / (1.0 + y * polynomial(y, known.series))
    pole = order / xp.where(order == 0.0, 1.0, xp.abs(near))
    by_series = (pole - 1.0 if scaled else pole) + 0.5 * near * ratio
    # This is R/x - 1, in a form that does not cancel.
    by_debye = order * (order / (r + far)) / far - (far / r) * polynomial(u, known.g) / r
    by_debye = xp.where(x == math.inf, 0.0, by_debye)
    return xp.where(is_near, by_series, by_debye + (not scaled) * 1.0) * nan_unless(xp, x >= 0.0)


_SLOPE = elementwise(_slope, data=("x",))


def _partials(xp: Math, x: Array, nu: float | Numbers, scaled: bool) -> dict[str, Array]:
    return {"x": xp.apply(_SLOPE, x=x, nu=_as_coefficients(nu, xp.working_dtype), scaled=scaled)}


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithOrder(Op):
    def formula_options(self, specs: Specs, options: Arguments) -> Arguments:
        # As coefficients, a new ν needs no new kernel.
        dtype = working_dtype(specs["x"].dtype, options.get("dtype", specs["x"].dtype))
        return super().formula_options(specs, options) | {"nu": coefficients(options["nu"], dtype)}


LOG_BESSEL_I = elementwise(
    _log_bessel_i,
    rule=Partials(_partials),
    family=_WithOrder,
    options={"nu": between(0, 1e4), "scaled": flag},
    constants=("nu",),
    bounds=Bounds(value=16, first=64, second=512, half=0.51),
)


@public(LOG_BESSEL_I)
def log_bessel_i(
    x: Data[ArrayT],
    /,
    *,
    nu: float = 0.0,
    scaled: bool = False,
    dtype: DType = None,
    out: AnyArray | None = None,
) -> ArrayT:
    """Compute log I_ν(x), the logarithm of the modified Bessel function of the first kind.

    It is finite even where I_ν(x) overflows or underflows. A negative x gives NaN.

    Parameters
    ----------
    x : array_like
        The input, from 0 up.
    nu : float, default 0.0
        The order ν, from 0 to 10,000.
    scaled : bool, default False
        If True, the result is log I_ν(x) - x, with no cancellation for a large x.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.
    out : array, optional
        An array to write the result into. It must have the result's shape and dtype.

    Returns
    -------
    array
        The values, in the shape of `x`.

    Examples
    --------
    >>> log_bessel_i(np.array([1.0, 1e6]), nu=500.0).round(4)
    array([ -2957.9035, 999992.0483])
    """
    return dispatch(LOG_BESSEL_I, x=x, nu=nu, scaled=scaled, dtype=dtype, out=out)
