"""Computes, with NumPy, the coefficients that let one formula give a Matérn kernel of any ν.

With s the squared distance and w = s / s₀, the kernel and its derivatives in s each take the form

    up to s₀:  P(w) + Q(w)·(w^μ - 1)/μ + c·w^μ/s,  where μ is ν less the nearest whole number;
    beyond:    e^(ν - νρ) · ((1 + ρ)/2)^(ν - 1/2 - order) · R(2ρ₀/ρ - 1),  where ρ = √(1 + 2s/ν).

The first form is the power series of z^ν·K_ν(z). That is a difference of two series with poles at
whole ν. Their terms are paired, so the poles cancel in the coefficients and not at run time. The
second form is the leading term of Debye's expansion times a fitted polynomial R. `order` counts the
derivatives, and ρ₀ is ρ at s₀.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import numpy.polynomial  # NumPy would import it during a call, where a fork could inherit its lock
from numpy.typing import NDArray

from arrayops._formula import Numbers

Floats = NDArray[np.float64]

_SERIES_TERMS = {"float32": 13, "float64": 22}
_FIT_TERMS = {"float32": 10, "float64": 24}


class Constants(NamedTuple):
    """What the kernel and its derivatives share. Each field is a number or a formula's operand."""

    nu: Any
    mu: Any
    edge: Any
    """s₀, the squared distance at which the series gives way to the fit."""
    log_edge: Any
    rho_at_edge: Any


class Order(NamedTuple):
    """The coefficients of the kernel, of its slope in s, or of s times its curvature.

    Each polynomial starts at its highest power.
    """

    at_zero: Any
    c: Any
    p: Any
    q: Any
    r: Any


def unpacked(numbers: tuple[Any, ...], dtype: str) -> tuple[Constants, list[Order]]:
    rest = iter(numbers)

    def take(count: int) -> list[Any]:
        return [next(rest) for _ in range(count)]

    constants = Constants(*take(len(Constants._fields)))
    sizes = (_SERIES_TERMS[dtype], _SERIES_TERMS[dtype], _FIT_TERMS[dtype])
    return constants, [Order(next(rest), next(rest), *map(take, sizes)) for _ in range(3)]


@lru_cache(maxsize=256)
@np.errstate(all="ignore")
def coefficients(nu: float, dtype: str) -> Numbers:
    """All the coefficients for one ν, as the flat tuple that `unpacked` reads."""
    # The series converges slowly above this s, and the fit converges slowly below it.
    edge = max(2 / nu, 1.0)
    mu = nu - round(nu) or 1e-20  # for a whole ν, a tiny μ makes (w^μ - 1)/μ equal log w
    constants = Constants(nu, mu, edge, math.log(edge), math.sqrt(1 + 2 * edge / nu))

    p, q = _series(nu, mu, nu * edge / 2, _SERIES_TERMS[dtype])
    powers = np.arange(len(p))
    # These derivatives use w·df/dw = 1 + μ·f, for f = (w^μ - 1)/μ.
    pole, dp, dq = q[0], powers * p + q, (powers + mu) * q
    slope = (pole, np.r_[dp[1:], 0] / edge, np.r_[dq[1:], 0] / edge)
    curvature = ((mu - 1) * slope[0], powers * slope[1] + slope[2], (powers + mu) * slope[2])

    numbers = list(constants)
    at_zeros = (1.0, -nu / (2 * (nu - 1)) if nu > 1 else 0.0, 0.0)
    forms = [(0.0, p, q), slope, curvature]
    for order, (c, p, q) in enumerate(forms):
        at_edge = (p.sum() + c / edge) / (edge if order == 2 else 1)
        r = _fit(nu, order, constants.rho_at_edge, at_edge, _FIT_TERMS[dtype])
        numbers += [at_zeros[order], c, *p[::-1], *q[::-1], *r[::-1]]
    return Numbers(map(float, numbers))


def _series(nu: float, mu: float, y: float, terms: int) -> tuple[Floats, Floats]:
    """The kernel's polynomials P and Q, from the lowest power. y is z²/4 at s₀."""
    whole, p, q = round(nu), np.zeros(terms), np.zeros(terms)
    p[0] = 1.0
    for k in range(1, min(whole, terms)):
        p[k] = p[k - 1] * y / (k * (k - nu))
    if whole >= terms:
        return p, q

    log_ratio = _log_gamma_ratio(mu) - mu * math.log(y)
    size = (p[whole - 1] * y / whole if whole else -mu) * math.exp(-log_ratio)
    for j in range(1, whole + 1):
        size, log_ratio = size / (1 + mu / j), log_ratio + math.log1p(mu / j)
    for k, j in enumerate(range(whole, terms), 1):
        p[j], q[j] = -size * math.expm1(log_ratio) / mu, size
        size *= y / (k * (j + 1 + mu))
        log_ratio += math.log1p(mu / (j + 1)) - math.log1p(-mu / k)
    return p, q


def _log_gamma_ratio(mu: float) -> float:
    """log(Γ(1 + μ) / Γ(1 - μ)) by Weierstrass's product, since 1 ± μ would round a small μ."""
    x = mu / np.arange(1, 4097)
    return float(-2 * (np.euler_gamma * mu + np.sum(np.arctanh(x) - x) + mu**3 / (6 * 4096.5**2)))


def _fit(nu: float, order: int, rho_at_edge: float, at_edge: float, terms: int) -> Floats:
    """The polynomial R, interpolated at Chebyshev points and scaled to match the series at s₀."""
    a = nu - order

    def log_residual(u: Floats) -> Floats:
        """log(z^a·K_a(z)) minus the leading term's logarithm, up to a constant."""
        root = 2 * nu * rho_at_edge / (u + 1)  # √(ν² + z²)
        own_root = np.sqrt(root**2 - order * (nu + a))  # √(a² + z²)
        gap = order * (nu + a) / (root + own_root)
        # K_a(z) = ∫ e^(a·t - z·cosh t) dt / 2, by the trapezoid rule about the integrand's peak.
        step = 0.15 / np.sqrt(own_root)
        t = np.arange(-64, 65)[:, None] * step
        depth = 2 * own_root * np.sinh(t / 2) ** 2 + a * (np.sinh(t) - t)
        integral = step * np.sum(np.exp(-depth), axis=0) * np.sqrt(nu + root)
        return np.asarray(a * np.log1p(-(order + gap) / (nu + root)) + gap + np.log(integral))

    half_rise = (rho_at_edge - 1) / 2
    log_leading = (a - 0.5) * math.log1p(half_rise) - 2 * nu * half_rise
    base = log_residual(np.ones(1)) + log_leading
    chebyshev: Any = np.polynomial.chebyshev
    fitted = chebyshev.chebinterpolate(lambda u: np.exp(log_residual(u) - base), terms - 1)
    return np.asarray(at_edge * np.r_[chebyshev.cheb2poly(fitted), np.zeros(terms)][:terms])
