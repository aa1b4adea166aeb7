"""Exact sums that track the sizes of their terms, from which the error allowances follow."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arrayops.conformance._reference.arithmetic import Arithmetic, floats
from arrayops.conformance._reference.formats import Array

ULPS_PER_EXPONENT = 4
"""The error that rounding t may cause in exp(t), in ULPs per unit of |t|."""

# The cap on |t|. Here exp(-t) is 0 in every format, and more slack would accept any result.
_VANISHED = 2000


class Terms:
    """An array of exact sums, and one field for each of the three allowances.

    ``slack``: ULPs of the working type, owed to a rounded exponent.
    ``size``: the sum of the terms' sizes, whose ULP is the unit of error.
    ``vanishing``: the share of ``size`` with a factor below the smallest normal number.
    """

    def __init__(
        self, m: Arithmetic, value: Any, size: Any, slack: Any = 0.0, vanishing: Any = 0.0
    ) -> None:
        self.m = m
        self.value, self.size, self.slack, self.vanishing = np.broadcast_arrays(
            value, size, slack, vanishing
        )

    def __neg__(self) -> "Terms":
        return Terms(self.m, -self.value, self.size, self.slack, self.vanishing)

    def __add__(self, other: "Terms") -> "Terms":
        size = self.size + other.size

        def mean(ours: Array, theirs: Array) -> Array:
            if np.all(ours == theirs):
                return ours
            return floats(self.m.ratio(self.size * ours + other.size * theirs, size))

        slack, vanishing = mean(self.slack, other.slack), mean(self.vanishing, other.vanishing)
        return Terms(self.m, self.value + other.value, size, slack, vanishing)

    def __mul__(self, other: "Terms") -> "Terms":
        return Terms(
            self.m,
            self.value * other.value,
            self.size * other.size,
            np.maximum(self.slack, other.slack),
            1 - (1 - self.vanishing) * (1 - other.vanishing),
        )

    def moved(self, move: Callable[[Array], Array]) -> "Terms":
        """Apply a function that only moves, repeats or zeroes entries."""
        fields = (self.value, self.size, self.slack, self.vanishing)
        return Terms(self.m, *map(move, fields))

    def summed(self, add_up: Callable[[Array], Array]) -> "Terms":
        """Apply a function that adds entries together."""
        size = add_up(self.size)

        def mean(field: Array) -> Array | float:
            if not field.any():
                return 0.0
            return floats(self.m.ratio(add_up(np.asarray(self.size * field)), size))

        return Terms(self.m, add_up(self.value), size, mean(self.slack), mean(self.vanishing))


def term(m: Arithmetic, value: Any, slack: Any = 0.0) -> Terms:
    """A single term: nothing cancels in it, so it is judged by its own ULP."""
    return Terms(m, value, abs(value), slack)


def may_vanish(terms: Terms) -> Terms:
    """Mark a factor of the chain rule, so that a gradient may drop it where it is subnormal."""
    below = np.maximum(floats(terms.size < terms.m.tiny), terms.vanishing)
    return Terms(terms.m, terms.value, terms.size, terms.slack, below)


def exponent_slack(t: Any, ulps: float = ULPS_PER_EXPONENT) -> Array:
    """The allowance of exp(t) where t had to be rounded first."""
    return np.asarray(ulps * np.fmin(np.abs(floats(t)), _VANISHED))
