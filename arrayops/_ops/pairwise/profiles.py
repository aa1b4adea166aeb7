"""The Matérn correlation 2^(1-ν)/Γ(ν) · z^ν K_ν(z), as a function of s = z²/2ν.

Derivatives are taken in the squared distance s. Differentiating through √s would make the gradient
at equal points NaN, and guarding the square root would make the second derivative 0.
"""

import math
from typing import NamedTuple, Protocol

from arrayops._base.typing import Array
from arrayops._definition import Op, Rowwise
from arrayops._formula import Math, Numbers, Partials, Products, polynomial, tail_factor, tail_shift
from arrayops._ops.pairwise.bessel import Constants, unpacked
from arrayops._ops.pairwise.distances import DIRECTION, guarded_sqrt, guarded_sqrt_slope
from arrayops._ops.pairwise.smoothness import log_slope_in_nu, parts

CLOSED_FORMS = (0.5, 1.5, 2.5, math.inf)


class Profile(Protocol):
    """The correlation for one ν, as a function of the squared distance s.

    `correlation` and `gradient` leave out the factor `tail`, which is 1 except for distant points.
    The caller multiplies it in last, so that a tiny correlation keeps its digits.
    """

    def tail(self, xp: Math, s: Array) -> Array: ...

    def correlation(self, xp: Math, s: Array) -> Array: ...

    def gradient(self, xp: Math, s: Array, offset: Array) -> tuple[Array, Array]:
        """The gradient in `offset`, as two factors: one for the pair, one for each feature."""


def _significand(xp: Math, t: Array) -> Array:
    """e^t without its `tail_factor`, which is multiplied in after the amplitude."""
    return xp.exp(xp.nonpositive(t + tail_shift(xp, t)))


def profile(nu: "float | Numbers | Array | FormulaProfile") -> Profile:
    return _AnyOrder(nu) if isinstance(nu, Numbers) else log_profile(nu)


def log_profile(nu: "float | Array | FormulaProfile") -> "_Closed | ArrayOrder | FormulaProfile":
    """A profile that also has `log` and `log_gradient`, which hold where the kernel underflows."""
    if isinstance(nu, FormulaProfile):
        return nu
    return _Closed(nu) if isinstance(nu, float) else ArrayOrder(nu)


class FormulaProfile(NamedTuple):
    """A user's profile, which a kernel's formula takes in place of ν."""

    value: Op
    log_value: Op
    options: dict[str, Array]

    def tail(self, xp: Math, s: Array) -> Array:
        return 1.0

    def correlation(self, xp: Math, s: Array) -> Array:
        return xp.apply(self.value, **{self.value.data[0]: s}, **self.options)

    def gradient(self, xp: Math, s: Array, offset: Array) -> tuple[Array, Array]:
        (name,) = self.value.data
        return self.value.rule.vjp(xp, 2.0, **{name: s}, **self.options)[name], offset

    def log(self, xp: Math, s: Array) -> Array:
        return self._replace(value=self.log_value).correlation(xp, s)

    def log_gradient(self, xp: Math, s: Array, offset: Array) -> tuple[Array, Array]:
        return self._replace(value=self.log_value).gradient(xp, s, offset)


# Closed forms, for ν = 0.5, 1.5, 2.5 and inf. Each is a polynomial times an exponential.


def _exponent(xp: Math, x: Array, nu: float) -> Array:
    return -x if nu == math.inf else -guarded_sqrt(xp, x)


def _correlation(xp: Math, x: Array, nu: float) -> Array:
    """The correlation without its tail factor, at x = z². For ν = inf, the correlation is e^-x."""
    t = _exponent(xp, x, nu)
    if nu == 1.5:
        return (1.0 - t) * _significand(xp, t)
    if nu == 2.5:
        return (1.0 + (x * (1 / 3) - t)) * _significand(xp, t)
    return _significand(xp, t)


