"""Reductions that can be computed in parts, such as tiles or a lazy library's blocks."""

from collections.abc import Sequence
from typing import NamedTuple

from arrayops._base.typing import Array
from arrayops._formula.primitives import Formula, Math


class Reducer(NamedTuple):
    """Three formulas that give a row's value from the states of the row's parts.

    Parts are combined in their order along the row, so the result never depends on which thread or
    worker finished first.
    """

    state: tuple[str, ...]
    """The names of the numbers that sum up a part."""
    init: Formula
    """Takes the operands along one part of a row, and returns that part's state."""
    combine: Formula
    """Takes a row of states, by name, and returns the state of all those parts together."""
    finish: Formula
    """Takes the state of a whole row, and returns its value."""

    def combine_and_finish(self, xp: Math, **states: Array) -> Sequence[Array]:
        return (self.finish(xp, *self.combine(xp, **states)),)


def _total(xp: Math, terms: Array) -> tuple[Array]:
    return (xp.row_sum(terms),)


def _largest(xp: Math, terms: Array) -> tuple[Array]:
    return (xp.row_max(terms),)


def _itself(xp: Math, state: Array) -> Array:
    return state


SUM = Reducer(("terms",), _total, _total, _itself)
MAX = Reducer(("terms",), _largest, _largest, _itself)
