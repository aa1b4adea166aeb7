"""The record that defines an op."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from arrayops._backends.adapter import reshape
from arrayops._backends.hooks import Decline, Implementation, Request
from arrayops._base.dtypes import Arguments, Array, Shape
from arrayops._base.shapes import broadcast, padded
from arrayops._definition.options import Check
from arrayops._definition.public import OPS
from arrayops._formula.primitives import Engine, Formula
from arrayops._formula.rules import Rule
from arrayops._site import Declined, Site


class Bounds(NamedTuple):
    """An op's largest errors in ULPs, after the allowances. The conformance kit enforces them."""

    value: float
    first: float
    second: float
    half: float
    """Value and first derivative in bfloat16 and float16."""
    plus_sqrt_d: bool = False
    """With d features, add √d to `value` and 2√d to `first`."""
    is_relative: bool = False
    """Whether the first three are relative errors, and not ULPs."""


class Frame(NamedTuple):
    """How a call's arguments line up as a formula's operands."""

    operands: dict[str, tuple[str, Shape]]
    """For each array operand: the argument that it views, and the shape that it views it in."""
    options: Arguments
    shape: Shape
    """What the operands broadcast to."""
    axes: tuple[int, ...]
    """The row's axes, counted from the end."""
    value_shape: Shape
    """`shape`, with ones on the row's axes if the formula gives one value a row."""
    result_shape: Shape
    value_count: int = 1
    is_pairwise: bool = False
    reuses_terms: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    """An elementwise op. Families with rows or pairs override `check`, `align` and `frame`."""

    name: str
    value: Formula
    rule: Rule
    bounds: Bounds | None = None
    """None for a private step, which is checked through the ops that use it."""
    data: tuple[str, ...] = ("x",)
    """The arrays that decide the result's dtype."""
    parameters: tuple[str, ...] = ()
    """Arrays or numbers that are cast to the working dtype. They have derivatives too."""
    labels: tuple[str, ...] = ()
    """The parameters that stay integers if they are, and then have no derivative."""
    masks: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """The arrays that may be None."""
    options: Mapping[str, Check] = field(default_factory=dict)
    constants: tuple[str, ...] = ()
    """The float options that choose among formulas. Any other is an operand."""
    merge: Formula | None = None
    """A job's `merge`, for a call that gives one value and has no parameter."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _op_named, (self.name,)

    def bounds_for(self, arguments: Arguments, working_dtype: str) -> Bounds | None:
        return self.bounds

    @cached_property
    def array_names(self) -> tuple[str, ...]:
        return self.data + self.parameters + self.masks

    def arrays_in(self, arguments: Arguments) -> dict[str, Array]:
        return {
            name: value
            for name in self.array_names
            if (value := arguments[name]) is not None and type(value) is not float
        }

    def shapes_in(self, arguments: Arguments) -> dict[str, Shape]:
        return {name: tuple(array.shape) for name, array in self.arrays_in(arguments).items()}

    def check(self, arguments: Arguments, dtype: str) -> None:
        """Refuse arguments that do not fit together, and put `axis` in its plain form."""
        broadcast(self.shapes_in(arguments))

    def check_values(self, arguments: Arguments) -> None:
        """Refuse labels that are out of range. No other check reads an array."""

    def delivered_shape(self, arguments: Arguments) -> Shape | None:
        """The shape that the caller gets, if it lacks some axes of the frame's `result_shape`."""
        return None

    def align(self, arguments: Arguments) -> dict[str, Shape]:
        """Each array's shape with leading ones, so that a new first axis lines up in all."""
        shapes = self.shapes_in(arguments)
        ndim = max(map(len, shapes.values()))
        return {name: padded(shape, ndim) for name, shape in shapes.items()}

    def frame(self, arguments: Arguments) -> Frame:
        shapes = self.align(arguments)
        shape = broadcast(shapes)
        options = {name: value for name, value in arguments.items() if name not in shapes}
        operands = {name: (name, each) for name, each in shapes.items()}
        return Frame(operands, options, shape, (), shape, shape)

    def site(self, engine: Engine, data: Sequence[Array], rest: Arguments) -> Site:
        return Site(self, engine, dict(zip(self.data, data, strict=True), **rest))

    def evaluate(self, engine: Engine, *data: Array, **rest: Any) -> Any:
        site = self.site(engine, data, rest)
        first, *others = map(site.as_result, site.values(site.dtype))
        return (first, *others) if others else first

    def pull_back(
        self, engine: Engine, grad: Array, *data: Array, wrt: Sequence[str], **rest: Any
    ) -> tuple[Array, ...]:
        site = self.site(engine, data, rest)
        return site.gradients(reshape(site.adapter, grad, site.frame.value_shape), wrt)

    def push_forward(
        self, engine: Engine, tangents: Mapping[str, Array], *data: Array, **rest: Any
    ) -> Array:
        site = self.site(engine, data, rest)
        return site.as_result(site.tangent(tangents, site.dtype))


def _op_named(name: str) -> Op:
    return OPS[name]


class OwnFormula(partial[Any]):
    """An implementation whose results need no checking."""

    def __call__(self, /, *args: Any, **rest: Any) -> Any:
        try:
            return super().__call__(*args, **rest)
        except Declined as declined:
            return Decline(str(declined))


def implement(request: Request, engine: Engine) -> Implementation:
    """The implementation of a request that runs the op's own formulas on `engine`."""
    op = OPS[request.op]
    return OwnFormula(op.evaluate if request.direction == "value" else op.pull_back, engine)