def _correlation_slope(xp: Math, x: Array, nu: float) -> Array:
    if nu == math.inf:
        return -xp.apply(_CORRELATION, x=x, nu=nu)
    if nu == 0.5:  # the true slope is infinite at 0, but only multiplies an offset of 0 there
        return -xp.apply(_CORRELATION, x=x, nu=nu) * guarded_sqrt_slope(xp, x)
    return xp.apply(_CORRELATION, x=x, nu=nu - 1) * (-0.25 / (nu - 1))


_CORRELATION: Op = Op(
    name="correlation",
    constants=("nu",),
    value=_correlation,
    rule=Partials(lambda xp, x, nu: {"x": _correlation_slope(xp, x, nu)}),
)


class _Closed(NamedTuple):
    nu: float

    @property
    def _stretch(self) -> float:
        """The factor that turns s into the argument of `_CORRELATION`."""
        return 0.5 if self.nu == math.inf else 2 * self.nu

    def tail(self, xp: Math, s: Array) -> Array:
        return tail_factor(xp, _exponent(xp, self._stretch * s, self.nu))

    def correlation(self, xp: Math, s: Array) -> Array:
        return xp.apply(_CORRELATION, x=self._stretch * s, nu=self.nu)

    def gradient(self, xp: Math, s: Array, offset: Array) -> tuple[Array, Array]:
        if self.nu == 0.5:  # this correlation is smooth in the distance, but not in s
            return -self.correlation(xp, s), xp.apply(DIRECTION, x=offset)
        return 2 * self._stretch * _correlation_slope(xp, self._stretch * s, self.nu), offset

    def log(self, xp: Math, s: Array) -> Array:
        if self.nu == math.inf:
            return -0.5 * s
        z = math.sqrt(self._stretch) * guarded_sqrt(xp, s)
        if self.nu == 0.5:
            return -z
        return xp.log1p(z if self.nu == 1.5 else z + s * (5 / 3)) - z

    def log_gradient(self, xp: Math, s: Array, offset: Array) -> tuple[Array, Array]:
        if self.nu in (0.5, math.inf):
            return -1.0, xp.apply(DIRECTION, x=offset) if self.nu == 0.5 else offset
        z = math.sqrt(self._stretch) * guarded_sqrt(xp, s)
        if self.nu == 1.5:
            return -3.0 / (1.0 + z), offset
        return -1.0 / (0.6 + s / (1.0 + z)), offset


# Any other ν. bessel.py describes the near and far forms, and computes their coefficients.


def _debye(xp: Math, s: Array, constants: Constants) -> tuple[Array, Array]:
    """Return ρ and the exponent of Debye's leading term, both at max(s, s₀)."""
    s, nu = xp.where(s < constants.edge, constants.edge, s), constants.nu
    rho = xp.sqrt(1.0 + s * (2.0 / nu))
    half_decay = s / (1.0 + rho)  # equals ν(ρ - 1)/2, but does not cancel for a large ν
    return rho, xp.nonpositive((nu - 0.5) * xp.log1p(half_decay / nu) - 2.0 * half_decay)


def _derivative(xp: Math, s: Array, nu: Numbers, order: int) -> Array:
    """The correlation (order 0), its slope in s (1), or s times its curvature (2).

    Each is returned without the tail factor.
    """
    constants, orders = unpacked(nu, xp.working_dtype)
    at_zero, c, p, q, r = orders[order]
    is_zero, is_near = s < xp.smallest_normal, s < constants.edge

    close = xp.where(is_near & ~is_zero, s, constants.edge)
    w, log_power = (
        close * (1.0 / constants.edge),
        constants.mu * (xp.log(close) - constants.log_edge),
    )
    near = polynomial(w, p) + polynomial(w, q) * (xp.expm1(log_power) * (1.0 / constants.mu))
    near = near + c * xp.exp(log_power) / close if order else xp.where(near > 1.0, 1.0, near)

    rho, exponent = _debye(xp, s, constants)
    factor = polynomial(2.0 * constants.rho_at_edge / rho - 1.0, r)
    for _ in range(order):
        factor = factor * (2.0 / (1.0 + rho))
    far = (factor * s if order == 2 else factor) * _significand(xp, exponent)
    return xp.where(is_zero, at_zero, xp.where(is_near, near, far))


