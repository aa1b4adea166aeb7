"""Works out, on the host, the coefficients with which one formula serves a Matérn kernel of any ν.

With s the squared distance and w = s / s₀, the kernel and its derivatives in s each take the form

    up to s₀:  P(w) + Q(w)·(w^μ - 1)/μ + c·w^μ/s,  where μ is ν less the nearest whole number;
    beyond:    e^(ν - νρ) · ((1 + ρ)/2)^(ν - 1/2 - order) · R(2ρ₀/ρ - 1),  where ρ = √(1 + 2s/ν).

The first is the power series of z^ν·K_ν(z), with its two halves paired so that their poles at whole
ν cancel here and not in the kernel. The second is Debye's leading term times a fitted polynomial.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayops._formula import Numbers

Floats = NDArray[np.float64]

_SERIES_TERMS = {"float32": 13, "float64": 22}
_FIT_TERMS = {"float32": 10, "float64": 24}


class Constants(NamedTuple):
    """What the three orders share. Each field is a number, or a kernel's operand."""

    nu: Any
    mu: Any
    edge: Any
    """s₀."""
    log_edge: Any
    rho_at_edge: Any


class Order(NamedTuple):
    """One of the kernel, its slope, and s times its curvature. Polynomials start at the highest."""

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
    """All the numbers for `unpacked`."""
    edge = max(2 / nu, 1.0)  # farther out the series is slow to converge, and nearer in the fit
    mu = nu - round(nu) or 1e-20  # at which (w^μ - 1)/μ is log w
    constants = Constants(nu, mu, edge, math.log(edge), math.sqrt(1 + 2 * edge / nu))

    p, q = _series(nu, mu, nu * edge / 2, _SERIES_TERMS[dtype])
    powers = np.arange(len(p))
    # w·d/dw takes (w^μ - 1)/μ to 1 + μ times itself.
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
    """P and Q of the kernel, from the lowest power. y is z²/4 at the edge."""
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
    """log(Γ(1 + μ) / Γ(1 - μ)) by Weierstrass's product. `lgamma` would lose a small μ."""
    x = mu / np.arange(1, 4097)
    return float(-2 * (np.euler_gamma * mu + np.sum(np.arctanh(x) - x) + mu**3 / (6 * 4096.5**2)))


def _fit(nu: float, order: int, rho_at_edge: float, at_edge: float, terms: int) -> Floats:
    """R, interpolated at Chebyshev's points and scaled to meet the series."""
    a = nu - order

    def log_residual(u: Floats) -> Floats:
        """log(z^a·K_a(z)) less the leading term's logarithm, up to a constant."""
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
