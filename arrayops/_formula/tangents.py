"""Differentiates an elementwise graph in one operand, by carrying a tangent beside each value."""

from collections.abc import Callable
from typing import Any, NamedTuple

from arrayops._base.typing import Array
from arrayops._formula.graph import Graph
from arrayops._formula.primitives import Math, added


class _Dual(NamedTuple):
    value: Array
    tangent: Array | None = None
    """None stands for 0, and adds no term."""


# For each argument of a primitive: its term in the tangent, from xp, that argument's tangent, the
# result and the arguments.
_TERMS: dict[str, tuple[Callable[..., Array], ...]] = {
    "add": (lambda xp, d, *_: d, lambda xp, d, *_: d),
    "subtract": (lambda xp, d, *_: d, lambda xp, d, *_: -d),
    "multiply": (lambda xp, d, z, x, y: d * y, lambda xp, d, z, x, y: x * d),
    "divide": (lambda xp, d, z, x, y: d / y, lambda xp, d, z, x, y: -z * (d / y)),
    "negative": (lambda xp, d, *_: -d,),
    "nonpositive": (lambda xp, d, *_: d,),
    "exp": (lambda xp, d, z, x: d * z,),
    "expm1": (lambda xp, d, z, x: d * xp.exp(x),),
    "log": (lambda xp, d, z, x: d / x,),
    "log1p": (lambda xp, d, z, x: d / (1.0 + x),),
    "sqrt": (lambda xp, d, z, x: 0.5 * d / z,),
}
_FLAT = ("round", "less", "equal", "and", "or", "not", "isnan", "isinf", "isfinite")


class _Tangents(Math):
    def __init__(self, xp: Math) -> None:
        super().__init__(xp.working_dtype)
        self._xp = xp

    def constant(self, value: float) -> _Dual:
        return _Dual(self._xp.constant(value))

    def call(self, primitive: str, *args: Any, reverse: bool = False) -> _Dual:
        xp, (values, tangents) = self._xp, zip(*args, strict=True)
        result = xp.call(primitive, *values)
        if primitive in _FLAT or all(each is None for each in tangents):
            return _Dual(result)
        if primitive == "where":
            return _Dual(
                result, xp.where(values[0], *[0.0 if d is None else d for d in tangents[1:]])
            )
        terms = zip(_TERMS[primitive], tangents, strict=True)
        return _Dual(
            result, added(term(xp, d, result, *values) for term, d in terms if d is not None)
        )


def derivatives(xp: Math, graph: Graph, name: str, **operands: Array) -> list[tuple[Array, Array]]:
    """Each of the graph's values, with its derivative in the named operand."""
    duals = {key: _Dual(x, 1.0 if key == name else None) for key, x in operands.items()}
    return graph(_Tangents(xp), **duals)
