"""The interface for generating a family of ops' inputs, and helpers that the families share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain
from typing import Protocol

import numpy as np

from arrayops.conformance._cases.case import Case
from arrayops.conformance._reference.formats import FLOAT64, Array, Format

Shape = int | tuple[int, ...]

LARGE_COPIES = 6_000


class Family(Protocol):
    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        """Inputs over the whole range of the format, and where naive formulas fail."""

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        """Calls that together cover every value of a 16-bit format."""

    def samples(self, format: Format) -> Iterator[Case]:
        """Ordinary calls. The first gives an array for every parameter that takes one.

        The last is large enough for a backend to share it among threads; the others are small.
        """

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        """Empty and 0-d arrays."""


class Derived(ABC):
    """A family whose cases are made from another's."""

    @property
    @abstractmethod
    def base(self) -> Family: ...

    @abstractmethod
    def derive(self, case: Case) -> Iterator[Case]: ...

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        return chain.from_iterable(map(self.derive, self.base.hard_cases(format, full)))

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        return chain.from_iterable(map(self.derive, self.base.exhaustive_cases(format)))

    def samples(self, format: Format) -> Iterator[Case]:
        return chain.from_iterable(map(self.derive, self.base.samples(format)))

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        return chain.from_iterable(map(self.derive, self.base.odd_shapes(format)))


def budget(format: Format, full: bool) -> int:
    """The number of points in a sweep. float64 gets fewer, as its mpmath reference is slow."""
    return (60 if format == FLOAT64 else 3000) * (16 if full else 1)


def whole_range(random: np.random.RandomState, format: Format, shape: Shape) -> Array:
    """Numbers of both signs, spread evenly over the binades, subnormal ones included."""
    exponents = random.randint(format.min_exponent - format.precision, format.max_exponent, shape)
    significands = random.uniform(1, 2 - format.epsilon, shape) * random.choice([-1, 1], shape)
    return np.asarray(np.ldexp(significands, exponents))


def underflow_point(format: Format) -> float:
    """The t at which exp(-t) leaves the normal range of the working type."""
    return -math.log(format.working.tiny)
