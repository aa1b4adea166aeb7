"""The family of ops that work along `axis`."""

from dataclasses import dataclass

from arrayops._base.dtypes import Arguments, Shape
from arrayops._base.shapes import broadcast, check_fit, collapsed
from arrayops._definition.op import Frame, Op
from arrayops._definition.options import axes


@dataclass(frozen=True, eq=False, kw_only=True)
class Rowwise(Op):
    reduces: bool = False
    """Whether it gives one value for each row, and not a row."""

    scans: bool = False
    """Whether an entry's place in the row matters, so that a row must be of one axis."""
    by_entry: tuple[str, ...] = ()
    """The parameters that have the shape of a row."""

    def check(self, arguments: Arguments, dtype: str) -> None:
        shapes = self.shapes_in(arguments)
        by_entry = {name: shapes.pop(name) for name in self.by_entry if name in shapes}
        # Masks and cotangents are about the data, and so cannot enlarge it.
        bounded = {name: shapes.pop(name) for name in (*self.masks, "grad") if name in shapes}
        shape = broadcast(shapes)
        check_fit(bounded, shape)
        given = arguments["axis"]
        arguments["axis"] = axes(given, len(shape))
        row = tuple(shape[axis] for axis in arguments["axis"])
        if self.scans and len(row) > 1:
            raise ValueError(f"axis {given} names {len(row)} axes; name one")
        for name, each in by_entry.items():
            if each not in ((), row):
                raise ValueError(f"{name} has shape {each}; give it the shape along axis, {row}")

    def align(self, arguments: Arguments) -> dict[str, Shape]:
        shapes, row = super().align(arguments), arguments["axis"]
        for name in self.by_entry:
            if name in shapes and arguments[name].ndim == len(row):
                sizes = dict(zip(row, arguments[name].shape, strict=True))
                shapes[name] = tuple(sizes.get(axis, 1) for axis in range(-len(shapes[name]), 0))
        return shapes

    def frame(self, arguments: Arguments) -> Frame:
        operands, options, shape, *_ = super().frame(arguments)
        row = options.pop("axis")
        keepdims = options.pop("keepdims", False)
        if not self.reduces:
            return Frame(operands, options, shape, row, shape, shape)
        value_shape = result_shape = collapsed(shape, row)
        if not keepdims:
            result_shape = tuple(n for axis, n in enumerate(shape, -len(shape)) if axis not in row)
        value_count = 2 if options.get("return_sign") else 1
        return Frame(operands, options, shape, row, value_shape, result_shape, value_count)
