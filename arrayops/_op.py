"""The record that defines an op, and how its value and derivatives become jobs."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from arrayops._adapter import cast, reshape
from arrayops._formula import Engine, Formula, Job, Math, Result
from arrayops._hooks import Decline, Implementation, Request
from arrayops._options import Check
from arrayops._registry import adapter_for
from arrayops._rules import Rule
from arrayops._shapes import broadcast, padded
from arrayops._types import WORKING_DTYPE, Arguments, Array, Shape


class Bounds(NamedTuple):
    """An op's largest errors in ULPs, after the allowances. The conformance kit enforces them."""

    value: float
    first: float
    second: float
    half: float
    """Value and first derivative in bfloat16 and float16."""
    plus_sqrt_d: bool = False
    """With d features, add √d to `value` and 2√d to `first`."""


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
    masks: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """The arrays that may be None."""
    options: Mapping[str, Check] = field(default_factory=dict)
    constants: tuple[str, ...] = ()
    """The float options that choose among formulas. Any other is an operand."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _op_named, (self.name,)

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

    def evaluate(self, engine: Engine, *data: Array, **rest: Any) -> Any:
        site = _Site(self, data, rest)
        results = (Result(site.frame.value_shape, site.dtype),) * site.frame.value_count
        values = site.run(engine, _Value(self), {}, results)
        if isinstance(values, Decline):
            return values
        first, *others = [reshape(site.adapter, each, site.frame.result_shape) for each in values]
        return (first, *others) if others else first

    def pull_back(
        self, engine: Engine, grad: Array, *data: Array, wrt: Sequence[str], **rest: Any
    ) -> tuple[Array, ...] | Decline:
        site = _Site(self, data, rest)
        adapter, views = site.adapter, site.views_of(wrt)
        sources = [source for source, _ in views.values()]
        dtypes = {source: adapter.dtype_name(site.arguments[source]) for source in wrt}
        # An argument that is viewed twice gets two contributions, and is rounded after their sum.
        results = tuple(
            Result(shape, dtypes[source] if sources.count(source) == 1 else site.working_dtype)
            for source, shape in views.values()
        )
        cotangent = reshape(adapter, grad, site.frame.value_shape)
        parts = site.run(engine, _Vjp(self, tuple(views)), {"cotangent": cotangent}, results)
        if isinstance(parts, Decline):
            return parts
        gradients: dict[str, Array] = {}
        for source, part in zip(sources, parts, strict=True):
            part = reshape(adapter, part, tuple(site.arguments[source].shape))
            if source in gradients:
                with adapter.isolated(part):
                    part = cast(adapter, gradients[source] + part, dtypes[source])
            gradients[source] = part
        return tuple(gradients[source] for source in wrt)

    def push_forward(
        self, engine: Engine, tangents: Mapping[str, Array], *data: Array, **rest: Any
    ) -> Array:
        site = _Site(self, data, rest)
        views = site.views_of(tangents)
        operands = {
            f"d_{name}": reshape(site.adapter, tangents[source], shape)
            for name, (source, shape) in views.items()
        }
        result = Result(site.frame.value_shape, site.dtype)
        values = site.run(engine, _Jvp(self, tuple(views)), operands, (result,))
        if isinstance(values, Decline):
            return values
        return reshape(site.adapter, values[0], site.frame.result_shape)


class _Site:
    """An op with its arguments in hand."""

    def __init__(self, op: Op, data: Sequence[Array], rest: Arguments) -> None:
        self.op = op
        self.adapter = adapter_for(data[0])
        self.dtype = self.adapter.dtype_name(data[0])
        self.working_dtype = WORKING_DTYPE[self.dtype]
        self.arguments = dict(zip(op.data, data, strict=True), **rest)
        self.frame = op.frame(self.arguments)

    def views_of(self, names: Container[str]) -> dict[str, tuple[str, Shape]]:
        return {name: view for name, view in self.frame.operands.items() if view[0] in names}

    def run(
        self, engine: Engine, formula: Formula, extra: Arguments, results: tuple[Result, ...]
    ) -> Sequence[Array] | Decline:
        frame = self.frame
        arrays = {
            name: reshape(self.adapter, self.arguments[source], shape)
            for name, (source, shape) in frame.operands.items()
        }
        numbers, constants = {}, {}
        for name, value in frame.options.items():
            if type(value) is float and name not in self.op.constants:
                numbers[name] = value
            else:
                constants[name] = value
        job = Job(
            formula=formula,
            arrays=arrays | extra,
            numbers=numbers,
            constants=constants,
            shape=frame.shape,
            axes=frame.axes,
            dtype=self.working_dtype,
            results=results,
            is_pairwise=frame.is_pairwise,
        )
        return engine(self.adapter, job)


# A job's formula is a value that compares equal from call to call, so engines can cache by it.


@dataclass(frozen=True)
class _Value:
    op: Op

    def __call__(self, xp: Math, **operands: Any) -> Sequence[Array]:
        values = self.op.value(xp, **operands)
        return values if isinstance(values, tuple) else (values,)


@dataclass(frozen=True)
class _Vjp:
    op: Op
    wrt: tuple[str, ...]

    def __call__(self, xp: Math, cotangent: Array, **operands: Any) -> Sequence[Array]:
        gradients = self.op.rule.vjp(xp, cotangent, **operands)
        return [gradients[name] for name in self.wrt]


@dataclass(frozen=True)
class _Jvp:
    op: Op
    wrt: tuple[str, ...]

    def __call__(self, xp: Math, **operands: Any) -> Sequence[Array]:
        tangents = {name: operands.pop(f"d_{name}") for name in self.wrt}
        return (self.op.rule.jvp(xp, tangents, **operands),)


OPS: dict[str, Op] = {}
"""Every public op, by name."""
OP_OF_FUNCTION: dict[Callable[..., Any], Op] = {}


def _op_named(name: str) -> Op:
    return OPS[name]


class OwnFormula(partial[Any]):
    """An implementation whose results need no checking."""


def implement(request: Request, engine: Engine) -> Implementation:
    """The implementation of a request that runs the op's own formulas on `engine`."""
    op = OPS[request.op]
    return OwnFormula(op.evaluate if request.direction == "value" else op.pull_back, engine)


Function = TypeVar("Function", bound=Callable[..., Any])


def public(op: Op) -> Callable[[Function], Function]:
    """Mark a function as the public face of `op`."""

    def register(function: Function) -> Function:
        OPS[op.name] = OP_OF_FUNCTION[function] = op
        return function

    return register
