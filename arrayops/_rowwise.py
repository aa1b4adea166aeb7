"""The family of ops that work along `axis`."""

from dataclasses import dataclass

from arrayops._op import Frame, Op
from arrayops._options import axes
from arrayops._shapes import broadcast, collapsed, fits_in
from arrayops._types import Arguments


@dataclass(frozen=True, eq=False, kw_only=True)
class Rowwise(Op):
    """An op that gives a row for each row or, if it has `keepdims`, one value for each."""

    def check(self, arguments: Arguments, dtype: str) -> None:
        shapes = self.shapes_in(arguments)
        # Masks and cotangents are about the data, and so cannot enlarge it.
        bounded = {name: shapes.pop(name) for name in (*self.masks, "grad") if name in shapes}
        shape = broadcast(shapes)
        for name, each in bounded.items():
            if not fits_in(each, shape):
                raise ValueError(
                    f"{name} has shape {each}; give it one that broadcasts to the data's, {shape}"
                )
        arguments["axis"] = axes(arguments["axis"], len(shape))

    def frame(self, arguments: Arguments) -> Frame:
        operands, options, shape, *_ = super().frame(arguments)
        row = options.pop("axis")
        if "keepdims" not in options:
            return Frame(operands, options, shape, row, shape, shape)
        value_shape = result_shape = collapsed(shape, row)
        if not options.pop("keepdims"):
            result_shape = tuple(n for axis, n in enumerate(shape, -len(shape)) if axis not in row)
        value_count = 2 if options.get("return_sign") else 1
        return Frame(operands, options, shape, row, value_shape, result_shape, value_count)
