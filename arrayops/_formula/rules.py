"""The two ways to state an op's derivative."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from arrayops._base.typing import Array
from arrayops._formula.primitives import Formula, Math, added


class LargePartial(NamedTuple):
    """A partial derivative that is stored as rest · root², because it might overflow.

    Its product with a small cotangent or tangent may still be in range.
    """

    rest: Array
    root: Array


def _times(v: Array, partial: Array | LargePartial) -> Array:
    if isinstance(partial, LargePartial):
        return v * partial.root * partial.rest * partial.root
    return v * partial


@dataclass(frozen=True)
class Partials:
    """The rule of an op that gives one number for each entry or row. Both modes follow from it."""

    partials: Formula
    """Returns the partial derivative in each differentiable operand, by name."""

    def vjp(self, xp: Math, grad: Array, /, **operands: Any) -> Mapping[str, Array]:
        partials = self.partials(xp, **operands)
        return {name: _times(grad, partial) for name, partial in partials.items()}

    def jvp(self, xp: Math, tangents: Mapping[str, Array], /, **operands: Any) -> Array:
        partials = self.partials(xp, **operands)
        return added(xp.row_sum(_times(v, partials[name])) for name, v in tangents.items())


@dataclass(frozen=True)
class Products:
    """The rule of any other op: the products of its Jacobian with a vector, from either side."""

    vjp: Formula
    """Takes the cotangent and the operands; returns each operand's gradient, by name."""
    jvp: Formula
    """Takes some operands' tangents, by name, and the operands; returns the result's tangent."""


Rule: TypeAlias = Partials | Products
