"""The two ways to state a derivative."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from arrayops._base.dtypes import Array
from arrayops._formula.primitives import Formula, Math, added


class Huge(NamedTuple):
    """A partial rest·root², which may overflow where its product with a small vector does not."""

    rest: Array
    root: Array


def _times(v: Array, partial: Array | Huge) -> Array:
    if isinstance(partial, Huge):
        return v * partial.root * partial.rest * partial.root
    return v * partial


@dataclass(frozen=True)
class Partials:
    """For an op that gives one number for each entry or row: both modes follow from these."""

    partials: Formula
    """Returns the partial derivative in each differentiable operand, by name."""

    def vjp(self, xp: Math, grad: Array, /, **operands: Any) -> Mapping[str, Array]:
        partials = self.partials(xp, **operands)
        return {name: _times(grad, partial) for name, partial in partials.items()}

    def jvp(self, xp: Math, tangents: Mapping[str, Array], **operands: Any) -> Array:
        partials = self.partials(xp, **operands)
        return added(xp.row_sum(_times(v, partials[name])) for name, v in tangents.items())


@dataclass(frozen=True)
class Products:
    """For any other op: the products of its Jacobian with a vector, from either side."""

    vjp: Formula
    """Takes the cotangent and the operands; returns each operand's gradient, by name."""
    jvp: Formula
    """Takes some operands' tangents, by name, and the operands; returns the result's tangent."""


Rule: TypeAlias = Partials | Products
