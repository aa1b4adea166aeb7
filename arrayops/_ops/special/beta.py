"""The logarithm of the beta function, B(a, b) = Γ(a)·Γ(b) / Γ(a + b).

Each Γ comes from Stirling's series (DLMF 5.11.1), after Γ(x + 1) = x·Γ(x) has raised a small
argument. The series' large terms are subtracted on paper, so that nothing cancels when one
argument dwarfs the other. The derivatives treat the digamma function ψ likewise (DLMF 5.11.2).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from arrayops._base.dtypes import LARGEST
from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, elementwise, public
from arrayops._definition.derived import derivative_in
from arrayops._formula import Math, added, polynomial
from arrayops._ops.guards import at_most, nan_unless, power_of_two
from arrayops._runtime.dispatch import dispatch

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_SHIFTS = {"float32": 4, "float64": 10}  # from here on, these many terms of a series are enough
_TERMS = {"float32": 5, "float64": 9}
_EVEN = range(2, 20, 2)
_BOOST = 2.0**56


def _series(xp: Math, divisors: Sequence[int]) -> list[float]:
    """The Bernoulli numbers B₂, B₄, ... over these divisors, from the last to the first."""
    pairs = zip(_BERNOULLI[: _TERMS[xp.working_dtype]], divisors, strict=False)
    return [number / divisor for number, divisor in pairs][::-1]


def _stirling(xp: Math, x: Array) -> Array:
    """log Γ(x) - (x - 1/2)·log x + x - log √(2π), for a large x."""
    inverse = 1.0 / x
    return inverse * polynomial(inverse * inverse, _series(xp, [n * (n - 1) for n in _EVEN]))


def _log_beta(xp: Math, a: Array, b: Array) -> Array:
    shift, is_valid = _SHIFTS[xp.working_dtype], (a >= 0.0) & (b >= 0.0)
    small, large = xp.where(a < b, a, b), xp.where(a < b, b, a)
    is_inside = (small > 0.0) & (large < math.inf)
    p, q = xp.where(is_inside, small, 1.0), xp.where(is_inside, large, 1.0)
    raises_p, raises_q = p < shift, q < shift
    big_p, big_q = xp.where(raises_p, p + shift, p), xp.where(raises_q, q + shift, q)

    # `rising` is Γ(p + shift) / Γ(p) over big_p^shift. A tiny p is boosted to keep its digits.
    low_p, low_q = xp.where(raises_p, p, 1.0), xp.where(raises_q, q, 1.0)
    is_tiny, step = p < 2.0**-60, 1.0 / (low_p + shift)
    rising = low_p * xp.where(is_tiny, _BOOST, 1.0) * step * math.exp(shift)
    # `over` / `under` is what raising q takes from Γ(p + q) / Γ(q).
    over, under = 1.0 + low_p / low_q, 1.0
    for j in range(1, shift):
        rising = rising * ((low_p + j) * step)
        over, under = over * (low_p + low_q + j), under * (low_q + j)
    factor = xp.where(raises_p, rising, 1.0) * xp.where(raises_q, under / over, 1.0)
    rest = xp.where(is_tiny, math.log(_BOOST), 0.0) - xp.log(
        factor * xp.sqrt(big_p * (0.5 / math.pi))
    )

    ratio = p / big_q
    log_growth = xp.log1p(ratio)
    from_q = xp.where(ratio < 2.0**-60, p, (big_q - 0.5) * log_growth)  # the ratio may underflow
    from_p = p * (xp.log(big_p / big_q) - log_growth)
    tails = _stirling(xp, big_p) + (_stirling(xp, big_q) - _stirling(xp, big_q + p))
    value = xp.where((a == 1.0) & (b == 1.0), 0.0 * tails, (from_p - from_q) + (rest + tails))
    at_ends = xp.where(small == 0.0, math.inf, -math.inf)
    return xp.where(is_inside, value, at_ends) * nan_unless(xp, is_valid)


def _digamma_step(xp: Math, a: Array, b: Array) -> Array:
    """ψ(a + b) - ψ(a), as a sum of terms that are each proportional to a small b."""
    shift = _SHIFTS[xp.working_dtype]
    # So small a b has a linear effect, and is boosted so that no term is subnormal.
    is_tiny = b < a * power_of_two(xp, -100)
    b = b * xp.where(is_tiny, _BOOST, 1.0)
    # `abs` keeps XLA from multiplying the two divisors, whose product could leave the range.
    terms = [xp.abs(b / ((a + j) + b)) / (a + j) for j in range(shift)]
    big = a + shift
    x, y = 1.0 / big, 1.0 / (big + b)
    # Horner's rule also gives the series' difference between x² and y², divided by x² - y².
    at_y, quotient = 0.0, 0.0
    for coefficient in _series(xp, _EVEN):
        at_y = at_y * (y * y) + coefficient
        quotient = quotient * (x * x) + at_y
    # x and y may be subnormal, which some libraries take for 0, so b is divided afresh.
    tail = xp.log1p(xp.abs(b / big)) + b / (big + b) * x * (0.5 + (x + y) * quotient)
    return (tail + added(terms[::-1])) * xp.where(is_tiny, 1 / _BOOST, 1.0)


def _trigamma(xp: Math, x: Array) -> Array:
    shift = _SHIFTS[xp.working_dtype]
    y = 1.0 / (x + shift)
    tail = y + y * y * (0.5 + y * polynomial(y * y, _series(xp, [1] * len(_EVEN))))
    return tail + added(1.0 / (x + j) / (x + j) for j in reversed(range(shift)))


_STEP_IN_A = derivative_in("a", _digamma_step)
_DIGAMMA_STEP = elementwise(
    _digamma_step, derivative=lambda xp, a, b: (_STEP_IN_A(xp, a=a, b=b), _trigamma(xp, a + b))
)


def _log_beta_partials(xp: Math, a: Array, b: Array) -> tuple[Array, ...]:
    def partial(own: Array, other: Array) -> Array:
        largest = LARGEST[xp.working_dtype]
        step = xp.apply(_DIGAMMA_STEP, a=at_most(xp, own, largest), b=at_most(xp, other, largest))
        step = xp.where(own == math.inf, 0.0, xp.where(other == math.inf, math.inf, step))
        return -xp.where(own == 0.0, math.inf, step) * nan_unless(xp, (a >= 0.0) & (b >= 0.0))

    return partial(a, b), partial(b, a)


LOG_BETA = elementwise(
    _log_beta,
    derivative=_log_beta_partials,
    bounds=Bounds(value=24, first=12, second=24, half=0.505),
)


@public(LOG_BETA)
def log_beta(
    a: Data[ArrayT], b: ArrayLike, /, *, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Compute log B(a, b), the logarithm of the beta function Γ(a)·Γ(b) / Γ(a + b).

    It holds where either argument, or both, is huge or tiny. An argument of 0 gives inf, and a
    negative one NaN.

    Parameters
    ----------
    a, b : array_like
        Positive numbers. They broadcast together.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.
    out : array, optional
        An array to write the result into. It must have the result's shape and dtype.

    Returns
    -------
    array
        The values, in the broadcast shape.

    Examples
    --------
    >>> log_beta(np.array([2.0, 1e30]), 3.0)
    array([  -2.48490665, -206.53951119])
    """
    return dispatch(LOG_BETA, a=a, b=b, dtype=dtype, out=out)
