"""References for the logarithms of special functions. `_cases/edges` covers their limits."""

from fractions import Fraction
from functools import cache
from typing import Any

import mpmath
import numpy as np

from arrayops.conformance._reference.arithmetic import Arithmetic, floats
from arrayops.conformance._reference.autodiff import Node
from arrayops.conformance._reference.binary import with_partials
from arrayops.conformance._reference.elementwise import PI
from arrayops.conformance._reference.formats import Array
from arrayops.conformance._reference.terms import Terms, exponent_slack, may_vanish, term


def _fraction(m: Arithmetic, x: Fraction) -> Any:
    return m.array(str(x.numerator)).item() / m.array(str(x.denominator)).item()


def _of_two(x: Node, y: Node, value: Terms, first: list[Terms], second: list[Terms]) -> Node:
    """A function of x and y, from its derivatives in (x, y) and in (xx, xy, yy)."""
    in_x, in_y = (
        with_partials(may_vanish(first[i]), *zip((x, y), bends, strict=True))
        for i in (0, 1)
        for bends in [[Node(may_vanish(each)) for each in second[i : i + 2]]]
    )
    return with_partials(value, (x, in_x), (y, in_y))


# The normal distribution


def _density(m: Arithmetic, x: Array) -> Array:
    return np.asarray(m.exp(-x * x / 2) / m.sqrt(2 * m.array(PI)))


def _excess(m: Arithmetic, a: Array) -> Array:
    """φ(a) / Φ(-a) - a, for a >= 0: from erfc, or else by Laplace's continued fraction."""
    is_far = a > 8
    near, far, fraction = m.array(np.where(is_far, 0, a)), m.array(np.where(is_far, a, 8)), 0
    for n in range(40, 0, -1):
        fraction = n / (far + fraction)
    tail = m.erfc(near / m.sqrt(m.array(2))) / 2
    return m.array(np.where(is_far, fraction, _density(m, near) / tail - near))


def log_ndtr(m: Arithmetic, x: Array) -> list[Any]:
    is_infinite = abs(x) == np.inf
    a = m.array(np.where(is_infinite, 1e100, abs(x)))
    excess = _excess(m, a)
    hazard, density = a + excess, _density(m, a)
    slope = density / (1 - density / hazard)
    above = [m.log1p(-density / hazard), slope, -slope * (a + slope)]
    below = [
        -x * x / 2 - m.log(m.sqrt(2 * m.array(PI)) * hazard),
        abs(x) + excess,
        -hazard * excess,
    ]
    above = [np.where(is_infinite, 0, each) for each in above]
    return [m.array(np.where(x > 0, *pair)) for pair in zip(above, below, strict=True)]