_ANY_CORRELATION = Op(
    name="any_correlation",
    value=lambda xp, x, nu: _derivative(xp, x, nu, 0),
    rule=Partials(lambda xp, x, nu: {"x": _derivative(xp, x, nu, 1)}),
)


def _hessian_product(xp: Math, v: Array, x: Array, nu: Numbers) -> Array:
    """The correlation's Hessian in the offset x, times v.

    It uses the unit vector and s times the curvature, because for a small ν the curvature alone
    overflows near 0.
    """
    s, u = xp.row_sum(x * x), xp.apply(DIRECTION, x=x)
    along = u * xp.row_sum(u * v)
    return 2.0 * _derivative(xp, s, nu, 1) * v + 4.0 * _derivative(xp, s, nu, 2) * along


_ANY_GRADIENT = Rowwise(
    name="any_gradient",
    value=lambda xp, x, nu: 2.0 * _derivative(xp, xp.row_sum(x * x), nu, 1) * x,
    rule=Products(
        vjp=lambda xp, grad, x, nu: {"x": _hessian_product(xp, grad, x, nu)},
        jvp=lambda xp, tangents, x, nu: _hessian_product(xp, tangents["x"], x, nu),
    ),
)


class _AnyOrder(NamedTuple):
    nu: Numbers

    def tail(self, xp: Math, s: Array) -> Array:
        return tail_factor(xp, _debye(xp, s, unpacked(self.nu, xp.working_dtype)[0])[1])

    def correlation(self, xp: Math, s: Array) -> Array:
        return xp.apply(_ANY_CORRELATION, x=s, nu=self.nu)

    def gradient(self, xp: Math, s: Array, offset: Array) -> tuple[Array, Array]:
        return 1.0, xp.apply(_ANY_GRADIENT, x=offset, nu=self.nu)


# A ν that is an array. smoothness.py has its formula.


def _array_correlation(xp: Math, x: Array, nu: Array) -> Array:
    exponent, factor = parts(xp, x, nu, "exponent", "factor")
    return factor * _significand(xp, exponent)


def _array_slope(xp: Math, x: Array, nu: Array) -> Array:
    exponent, slope = parts(xp, x, nu, "exponent", "slope")
    return slope * _significand(xp, exponent)


_ARRAY_CORRELATION = Op(
    name="array_correlation",
    parameters=("nu",),
    value=_array_correlation,
    rule=Partials(
        lambda xp, x, nu: {"x": _array_slope(xp, x, nu), "nu": ArrayOrder(nu).slope_in_nu(xp, x)}
    ),
)


class ArrayOrder(NamedTuple):
    nu: Array

    def tail(self, xp: Math, s: Array) -> Array:
        return tail_factor(xp, *parts(xp, s, self.nu, "exponent"))

    def correlation(self, xp: Math, s: Array) -> Array:
        return xp.apply(_ARRAY_CORRELATION, x=s, nu=self.nu)

    def gradient(self, xp: Math, s: Array, offset: Array) -> tuple[Array, Array]:
        return 2.0 * _array_slope(xp, s, self.nu), offset

    def slope_in_nu(self, xp: Math, s: Array) -> Array:
        return self.log_slope_in_nu(xp, s) * self.correlation(xp, s)

    def log(self, xp: Math, s: Array) -> Array:
        exponent, factor = parts(xp, s, self.nu, "exponent", "factor")
        return exponent + xp.log(factor)

    def log_gradient(self, xp: Math, s: Array, offset: Array) -> tuple[Array, Array]:
        factor, slope = parts(xp, s, self.nu, "factor", "slope")
        return 2.0 * slope / factor, offset

    def log_slope_in_nu(self, xp: Math, s: Array) -> Array:
        return log_slope_in_nu(xp, s, self.nu)
