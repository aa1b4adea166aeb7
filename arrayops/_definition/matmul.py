"""The family of ops that pair each row of a with each column of b, as `matmul` does.

a is viewed as (..., n, k, 1) and b as (..., 1, k, m), and the formula reduces along k.
"""

from dataclasses import dataclass

from arrayops._base.shapes import broadcast, padded, without
from arrayops._base.typing import Arguments, Shape
from arrayops._definition.op import Op, Specs
from arrayops._program import View


@dataclass(frozen=True, eq=False, kw_only=True)
class Matmul(Op):
    data: tuple[str, ...] = ("a", "b")
    reduces: bool = True

    is_pairwise = reuses_terms = True

    def check(self, specs: Specs, options: Arguments, working_dtype: str) -> None:
        for name, spec in specs.items():
            if not spec.shape:
                raise ValueError(f"{name} has no axes; pass a vector, a matrix or a batch of them")
        a, b = self.align(specs, options).values()
        listed = f"the shapes of a {specs['a'].shape} and b {specs['b'].shape}"
        if a[-1] != b[-2]:
            raise ValueError(f"{listed} do not fit; give a as many columns as b has rows")
        try:
            broadcast({"a": a[:-2], "b": b[:-2]})
        except ValueError:
            raise ValueError(
                f"{listed} do not broadcast; make the sizes of their batch axes equal or 1"
            ) from None

    def align(self, specs: Specs, options: Arguments) -> dict[str, Shape]:
        a, b = specs["a"].shape, specs["b"].shape
        ndim = max(len(a), len(b), 2)
        return {"a": padded(a, ndim), "b": padded((*b, 1) if len(b) == 1 else b, ndim)}

    def delivered_shape(self, specs: Specs, options: Arguments) -> Shape | None:
        """A vector was made a matrix of one row or column, and the result loses that axis."""
        a, b = specs["a"].shape, specs["b"].shape
        if len(a) > 1 and len(b) > 1:
            return None
        return (*a[:-1], *b[:-2], *b[1:][-1:])

    def views(self, specs: Specs, options: Arguments) -> dict[str, View]:
        a, b = specs["a"].shape, specs["b"].shape
        return {"a": View("a", (*a, 1)), "b": View("b", (*b[:-2], 1, *b[-2:]))}

    def row_axes(self, options: Arguments) -> tuple[int, ...]:
        return (-2,)

    def result_shape(self, shape: Shape, options: Arguments) -> Shape:
        return without(shape, (-2,))