def log_ndtr_diff(lower: Node, upper: Node) -> Node:
    m, is_mirrored = lower.m, lower.value + upper.value < 0
    a = m.array(np.where(is_mirrored, -upper.value, lower.value))
    b = m.array(np.where(is_mirrored, -lower.value, upper.value))
    width, middle = b - a, (a + b) / 2
    is_narrow, is_tail = width * (1 + middle) < 0.01, a > 0

    # `mass` is the probability over the density at the interval's point that is nearest 0.
    nearest = m.array(np.where(is_tail, a, 0))
    excess, decay = _excess(m, abs(a)), m.exp(-width * middle)
    beyond = decay / (b + _excess(m, b))
    outside = _density(m, a) * (1 / (abs(a) + excess) + beyond)
    half = m.array(np.where(is_narrow, width / 2, 0))
    hermite, total, factorial = [1, half * middle], m.array(1), 2
    for n in range(2, 14):  # each is He_n(middle)·half^n
        hermite.append(half * middle * hermite[-1] - (n - 1) * half * half * hermite[-2])
        factorial *= n + 1
        total = total + (n % 2 == 0) * hermite[-1] / factorial
    gap = m.array(np.where(is_narrow, np.where(is_tail, half, middle), 0))
    narrow = width * total * m.exp(-gap * (nearest + gap / 2))
    wide = np.where(
        is_tail, 1 / (abs(a) + excess) - beyond, (1 - outside) / _density(m, m.array(0))
    )
    mass = m.array(np.where(is_narrow, narrow, wide))

    from_mass = m.log(mass / m.sqrt(2 * m.array(PI))) - nearest * nearest / 2
    value = m.array(np.where(is_narrow | is_tail, from_mass, m.log1p(-outside)))
    at_a = m.exp(m.array(np.where(is_tail, 0, -a * a / 2))) / mass
    at_b, slack = at_a * decay, exponent_slack(width * middle) * is_tail
    # at_a - a would cancel far in the tail, where it is the excess plus a small term.
    in_tail = (excess / (abs(a) + excess) + a * beyond) / mass
    over_a = m.array(np.where(is_tail & np.logical_not(is_narrow), in_tail, at_a - a))

    def mirrored(of_a: Array, of_b: Array) -> list[Terms]:
        return [
            term(m, m.array(np.where(is_a, of_a, of_b)), np.where(is_a, 0, slack))
            for is_a in (np.logical_not(is_mirrored), is_mirrored)
        ]

    (in_lower, in_upper), bends = mirrored(at_a, at_b), mirrored(-at_a * over_a, -at_b * (at_b + b))
    second = [bends[0], term(m, at_a * at_b, slack), bends[1]]
    # A second derivative in b has the factor `decay`, which may be subnormal where it is not.
    has_b = [is_mirrored, is_tail, np.logical_not(is_mirrored)]
    second = [
        Terms(m, each.value, each.size, each.slack, floats((decay < m.tiny) & is_tail & is_in_b))
        for each, is_in_b in zip(second, has_b, strict=True)
    ]
    return _of_two(lower, upper, term(m, value), [-in_lower, in_upper], second)


# The beta function

_SHIFT, _BERNOULLI_TERMS = 24, 12


def _steps(m: Arithmetic, x: Array, step: Array) -> list[Array]:
    """f(x + step) - f(x) for f = log Γ, ψ and ψ′, and then ψ′(x + step)."""
    log, digamma, trigamma, at_end = map(m.array, (1, 0, 0, 0))
    for j in range(_SHIFT):
        start, end = 1 / (x + j), 1 / (x + j + step)
        log, digamma = log * (end / start), digamma + step * end * start
        trigamma, at_end = trigamma - step * end * start * (start + end), at_end + end * end
    big = x + _SHIFT
    start, end, growth = 1 / big, 1 / (big + step), m.log1p(step / big)
    powers, falls = [1, end], [0, step * end * start]  # end^n, and start^n - end^n
    for _ in range(2 * _BERNOULLI_TERMS):
        falls.append(start * falls[-1] + powers[-1] * falls[1])
        powers.append(powers[-1] * end)
    log = m.log(log) + (big - 0.5) * growth + step * (m.log(big + step) - 1)
    digamma, trigamma = digamma + growth + falls[1] / 2, trigamma - falls[1] - falls[2] / 2
    at_end = at_end + end + powers[2] / 2
    for n in range(2, 2 * _BERNOULLI_TERMS + 1, 2):
        number = _fraction(m, Fraction(*map(int, mpmath.bernfrac(n))))
        log, digamma = log - falls[n - 1] * number / (n * (n - 1)), digamma + falls[n] * number / n
        trigamma, at_end = trigamma - falls[n + 1] * number, at_end + powers[n + 1] * number
    return [log, digamma, trigamma, at_end]


def log_beta(a: Node, b: Node) -> Node:
    m, is_less = a.m, a.value < b.value
    (log_a, in_a, bend_a, shared), (log_b, in_b, bend_b, _) = (
        _steps(m, *pair) for pair in [(a.value, b.value), (b.value, a.value)]
    )
    smaller = m.array(np.where(is_less, a.value, b.value))
    value = m.array(m.lgamma(smaller) - np.where(is_less, log_b, log_a))
    first, second = (
        [term(m, -each) for each in part] for part in ([in_a, in_b], [bend_a, shared, bend_b])
    )
    return _of_two(a, b, Terms(m, value, abs(value) + 1), first, second)


# The Bessel function

_DEBYE_FROM = 60


