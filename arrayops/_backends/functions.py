"""Our own exp, log and broadcast, for a library whose versions lose too many digits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from arrayops._base.dtypes import LARGEST, SMALLEST_NORMAL
from arrayops._base.typing import Array
from arrayops._formula import polynomial
from arrayops._formula.coefficients import EXP, LOG

_LN2 = math.log(2)
# The first part has so few digits that its product with any exponent is exact.
_LN2_PARTS = {
    "float32": (0.693145751953125, 1.4286068203094173e-06),
    "float64": (0.6931471803691238, 1.9082149292705877e-10),
}


class _Math:
    """The adapter's functions in one dtype, with numbers allowed where arrays are wanted."""

    def __init__(self, adapter: Any, like: Array) -> None:
        self.xp, self.dtype = adapter.core_xp, adapter.dtype_name(like)
        self._target = {"dtype": like.dtype, "device": adapter.placement(like)}

    def array(self, x: Array) -> Array:
        return self.xp.full((), x, **self._target) if type(x) is float else x

    def where(self, condition: Array, x: Array, y: Array) -> Array:
        return self.xp.where(condition, self.array(x), self.array(y))

    def power_of_two(self, exponent: Array) -> Array:
        return self.xp.pow(self.array(2.0), exponent)


def _exp(m: _Math, x: Array) -> Array:
    """2^k·e^r, where k is a whole number and |r| is at most ln(2) / 2."""
    least, most = math.log(SMALLEST_NORMAL[m.dtype]) - 40.0, math.log(LARGEST[m.dtype]) + 0.5
    x = m.where(x < least, least, m.where(x > most, most, x))
    k, (high, low) = m.xp.round(x * (1 / _LN2)), _LN2_PARTS[m.dtype]
    r = (x - k * high) - k * low
    series = 1.0 + (r + r * r * polynomial(r, EXP[m.dtype]))
    # 2^k alone could leave the normal range, so a part of it goes into the series.
    is_large = x > 0.0
    power = m.power_of_two(k + m.where(is_large, -2.0, 64.0))
    return series * m.where(is_large, 4.0, 2.0**-64) * power


def _expm1(m: _Math, x: Array) -> Array:
    half = 0.5 * x  # x/2 is within the series' range wherever e^x - 1 would cancel.
    near = x + (0.5 * x * x) * polynomial(half, EXP[m.dtype])  # 2(e^half - 1)
    return m.where(m.xp.abs(x) < _LN2, near + 0.25 * near * near, m.xp.exp(x) - 1.0)


def _log1p_near_zero(m: _Math, x: Array) -> Array:
    """log1p(x) for x in [-1/2, 1], as 2 atanh(s). Using 2s = x - s·x keeps the first term exact."""
    s = x / (2.0 + x)
    return x + s * (s * s * polynomial(s * s, LOG[m.dtype]) - x)


def _log(m: _Math, x: Array) -> Array:
    """k·ln 2 + log(x / 2^k). The library's own log only has to find k."""
    shift = m.where(x < 2.0**-64, 64.0, m.where(x > 2.0**64, -64.0, 0.0))  # keeps 2^-k normal
    scaled = x * m.power_of_two(shift)
    rough = m.xp.of_library("log")(scaled)
    k, (high, low) = m.xp.round(rough * (1 / _LN2)), _LN2_PARTS[m.dtype]
    rest = _log1p_near_zero(m, scaled * m.power_of_two(-k) - 1.0)
    return m.where(m.xp.isfinite(rough), (k - shift) * high + (rest + (k - shift) * low), rough)


def _log1p(m: _Math, x: Array) -> Array:
    return m.where((x > -0.5) & (x < 1.0), _log1p_near_zero(m, x), m.xp.log(1.0 + x))


def _tanh(m: _Math, x: Array) -> Array:
    e = m.xp.expm1(-2.0 * m.xp.abs(x))
    negative = e / (2.0 + e)
    return m.where(x > 0.0, -negative, m.where(x < 0.0, negative, x))


def _times_sech_squared(m: _Math, x: Array, v: Array) -> Array:
    e = m.xp.exp(2.0 * m.where(x > 0.0, -x, x))
    return v * (4.0 * e / ((1.0 + e) * (1.0 + e)))


OWN_FUNCTIONS: dict[str, tuple[Callable[..., Array], Callable[..., Array]]] = {
    "exp": (_exp, lambda m, x, v: v * m.xp.exp(x)),
    "expm1": (_expm1, lambda m, x, v: v * m.xp.exp(x)),
    "log": (_log, lambda m, x, v: v / x),
    "log1p": (_log1p, lambda m, x, v: v / (1.0 + x)),
    "tanh": (_tanh, _times_sech_squared),
}
"""Each function, and its derivative times v."""


@dataclass(frozen=True, eq=False)
class _WithRule(ABC):
    """A function of one array. It is a `Differentiable`, so autodiff uses the rules given here."""

    adapter: Any

    has_derivative = (True,)

    def __call__(self, x: Array) -> Array:
        adapter = self.adapter
        return adapter.differentiate(self, [x]) if adapter.is_recording([x]) else self.value([x])

    @abstractmethod
    def value(self, arrays: Sequence[Array]) -> Array: ...

    @abstractmethod
    def gradient(self, x: Array, grad: Array) -> Array: ...

    def forward(self, arrays: Sequence[Array], wanted: Sequence[bool]) -> tuple[Array, tuple[()]]:
        return self.value(arrays), ()

    def vjp(
        self, arrays: Sequence[Array], grad: Array, wanted: Sequence[bool], statistics: Any = ()
    ) -> list[Array | None]:
        with self.adapter.isolated(grad):  # autodiff calls this later, under other settings
            return [self.gradient(arrays[0], grad) if wanted[0] else None]


@dataclass(frozen=True, eq=False)
class OwnFunction(_WithRule):
    """Its derivative is the function's exact one, and not that of the series."""

    name: str

    def value(self, arrays: Sequence[Array]) -> Array:
        with self.adapter.isolated(arrays[0]):
            return OWN_FUNCTIONS[self.name][0](_Math(self.adapter, *arrays), *arrays)

    def gradient(self, x: Array, grad: Array) -> Array:
        return OWN_FUNCTIONS[self.name][1](_Math(self.adapter, x), x, grad)

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Array]) -> Array:
        return self.vjp(arrays, tangents[0], [True])[0]


@dataclass(frozen=True, eq=False)
class Broadcast(_WithRule):
    """Stretches axes of size 1. Its gradient is summed as a tree, and not by the library."""

    sizes: Mapping[int, int]
    """By axis, counted from the end."""

    def value(self, arrays: Sequence[Array]) -> Array:
        (x,) = arrays
        shape = [self.sizes.get(axis, size) for axis, size in enumerate(x.shape, -x.ndim)]
        return self.adapter.core_xp.of_library("broadcast_to")(x, tuple(shape))

    def gradient(self, x: Array, grad: Array) -> Array:
        for axis in self.sizes:
            grad = self.adapter.execution_part.sum(grad, axis, False)
        return grad

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Array]) -> Array:
        return self(tangents[0])
