"""Makes a formula's broadcasts explicit, for a library whose own sums lose digits.

Autodiff undoes a broadcast with a sum. For a second derivative it differentiates the formula
itself, and the library would then add a long row's terms one after another.
"""

from typing import Any

from arrayops._base.shapes import padded
from arrayops._base.typing import Array
from arrayops._formula import Math, Value


class _Operand(Value):
    """An array whose operators call the primitives."""

    def __init__(self, xp: Any, array: Array) -> None:
        self.tracer, self.array = xp, array


class ExplicitBroadcasts(Math):
    def __init__(self, inner: Math, namespace: Any) -> None:
        super().__init__(inner.working_dtype)
        self._inner, self._namespace = inner, namespace

    def evaluate(self, formula: Any, operands: dict[str, Any]) -> list[Array]:
        wrapped = {name: self._wrapped(x) for name, x in operands.items()}
        return [*map(_unwrapped, formula(self, **wrapped))]

    def call(self, primitive: str, *args: Array, reverse: bool = False) -> Array:
        shapes = [tuple(x.array.shape) for x in args if isinstance(x, _Operand)]
        ndim = max(map(len, shapes), default=0)
        sizes = zip(*[padded(shape, ndim) for shape in shapes], strict=True)
        shape = tuple([max([size or 1 for size in each]) for each in sizes])
        arrays = [
            self._namespace.stretched(x.array, shape) if isinstance(x, _Operand) else x
            for x in args
        ]
        return self._wrapped(self._inner.call(primitive, *arrays, reverse=reverse))

    def apply(self, op: Any, /, **operands: Any) -> Array:
        arrays = {name: _unwrapped(x) for name, x in operands.items()}
        result = self._inner.apply(op, **arrays)
        return tuple(map(self._wrapped, result)) if type(result) is tuple else self._wrapped(result)

    def _wrapped(self, x: Any) -> Any:
        return _Operand(self, x) if hasattr(x, "shape") else x


def _unwrapped(x: Any) -> Any:
    return x.array if isinstance(x, _Operand) else x
