"""Computes the coefficients that let one formula give log I_ν(x) for any order ν.

With R = √(ν² + x²), the formula has two forms:

    for R under `EDGE`, the power series:  (x/2)^ν / Γ(ν + 1) · Σ (x²/4)^k / (k!·(ν + 1)_k);
    beyond it, Debye's leading term:       exp(R - ν·asinh(ν/x) + C/R) / √(2πR).

These are DLMF 10.25.2 and 10.41.3. C is a polynomial in 1/R that is fitted here, and so is G, with
which the logarithm's slope is R/x - G·x/R². The values to fit are found with 50 digits.
"""

import math
from decimal import Context, Decimal, localcontext
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial, chebyshev

from arrayops._formula import Numbers

EDGE = 6.0
_SERIES_TERMS = {"float32": 12, "float64": 20}
_FIT_TERMS = {"float32": 11, "float64": 30}
_DEBYE_FROM, _DEBYE_TERMS = 60, 12  # from this R on, so many terms of his series suffice


class Coefficients(NamedTuple):
    """Each is a number or a formula's operand. A polynomial starts at its highest power."""

    nu: Any
    log_divisor: Any
    """log(2^ν·Γ(ν + 1))."""
    reach: Any
    """The fitted polynomials are in reach / R - 1."""
    series: Any
    """The power series less its first term, over x²/4."""
    series_slope: Any
    c: Any
    g: Any


def unpacked(numbers: tuple[Any, ...], dtype: str) -> Coefficients:
    rest, sizes = iter(numbers[3:]), [_SERIES_TERMS[dtype]] * 2 + [_FIT_TERMS[dtype]] * 2
    return Coefficients(*numbers[:3], *([next(rest) for _ in range(size)] for size in sizes))


@lru_cache(maxsize=256)
@np.errstate(all="ignore")
def coefficients(nu: float, dtype: str) -> Numbers:
    """All the coefficients for one ν, as the flat tuple that `unpacked` reads."""
    powers, reach = np.arange(1, _SERIES_TERMS[dtype] + 1), 2 * max(nu, EDGE)
    series = 1 / np.cumprod(powers * (nu + powers))
    nodes = chebyshev.chebpts1(_FIT_TERMS[dtype])
    with localcontext(Context(prec=50)):
        order = Decimal(nu)
        log_gamma = _log_gamma(order)
        log_divisor = order * Decimal(2).ln() + log_gamma - _log_gamma(Decimal(0))
        values = [_fitted(order, log_gamma, Decimal(reach) / (Decimal(u) + 1)) for u in nodes]
    # The fit rounds in proportion to what it fits, so the limits at R = inf are taken off first.
    limits = np.array([0.125, 0.5])
    c, g = (
        np.r_[chebyshev.cheb2poly(each), np.zeros(len(nodes))][: len(nodes)]
        for each in chebyshev.chebfit(nodes, np.array(values) - limits, len(nodes) - 1).T
    )
    c[0], g[0] = limits + np.array([c[0], g[0]])
    polynomials = np.concatenate([each[::-1] for each in (series, powers * series, c, g)])
    return Numbers([float(nu), float(log_divisor), float(reach), *polynomials.tolist()])


def _log_gamma(nu: Decimal) -> Decimal:
    """log Γ(ν + 1) - log √(2π), by Stirling's series at a far larger argument."""
    x, rising = nu + 200, math.prod([nu + j for j in range(1, 200)], start=Decimal(1))
    tail = 1 / (12 * x) - 1 / (360 * x**3) + 1 / (1260 * x**5) - 1 / (1680 * x**7)
    return (x - Decimal("0.5")) * x.ln() - x + tail - rising.ln()


def _fitted(nu: Decimal, log_gamma: Decimal, r: Decimal) -> tuple[float, float]:
    """C and G at this R."""
    if r >= _DEBYE_FROM:
        return _by_debye(float(nu), float(r))
    square = r * r - nu * nu
    term, total, weighted, k = Decimal(1), Decimal(1), nu, 0
    while term > total * Decimal("1e-25"):
        k += 1
        term *= square / (4 * k * (nu + k))
        total, weighted = total + term, weighted + (nu + 2 * k) * term
    c = (total * r.sqrt()).ln() - log_gamma - r + nu * ((nu + r) / 2).ln()
    return float(c * r), float((r - weighted / total) * r * r / square)


def _by_debye(nu: float, r: float) -> tuple[float, float]:
    """His series is 1 + Σ u_k(p) / ν^k, with p = ν/R, and u_k(p) is p^k times a polynomial."""
    p, less_one, falling = nu / r, 0.0, 0.0
    for k, (value, slope) in reversed([*enumerate(_debye_polynomials(), 1)]):
        less_one += value(p) / r**k
        falling += (k * value(p) + p * slope(p)) / r**k
    return math.log1p(less_one) * r, 0.5 + falling / (1 + less_one)


@cache
def _debye_polynomials() -> list[tuple[Any, Any]]:
    """Each u_k(p) / p^k and its derivative, by the recurrence DLMF 10.41.9."""
    p, u, found = Polynomial([0, 1]), Polynomial([1]), []
    for k in range(1, _DEBYE_TERMS + 1):
        u = p**2 * (1 - p**2) * u.deriv() / 2 + ((1 - 5 * p**2) * u).integ() / 8
        found.append((quotient := Polynomial(u.coef[k:]), quotient.deriv()))
    return found
