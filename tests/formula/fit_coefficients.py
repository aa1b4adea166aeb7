"""Prints arrayops/_formula/coefficients.py."""

import mpmath as mp

mp.mp.dps = 60


def exp_remainder(r):
    return mp.hyp1f1(1, 3, r) / 2


def log_remainder(z):
    return 2 * mp.hyp2f1(1, 1.5, 2.5, z) / 3


def normal_tail(u):
    a = 4 * (1 + u) / (1 - u)
    return (a + 4) * mp.exp(a * a / 2) * mp.ncdf(-a)


def hazard_excess(u):
    if u == 1:
        return 1
    a = 4 * (1 + u) / (1 - u)
    return (a + 4) * (mp.npdf(a) / mp.ncdf(-a) - a)


def gamma_ratio(square):
    mu = mp.sqrt(square)
    return (mp.loggamma(1 - mu) - mp.loggamma(1 + mu)) / mu


# name, what it approximates, the function, its interval, and the term counts of the two dtypes
FITS = [
    ("EXP", "(e^r - 1 - r) / r² for |r| <= ln(2) / 2", exp_remainder, (-0.3467, 0.3467), (5, 10)),
    ("LOG", "(2 atanh(s) - 2s) / s³ in s², for |s| <= 1/3", log_remainder, (0, 1 / 9), (4, 10)),
    (
        "NORMAL_TAIL",
        "(a + 4)·e^(a²/2)·Φ(-a) in (a - 4) / (a + 4), for a from 0 to 40",
        normal_tail,
        (-1, 36 / 44),
        (11, 23),
    ),
    (
        "HAZARD_EXCESS",
        "(a + 4)·(φ(a) / Φ(-a) - a) in (a - 4) / (a + 4), for a from 0 to inf",
        hazard_excess,
        (-1, 1),
        (14, 29),
    ),
    (
        "GAMMA_RATIO",
        "log(Γ(1 - μ) / Γ(1 + μ)) / μ in μ², for |μ| <= 1/2",
        gamma_ratio,
        (0, 0.25),
        (9, 14),
    ),
]

print('"""Polynomials, highest power first. Written by tests/formula/fit_coefficients.py."""')
for name, meaning, function, interval, term_counts in FITS:
    print(f"\n# {meaning}\n{name} = {{")
    for dtype, terms in zip(("float32", "float64"), term_counts, strict=True):
        coefficients, error = mp.chebyfit(function, interval, terms, error=True)
        print(f'    "{dtype}": (  # off by {float(error):.1e} at most')
        for coefficient in coefficients:
            print(f"        {float(coefficient)!r},")
        print("    ),")
    print("}")
