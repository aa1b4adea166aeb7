"""The Matérn correlation as a formula of ν too, for a ν that is an array and has a derivative.

With y = ν·s/2, the correlation is ∫ e^(νu - e^u - y·e^-u) du / Γ(ν). Three forms cover every s:

- Far from 0, the trapezoid rule about the integrand's peak.
- Near 0 for a large ν, the power series in y. Its terms in y^ν are too small to matter.
- Near 0 for a small ν, Temme's series at μ = ν - round(ν), and then the recurrence up to ν
  (Temme, 1975, "On the numerical evaluation of the modified Bessel function of the third kind").

Both series give the correlation less 1, whose derivative in ν keeps its digits as s goes to 0.
"""

import math
from functools import cache
from typing import NamedTuple

from arrayops._base.typing import Array
from arrayops._formula import Graph, Math, Operand, added, polynomial, trace
from arrayops._formula.calls import graph_of
from arrayops._formula.coefficients import EXP, GAMMA_RATIO
from arrayops._formula.derivatives import pushed_forward


class _Sizes(NamedTuple):
    steps: int
    """The most steps of the recurrence. Beyond them, the power series has this many terms too."""
    temme_terms: int
    nodes: tuple[int, int]
    """To the left and to the right of the peak."""
    step: float
    gamma_shift: int


_SIZES = {"float32": _Sizes(8, 7, (12, 7), 0.86, 4), "float64": _Sizes(12, 11, (25, 14), 0.62, 12)}
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_LEAST, _MOST = 0.00999, 1000.0  # the first is just under 0.01 as float32 rounds it


class Parts(NamedTuple):
    """The correlation is factor·e^exponent, and its slope in s is slope·e^exponent."""

    exponent: Array
    factor: Array
    slope: Array
    moving: Array
    """The factor less a constant. It gives the derivative in ν."""


def _temme(xp: Math, s: Array, nu: Array) -> tuple[Array, Array, Array]:
    """The correlation, its slope and the correlation less 1, for 0 < y <= 1."""
    sizes, whole = _SIZES[xp.working_dtype], xp.round(nu)
    mu, y = nu - whole, 0.5 * nu * s
    log = xp.log(s) + (xp.log(0.5 * nu) + polynomial(mu * mu, GAMMA_RATIO[xp.working_dtype]))
    power = mu * log
    is_small = (power > -0.34) & (power < 0.34)
    small, large = xp.where(is_small, power, 0.0), xp.where(is_small, 1.0, power)
    series = 1.0 + small * polynomial(small, EXP[xp.working_dtype])
    first_q = xp.exp(power)
    first_f = -log * xp.where(is_small, series, xp.expm1(large) / large)

    # Each of Temme's f, p and q includes its factor y^k / k!.
    f, p, q, rest, terms = first_f, 1.0, first_q, 0.0, []
    for k in range(1, sizes.temme_terms + 1):
        down, up = 1.0 / (k - mu), 1.0 / (k + mu)
        f = (k * f + p + q) * (y * (down * up * (1 / k)))
        p, q = p * (y * (down * (1 / k))), q * (y * (up * (1 / k)))
        rest = rest + f
        terms.append(p - k * f)
    later = added(terms[:0:-1])
    less_one = terms[0] + later

    is_below_half, less_one_at_mu = whole == 0.0, mu * rest - first_q
    slope_at_mu = mu * (less_one_at_mu - less_one) / xp.where(is_below_half, s, 1.0)
    fall = first_f + rest  # minus the slope in y, here of the order μ + 1
    value_at_mu = mu * fall
    for k in range(1, sizes.steps):
        inverse, is_due = 1.0 / (mu + k), whole > k
        # In the first step, the terms in y^(μ + 1) cancel exactly, so they are left out.
        stepped = later + y * (rest - 1.0) * inverse if k == 1 else less_one + y * fall * inverse
        fall = xp.where(is_due, (1.0 + less_one) * inverse, fall)
        less_one = xp.where(is_due, stepped, less_one)
    return (
        xp.where(is_below_half, value_at_mu, 1.0 + less_one),
        xp.where(is_below_half, slope_at_mu, -0.5 * nu * fall),
        xp.where(is_below_half, less_one_at_mu, less_one),
    )


def _power_series(xp: Math, s: Array, nu: Array) -> tuple[Array, Array, Array]:
    terms = [0.5 * nu / (1.0 - nu)]
    for k in range(2, _SIZES[xp.working_dtype].steps):
        terms.append(terms[-1] * (nu / (k - nu)) * (0.5 / k))
    less_one = s * polynomial(s, terms[::-1])
    slope = polynomial(s, [k * term for k, term in enumerate(terms, 1)][::-1])
    return 1.0 + less_one, slope, less_one


