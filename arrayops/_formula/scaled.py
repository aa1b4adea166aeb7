"""Exponentials that stay accurate where they would underflow.

e^t becomes subnormal, and loses digits, before its product with a large factor does. So a tiny
exponential is computed as e^(t + 40), and the missing e^-40 is multiplied in last.
"""

import math
from dataclasses import dataclass
from typing import Any

from arrayops._base.forks import cached_property
from arrayops._base.typing import Array

# e^-80 is still a normal float32. e^-40 is below float64's precision, so log1p(e^t) equals e^t both
# before and after the shift.
_TAIL, _SHIFT = -80.0, 40.0


@dataclass
class Scaled:
    """The number significand · factor, where the factor is 1 except far in the tail.

    Products and quotients act on the significand. Write it to the left of an array, since some
    libraries refuse an unknown type on their right.
    """

    xp: Any
    significand: Array
    factor: Array

    @cached_property
    def value(self) -> Array:
        """The number as an ordinary array."""
        return self.significand * self.factor

    def __mul__(self, other: Array) -> "Scaled":
        return Scaled(self.xp, self.significand * other, self.factor)

    __rmul__ = __mul__

    def __truediv__(self, other: Array) -> "Scaled":
        return Scaled(self.xp, self.significand / other, self.factor)

    def over_bounded(self, other: Array) -> "Scaled":
        """The quotient by a number from 1 to 2^20, as in `xp.divide_bounded`."""
        return Scaled(self.xp, self.xp.divide_bounded(self.significand, other), self.factor)

    def log1p(self) -> "Scaled":
        return Scaled(self.xp, self.xp.log1p(self.significand), self.factor)

    def replaced(self, condition: Array, other: Array) -> "Scaled":
        """This number, or the ordinary array `other` where the condition holds."""
        where = self.xp.where
        significand = where(condition, other, self.significand)
        return Scaled(self.xp, significand, where(condition, 1.0, self.factor))


def tail_shift(xp: Any, t: Array) -> Array:
    """What to add to the exponent t, so that its exponential is the significand of e^t."""
    return xp.where(t < _TAIL, _SHIFT, 0.0)


def tail_factor(xp: Any, t: Array) -> Array:
    """The factor of e^t, which undoes `tail_shift`."""
    return xp.where(t < _TAIL, math.exp(-_SHIFT), 1.0)


def normalising_power(xp: Any, size: Array) -> Array:
    """The power of two that brings a size to between 1/2 and 1, or as near as a normal one can.

    It is 1 for a size that is 0 or not finite.
    """
    size, power = xp.where(xp.isfinite(size) & (size > 0.0), size, 1.0), 1.0
    widest = (511, 256, 128, 64) if xp.working_dtype == "float64" else (63,)
    for binades in (*widest, 32, 16, 8, 4, 2, 1):
        up, down = 2.0**binades, 2.0**-binades
        factor = xp.where(size > 0.5 * up, down, xp.where(size > down, 1.0, up))
        size, power = size * factor, factor * power
    return power


def rescaled(xp: Any, x: Array, scale: Array) -> Array:
    """x · scale. A scale of 0 stands for 1 / inf: it makes an infinite x ±1, and any other 0."""
    return xp.rarely(scale == 0.0, _sign_if_infinite, x * scale, x=x)


def _sign_if_infinite(xp: Any, x: Array) -> Array:
    return xp.where(xp.isinf(x), xp.where(x > 0.0, 1.0, -1.0), 0.0 * x)
