"""The two number systems that a reference formula runs in: float64 and mpmath."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import mpmath
import numpy as np
import numpy.typing as npt

from arrayops.conformance._reference.formats import Array

Axes = tuple[int, ...]
Function = Callable[[Any], Array]

PERIOD = 13
"""In a case with ``copies``, every axis of this length is tiled that many times for the op."""


class Arithmetic:
    """Arithmetic in float64, whose 29 extra bits make it a reference for float32 and 16 bits.

    Formulas name their instance ``m``. ``tiny`` is the smallest normal number of the working type
    under test. ``copies`` lets a short periodic row stand for one too long for mpmath.
    """

    exp: Function = np.exp
    expm1: Function = np.expm1
    log: Function = np.log
    log1p: Function = np.log1p
    sqrt: Function = np.sqrt
    tanh: Function = np.tanh
    erfc: Function = staticmethod(np.vectorize(math.erfc, otypes=[float]))
    gamma: Function = staticmethod(np.vectorize(math.gamma, otypes=[float]))
    lgamma: Function = staticmethod(np.vectorize(math.lgamma, otypes=[float]))

    def __init__(self, tiny: float, copies: int = 1) -> None:
        self.tiny = tiny
        self.copies = copies

    def array(self, values: npt.ArrayLike) -> Array:
        """Convert numbers, or decimal strings, to this number system."""
        return np.asarray(values).astype(np.float64)

    def binade(self, size: Array) -> Array:
        """The largest power of two that is at most ``size``, or 0 for 0."""
        return np.where(size == 0, 0, np.ldexp(0.5, np.frexp(size)[1]))

    def bessel_k(self, order: Array, z: Array) -> Array:
        """∫ e^(-z·cosh t)·cosh(order·t) dt by the trapezoid rule, for orders up to 3."""
        step, total = np.arccosh(1 + 60 / np.minimum(z, 800)) / 256, 0.5
        for node in range(1, 256):
            t = node * step
            total = total + np.exp(-2 * z * np.sinh(t / 2) ** 2) * np.cosh(order * t)
        return np.asarray(total * step * np.exp(-z))

    def ratio(self, numerator: Any, denominator: Any) -> Array:
        """The quotient, or 0 where the denominator is 0."""
        zero = denominator == 0
        return np.where(zero, self.array(0), np.asarray(numerator) / np.where(zero, 1, denominator))

    def reciprocal(self, x: Array) -> Array:
        """1 / x, which is +inf at 0."""
        return np.where(x == 0, self.array(np.inf), self.ratio(1, x))

    def repeats(self, shape: tuple[int, ...], axes: Axes) -> int:
        """How many entries of a sum along ``axes`` each entry stands for."""
        return self.copies if any(shape[axis] == PERIOD for axis in axes) else 1

    def sum(self, values: Array, axes: Axes) -> Array:
        total = np.sum(values, axes, keepdims=True, initial=self.array(0).item())
        return np.asarray(total * self.repeats(values.shape, axes), dtype=values.dtype)

    def others(self, values: Array, axes: Axes) -> Array:
        """For each entry, the sum of the rest of its row. Total minus entry would cancel."""
        if values.size == 0:
            return values
        front = tuple(range(len(axes)))
        moved = np.moveaxis(values, axes, front)
        rows = moved.reshape(-1, *moved.shape[len(axes) :])
        rest = rows * 0
        rest[1:] += np.cumsum(rows[:-1], axis=0)
        rest[:-1] += np.cumsum(rows[:0:-1], axis=0)[::-1]
        if (repeats := self.repeats(values.shape, axes)) > 1:
            rest = rest * repeats + rows * (repeats - 1)
        return np.moveaxis(rest.reshape(moved.shape), front, axes)


class Multiprecision(Arithmetic):
    """Object arrays of mpmath numbers, whose exponents never overflow, for float64 results."""

    def __init__(self, tiny: float, copies: int = 1) -> None:
        super().__init__(tiny, copies)
        self.exp = _elementwise(CONTEXT.exp)
        self.expm1 = _elementwise(CONTEXT.expm1)
        self.log = _elementwise(lambda x: CONTEXT.nan if x < 0 else CONTEXT.ln(x))
        self.log1p = _elementwise(lambda x: CONTEXT.nan if x < -1 else CONTEXT.log1p(x))
        self.sqrt = _elementwise(lambda x: CONTEXT.nan if x < 0 else CONTEXT.sqrt(x))
        self.tanh = _elementwise(CONTEXT.tanh)
        self.erfc = _elementwise(lambda x: x if x != x else CONTEXT.erfc(x))
        self.gamma = _elementwise(CONTEXT.gamma)
        self.lgamma = _elementwise(CONTEXT.loggamma)

    def array(self, values: npt.ArrayLike) -> Array:
        values = np.asarray(values)
        kept = values if values.dtype.kind in "OU" else values.astype(np.float64)
        return _elementwise(CONTEXT.mpf)(kept)

    def binade(self, size: Array) -> Array:
        return _elementwise(_binade)(size)

    def bessel_k(self, order: Array, z: Array) -> Array:
        return _elementwise(partial(_bessel_k, abs(np.asarray(order).item())))(z)


CONTEXT = mpmath.mp.clone()
CONTEXT.prec = 100
_bessel_k = lru_cache(maxsize=2**14)(CONTEXT.besselk)


def _elementwise(function: Callable[[Any], Any]) -> Function:
    ufunc = np.frompyfunc(function, 1, 1)
    return lambda values: np.asarray(ufunc(values), dtype=object)


def _binade(size: Any) -> Any:
    return CONTEXT.ldexp(0.5, CONTEXT.frexp(size)[1]) if CONTEXT.isnormal(size) else size


def floats(values: Any) -> Array:
    """Convert numbers of either number system to float64."""
    return np.asarray(values).astype(np.float64)