@cache
def _debye_polynomials() -> list[dict[int, Fraction]]:
    """The coefficients of u_1 to u_22 by power, from DLMF 10.41.9."""
    found = [{0: Fraction(1)}]
    for _ in range(22):
        following = dict.fromkeys(range(min(found[-1]) + 1, max(found[-1]) + 4, 2), Fraction(0))
        for n, c in found[-1].items():
            following[n + 1] += c * (Fraction(n, 2) + Fraction(1, 8 * (n + 1)))
            following[n + 3] -= c * (Fraction(n, 2) + Fraction(5, 8 * (n + 3)))
        found.append(following)
    return found[1:]


def _by_debye(m: Arithmetic, x: Array, nu: Any) -> list[Array]:
    """log I_ν(x) - x and its two derivatives, for a large R = √(ν² + x²)."""
    r = m.sqrt(x * x + nu * nu)
    by_power = [0] * 67
    for k, u in enumerate(_debye_polynomials(), 1):
        for n, c in u.items():
            by_power[n] += _fraction(m, c) * nu ** (n - k)
    rest: Any = [0, 0, 0]  # the series less 1, and R and R² times its derivatives in R
    for n in range(66, 0, -1):
        rest = [(s + by_power[n] * f) / r for s, f in zip(rest, (1, -n, n * (n + 1)), strict=True)]
    excess, g = nu * nu / (r + x), 0.5 - rest[1] / (1 + rest[0])
    bend = 0.5 + rest[2] / (1 + rest[0]) - (rest[1] / (1 + rest[0])) ** 2
    value = excess - nu * m.log1p((nu + excess) / x) - m.log(2 * m.array(PI) * r) / 2
    curvature = ((x / r) ** 2 * bend - (nu / r) ** 2 * g) / (r * r) - nu * nu / (r * x * x)
    return [value + m.log1p(rest[0]), excess / x - g * x / (r * r), curvature]


def _by_series(m: Arithmetic, x: Array, nu: Any) -> list[Array]:
    """log I_ν(x) and its two derivatives."""
    y, each, sums = x * x / 4, 1 / (nu + 1), [0, 0, 0]
    for k in range(1, 100):  # each is the kth term over y
        sums = [s + each * f for s, f in zip(sums, (1, k, k * (2 * k - 1)), strict=True)]
        each = each * y / ((k + 1) * (nu + k + 1))
    slope, bend = x / 2 * sums[1] / (1 + y * sums[0]), sums[2] / 2 / (1 + y * sums[0])
    value = nu * m.log(x / 2) - m.lgamma(m.array(nu) + 1) + m.log1p(y * sums[0])
    return [value, nu / x + slope, bend - slope * slope - nu / (x * x)]


def log_bessel_i(m: Arithmetic, x: Array, nu: float = 0.0, scaled: bool = False) -> list[Any]:
    order, is_inside = m.array(nu).item(), (x > 0) & (x < np.inf)
    inside = m.array(np.where(is_inside, x, 1))
    is_far = np.hypot(floats(inside), nu) >= _DEBYE_FROM
    found = [m.array(np.zeros(x.shape)) for _ in range(3)]
    for chosen, method in [(is_far, _by_debye), (np.logical_not(is_far), _by_series)]:
        part, sign = inside[chosen], (method is _by_debye) - scaled
        shifts: list[Any] = [part, 1, 0]
        for result, each, shift in zip(found, method(m, part, order), shifts, strict=True):
            result[chosen] = each + shift * sign
    limits = [
        (-np.inf if nu else 0, -np.inf if scaled else np.inf),
        (np.inf if nu else -float(scaled), 1 - scaled),
        (-np.inf if nu else 0.5, 0),
    ]
    # The value and the derivatives have roots, where terms of these sizes cancel.
    floors = [
        nu * (not scaled),
        (scaled and nu > 0) / (1 + 2 * inside),
        (nu > 0) / (1 + inside) ** 2,
    ]
    terms = []
    for each, (at_zero, at_infinity), floor in zip(found, limits, floors, strict=True):
        at_ends = np.where(x == 0, at_zero, np.where(x == np.inf, at_infinity, np.nan))
        each = m.array(np.where(is_inside, each, at_ends))
        terms.append(Terms(m, each, abs(each) + floor))
    return terms
