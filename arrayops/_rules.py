"""The two ways to state a derivative."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, TypeAlias

from arrayops._formula import Formula, Math
from arrayops._types import Array


@dataclass(frozen=True)
class Partials:
    """For an op that gives one number for each entry or row: both modes follow from these."""

    partials: Formula
    """Returns the partial derivative in each differentiable operand, by name."""

    def vjp(self, xp: Math, grad: Array, /, **operands: Any) -> Mapping[str, Array]:
        return {name: grad * partial for name, partial in self.partials(xp, **operands).items()}

    def jvp(self, xp: Math, tangents: Mapping[str, Array], **operands: Any) -> Array:
        partials = self.partials(xp, **operands)
        return reduce(add, [xp.row_sum(partials[name] * tangents[name]) for name in tangents])


@dataclass(frozen=True)
class Products:
    """For any other op: the products of its Jacobian with a vector, from either side."""

    vjp: Formula
    """Takes the cotangent and the operands; returns each operand's gradient, by name."""
    jvp: Formula
    """Takes some operands' tangents, by name, and the operands; returns the result's tangent."""


Rule: TypeAlias = Partials | Products