def _inverse_gamma(xp: Math, nu: Array) -> Array:
    """ν^ν·e^-ν / Γ(ν), from Stirling's series at a larger argument."""
    shift = _SIZES[xp.working_dtype].gamma_shift
    inverse, ratio = 1.0 / (nu + shift), 1.0
    for j in range(shift):
        ratio = ratio * ((nu + j) * inverse)
    log = shift - nu * xp.log1p(shift / nu) - inverse * polynomial(inverse * inverse, _STIRLING)
    return ratio * xp.sqrt((nu + shift) * (0.5 / math.pi)) * xp.exp(log)


def _trapezoid(xp: Math, s: Array, nu: Array) -> tuple[Array, Array, Array]:
    """The exponent, factor and slope. At t from the peak, the integrand has fallen by a factor of
    exp(-a·(e^t - 1 - t) - b·(e^-t - 1 + t)).
    """
    sizes = _SIZES[xp.working_dtype]
    b = s / (1.0 + xp.sqrt(1.0 + s * (2.0 / nu)))
    a = nu + b
    step = sizes.step / xp.sqrt(a + b + 3.0)
    total = falling = 1.0
    for count, stride in zip(sizes.nodes, (-step, step), strict=True):
        rise, fall = first_rise, first_fall = xp.expm1(stride), xp.expm1(-stride)  # e^±t - 1
        for j in range(1, count + 1):
            term = xp.exp(xp.nonpositive(a * (j * stride - rise) - b * (fall + j * stride)))
            total, falling = total + term, falling + term * (1.0 + fall)
            rise, fall = rise + first_rise * (1.0 + rise), fall + first_fall * (1.0 + fall)
    scale = step * _inverse_gamma(xp, nu)
    return nu * xp.log1p(b / nu) - 2.0 * b, total * scale, -0.5 * (nu / a) * (falling * scale)


def _parts(xp: Math, s: Array, nu: Array) -> Parts:
    steps, is_infinite = _SIZES[xp.working_dtype].steps, nu == math.inf
    is_valid = (nu > _LEAST) & (nu <= _MOST)
    spoiler = xp.where(is_valid | is_infinite, 1.0, math.nan)
    nu = xp.where(is_valid, nu, 1.0)
    is_large, is_zero = nu > steps + 0.49, s < xp.smallest_normal
    edge = xp.where(is_large & (nu * nu > 160.0), xp.where(nu < 40.0, nu * (1 / 80), 0.5), 2.0 / nu)
    is_near = s < edge

    # Each form gets a harmless input where it is not used.
    small = _temme(
        xp, xp.where(is_near & ~is_large & ~is_zero, s, 0.1), xp.where(is_large, 1.0, nu)
    )
    large = _power_series(xp, xp.where(is_near, s, 0.0), xp.where(is_large, nu, 20.0))
    at_zero = (1.0, xp.where(nu > 1.0, 0.5 * nu / (1.0 - xp.where(nu > 1.0, nu, 2.0)), 0.0), 0.0)
    exponent, factor, slope = _trapezoid(xp, xp.where(is_near, edge, s), nu)
    forms = zip((1.0, -0.5, 0.0), at_zero, large, small, (factor, slope, factor), strict=True)
    factor, slope, moving = (
        spoiler * xp.where(is_infinite, gaussian, xp.where(is_near, near, far))
        for gaussian, zero, series, temme, far in forms
        for near in [xp.where(is_large, series, xp.where(is_zero, zero, temme))]
    )
    exponent = xp.where(is_infinite, -0.5 * s, xp.where(is_near, 0.0, exponent))
    return Parts(exponent, xp.where(is_near & (factor > 1.0), 1.0, factor), slope, moving)


@cache
def _graph(dtype: str, *fields: str) -> Graph:
    """As a graph, it computes only these parts, and frees each array after its last use."""
    graph = trace(
        _parts, dtype, (Operand("s", "float", False), Operand("nu", "float", False)), (), ()
    )
    return graph.cut([graph.outputs[Parts._fields.index(field)] for field in fields], {})


def parts(xp: Math, s: Array, nu: Array, *fields: str) -> list[Array]:
    return _graph(xp.working_dtype, *fields)(xp, s=s, nu=nu)


def _log_slope_in_nu(xp: Math, s: Array, nu: Array) -> Array:
    graph, operands = _graph(xp.working_dtype, "exponent", "moving"), {"s": s, "nu": nu}
    in_exponent, in_factor = pushed_forward(xp, graph, {"nu": xp.constant(1.0)}, operands)
    return in_exponent + in_factor / parts(xp, s, nu, "factor")[0]


def log_slope_in_nu(xp: Math, s: Array, nu: Array) -> Array:
    """The derivative of the correlation's logarithm in ν."""
    return graph_of(xp, _log_slope_in_nu, {"s": s, "nu": nu}, ())(xp, s=s, nu=nu)[0]
