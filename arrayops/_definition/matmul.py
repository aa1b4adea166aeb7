"""The family of ops that pair each row of a with each column of b, as `matmul` does.

a is viewed as (..., n, k, 1) and b as (..., 1, k, m), and the formula reduces along k.
"""

from dataclasses import dataclass

from arrayops._base.dtypes import Arguments, Shape
from arrayops._base.shapes import broadcast, collapsed, padded
from arrayops._definition.op import Frame, Op


@dataclass(frozen=True, eq=False, kw_only=True)
class Matmul(Op):
    data: tuple[str, ...] = ("a", "b")

    def check(self, arguments: Arguments, dtype: str) -> None:
        shapes = self.shapes_in(arguments)
        for name, shape in shapes.items():
            if not shape:
                raise ValueError(f"{name} has no axes; pass a vector, a matrix or a batch of them")
        a, b = self.align(arguments).values()
        listed = f"the shapes of a {shapes['a']} and b {shapes['b']}"
        if a[-1] != b[-2]:
            raise ValueError(f"{listed} do not fit; give a as many columns as b has rows")
        try:
            broadcast({"a": a[:-2], "b": b[:-2]})
        except ValueError:
            raise ValueError(
                f"{listed} do not broadcast; make the sizes of their batch axes equal or 1"
            ) from None

    def delivered_shape(self, arguments: Arguments) -> Shape | None:
        *batch, n, m = self.frame(arguments).result_shape
        return (*batch, *(size for name, size in (("a", n), ("b", m)) if arguments[name].ndim > 1))

    def align(self, arguments: Arguments) -> dict[str, Shape]:
        a, b = self.shapes_in(arguments).values()
        ndim = max(len(a), len(b), 2)
        return {"a": padded(a, ndim), "b": padded((*b, 1) if len(b) == 1 else b, ndim)}

    def frame(self, arguments: Arguments) -> Frame:
        a, b = self.align(arguments).values()
        views = {"a": (*a, 1), "b": (*b[:-2], 1, *b[-2:])}
        shape = broadcast(views)
        operands = {name: (name, view) for name, view in views.items()}
        shapes = collapsed(shape, (-2,)), (*shape[:-2], shape[-1])
        return Frame(operands, {}, shape, (-2,), *shapes, is_pairwise=True, reuses_terms=True)
