"""The family of ops that work along `axis`. The entries along it are a row."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from arrayops._base.shapes import broadcast, check_fit, collapsed, without
from arrayops._base.sizes import is_unknown, size_needed
from arrayops._base.typing import Arguments, Shape
from arrayops._definition.derived import on_whole_rows, row_rule
from arrayops._definition.elementwise import one_of_several
from arrayops._definition.op import Op, Specs, fields_of, shapes_of
from arrayops._definition.options import axes
from arrayops._formula import Formula


@dataclass(frozen=True, eq=False, kw_only=True)
class Rowwise(Op):
    scans: bool = False
    """Whether an entry's place in the row matters, so that a row must be of one axis."""
    by_entry: tuple[str, ...] = ()
    """The parameters that have the shape of one row, as a norm's weight does."""

    has_rows = True
    shape_options: ClassVar[tuple[str, ...]] = ("axis", "keepdims")

    def check(self, specs: Specs, options: Arguments, working_dtype: str) -> None:
        shapes = shapes_of(specs)
        by_entry = {name: shapes.pop(name) for name in self.by_entry if name in shapes}
        # A mask or a cotangent describes the data, so it may not enlarge the data.
        bounded = {name: shapes.pop(name) for name in (*self.masks, "grad") if name in shapes}
        shape = broadcast(shapes)
        check_fit(bounded, shape)
        given = options["axis"]
        row = options["axis"] = axes(given, len(shape))
        if self.scans and len(row) > 1:
            raise ValueError(f"axis {given} names {len(row)} axes; name one")
        if self.scans and row and is_unknown(shape[row[0]]):
            raise size_needed(f"axis {given}")
        for name, each in by_entry.items():
            if each not in ((), wanted := tuple(shape[axis] for axis in row)):
                raise ValueError(f"{name} has shape {each}; give it the shape along axis, {wanted}")

    def align(self, specs: Specs, options: Arguments) -> dict[str, Shape]:
        shapes, row = super().align(specs, options), options["axis"]
        for name in self.by_entry:
            if name in shapes and len(specs[name].shape) == len(row):
                sizes = dict(zip(row, specs[name].shape, strict=True))
                shapes[name] = tuple(sizes.get(axis, 1) for axis in range(-len(shapes[name]), 0))
        return shapes

    def row_axes(self, options: Arguments) -> tuple[int, ...]:
        row: tuple[int, ...] = options["axis"]
        return row

    def result_shape(self, shape: Shape, options: Arguments) -> Shape:
        if not self.reduces:
            return shape
        return (collapsed if options.get("keepdims") else without)(shape, options["axis"])


def rowwise(formula: Formula, /, *, vjp: Formula | None = None, **fields: Any) -> Rowwise:
    """The op of a formula along a row. `fields` are those of `Rowwise`, as in `elementwise`.

    `vjp` takes the cotangent and then the formula's operands. It returns the gradient in each
    array, as a tuple if there are several. With neither it nor a `rule`, the rule is derived.
    """
    fields = fields_of(formula, fields)
    if "rule" not in fields:
        data, reduces = fields["data"], fields.get("reduces", False)
        options = {name: check for name, check in fields["options"].items() if name != "keepdims"}
        fields["value"] = value = on_whole_rows(formula, data, reduces)
        given = vjp and partial(one_of_several, vjp, data)
        make_op = partial(Rowwise, options=options)
        fields["rule"] = row_rule(make_op, value, data, frozenset(), reduces, given)
    return Rowwise(**fields)
