"""The record that defines an op, and the way from it to a program."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias, TypeVar

from arrayops._base.dtypes import working_dtype
from arrayops._base.forks import cached_property
from arrayops._base.shapes import broadcast, collapsed, padded
from arrayops._base.typing import Arguments, Array, Shape
from arrayops._definition.options import Check
from arrayops._formula import Formula, Math, Numbers, Reducer, Rule
from arrayops._program import ArraySpec, Job, Program, Step, View
from arrayops._program.statistics import resuming, saving, statistics_of

Specs: TypeAlias = Mapping[str, ArraySpec]
"""A call's arrays, by name. Its other arguments, numbers and None among them, are its options.

The options include `dtype` only if the result's dtype is not the data's.
"""

Direction: TypeAlias = Literal["value", "vjp", "jvp", "forward", "backward"]
"""The last two are "value" with the row statistics as further outputs, and "vjp" from those."""

_WORTH_SAVING = 64  # entries; the statistics of a shorter row would be a large part of its memory


class Bounds(NamedTuple):
    """An op's largest errors in ULPs, after the allowances. The conformance kit enforces them."""

    value: float
    first: float
    second: float
    half: float
    """The bound on the value and the first derivative in bfloat16 and float16."""
    plus_sqrt_d: bool = False
    """With d features, add √d to `value` and 2√d to `first`."""
    is_relative: bool = False
    """Whether the first three are relative errors, and not ULPs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    """An elementwise op. Each other family is a subclass that lines its arrays up differently."""

    name: str
    value: Formula
    rule: Rule
    bounds: Bounds | None = None
    """None for a private op, which is checked through the public ones that apply it."""
    data: tuple[str, ...] = ("x",)
    """The arrays that decide the result's dtype."""
    parameters: tuple[str, ...] = ()
    """Arrays or numbers that are cast to the working dtype. They have derivatives too."""
    labels: tuple[str, ...] = ()
    """The parameters that may be given as integer class labels, which have no derivative."""
    masks: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """The arrays that may be None."""
    options: Mapping[str, Check] = field(default_factory=dict)
    constants: tuple[str, ...] = ()
    """The float options that choose among formulas. Any other float is an operand."""
    reduces: bool = False
    """Whether the formula gives one value for each row, and not one for each entry."""
    reducer: Reducer | None = None
    """Computes the value from parts of a row, in a call with one result and no parameter."""
    shortcut: Callable[..., Callable[..., Array | None] | None] | None = None
    """Given the op and a call's specs, options and `Tile`, it may return a faster way to the value.

    That takes the arrays by name, which are eager and on the host. It may still return None.
    """

    key: str = ""
    """What `op_named` finds it by. It is the name, unless the op is a user's."""
    source: Any = None
    """For a user's op, the definition from which another process can make it again."""

    has_rows: ClassVar[bool] = False
    is_pairwise: ClassVar[bool] = False
    reuses_terms: ClassVar[bool] = False
    calls_ops: ClassVar[bool] = False
    """If so, its formulas take a `Tile` in place of `xp`, and its vjp is also given `wrt`."""
    shape_options: ClassVar[tuple[str, ...]] = ()
    """The options that only say how arrays line up. The formula is not given them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", self.key or self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return op_named, (self.key, self.source)

    @cached_property
    def array_names(self) -> tuple[str, ...]:
        return self.data + self.parameters + self.masks

    @property
    def undifferentiated(self) -> tuple[str, ...]:
        """The arrays that never have a derivative."""
        return self.masks

    @property
    def subtracts_operands(self) -> bool:
        """Whether the op may need the difference of two equal entries to be exactly 0.

        It is False for a private op, whose operands a public op has already guarded.
        """
        return self.bounds is not None and (len(self.data) > 1 or "axis" in self.shape_options)

    def bounds_for(self, arguments: Arguments, working_dtype: str) -> Bounds | None:
        return self.bounds

    # Before a call

    def as_called(self, given: Arguments) -> tuple["Op", Arguments]:
        """The op to run and its arguments, given those of the public function."""
        return self, given

    def check(self, specs: Specs, options: Arguments, working_dtype: str) -> None:
        """Refuse arguments that do not fit together, and put `axis` in its plain form."""
        broadcast(shapes_of(specs))

    def align(self, specs: Specs, options: Arguments) -> dict[str, Shape]:
        """Each array's shape with ones added, so that a new first axis would line up in all."""
        ndim = max([len(spec.shape) for spec in specs.values()])
        return {name: padded(spec.shape, ndim) for name, spec in specs.items()}

    def delivered_shape(self, specs: Specs, options: Arguments) -> Shape | None:
        """The shape that the caller gets, if it has fewer axes than the program's output."""
        return None

    # Lowering. From here on, the arrays are aligned.

    def saves_statistics(self, shapes: Mapping[str, Shape], options: Arguments) -> bool:
        """Whether the rows are long enough for the direction "forward" to pay."""
        axes = () if self.is_pairwise else self.row_axes(options)
        size = math.prod([shapes[self.data[0]][axis] for axis in axes])
        return type(size) is not int or size >= _WORTH_SAVING

    def saves_gradients(self, options: Arguments) -> bool:
        """Whether "forward" takes a `wrt`, and saves those gradients as its statistics."""
        return False

    def lower(
        self,
        specs: Specs,
        options: Arguments,
        direction: Direction = "value",
        wrt: tuple[str, ...] = (),
    ) -> Program:
        """The program of the op's values, or of its derivative in the arrays named in `wrt`.

        Its inputs are the arrays, followed by a vjp's cotangent or by a jvp's tangents.
        """
        if direction in ("forward", "backward"):
            return self._with_statistics(specs, options, wrt, direction == "forward")
        extra = ["cotangent"] if direction == "vjp" else [f"d_{name}" for name in wrt]
        program = Program((*specs, *extra), {})
        step = self._value_step(program, specs, options)
        if direction == "vjp":
            program.outputs = self._gradients(program, step, specs, options, wrt)
            return program
        if direction == "value":
            views = self._values(program, step, options)
        else:
            views = self._tangent(program, step, options, wrt)
        shape = self.result_shape(step.job.results[0].shape, options)
        program.outputs = [View(view.source, shape) for view in views]
        return program

    def views(self, specs: Specs, options: Arguments) -> dict[str, View]:
        """The formula's array operands, by name."""
        return {name: View(name, spec.shape) for name, spec in specs.items()}

    def row_axes(self, options: Arguments) -> tuple[int, ...]:
        return ()

    def result_shape(self, shape: Shape, options: Arguments) -> Shape:
        """The shape of the result, given that of the job's value."""
        return shape

    def formula_options(self, specs: Specs, options: Arguments) -> Arguments:
        """What the formula takes besides arrays."""
        others = ("dtype", *self.shape_options)
        return {name: value for name, value in options.items() if name not in others}

    def _job_shapes(self, views: Mapping[str, View], options: Arguments) -> tuple[Shape, Shape]:
        """The shapes of the job and of its value."""
        shape = broadcast({name: view.shape for name, view in views.items()})
        return shape, collapsed(shape, self.row_axes(options)) if self.reduces else shape

    def _value_step(self, program: Program, specs: Specs, options: Arguments) -> Step:
        numbers: list[tuple[str, int | None]] = []
        constants = []
        for name, value in self.formula_options(specs, options).items():
            if type(value) is Numbers or (type(value) is float and name not in self.constants):
                program.numbers[name] = value
                numbers.append((name, len(value) if type(value) is Numbers else None))
            else:
                constants.append((name, value))
        views, axes = self.views(specs, options), self.row_axes(options)
        shape, result_shape = self._job_shapes(views, options)
        data_dtype = specs[self.data[0]].dtype
        dtype = options.get("dtype", data_dtype)
        result = ArraySpec(result_shape, dtype)
        results = (result, result) if options.get("return_sign") else (result,)
        is_plain = self.reducer and len(results) == 1
        is_plain = is_plain and all(options.get(name, True) is None for name in self.parameters)
        job = Job(
            formula_of(self, "value", ()),
            tuple(views),
            shape,
            axes,
            working_dtype(data_dtype, dtype),
            results,
            tuple(numbers),
            tuple(constants),
            self.is_pairwise,
            self.reuses_terms,
            self.reducer if is_plain else None,
            self.subtracts_operands,
            self.calls_ops,
        )
        return Step(job, tuple(views.values()))

    def _with_statistics(
        self, specs: Specs, options: Arguments, wrt: tuple[str, ...], is_forward: bool
    ) -> Program:
        program = self.lower(specs, options, "value" if is_forward else "vjp", wrt)
        index, step = next(
            (index, step)
            for index, step in reversed([*enumerate(program.steps)])
            if type(step.job.formula) is _OpFormula
        )
        # They are those that the data's gradient needs, whichever gradients are wanted later.
        job, dtypes = step.job, {name: spec.dtype for name, spec in specs.items()}
        count = len(job.names) if is_forward else job.names.index("cotangent")
        job = job._replace(formula=formula_of(self, "value", ()), names=job.names[:count])
        value, shape = Step(job, step.operands[:count]), job.per_row_shape
        rule = formula_of(self, "vjp", tuple([name for name in self.data if name in job.names]))
        vjp = value.varied(rule, (), {"cotangent": View("", shape if self.reduces else job.shape)})
        statistics = statistics_of(value, vjp, dtypes)
        if not is_forward:
            program.steps[index], names = resuming(step, statistics, dtypes)
            program.inputs += tuple(names)
        else:
            program.steps[index], first = saving(step, statistics), len(job.results)
            program.outputs += [
                View((index, first + i), shape) for i in range(len(statistics.outputs))
            ]
        return program

    def _values(self, program: Program, step: Step, options: Arguments) -> list[View]:
        return program.add(step)

    def _gradients(
        self,
        program: Program,
        step: Step,
        specs: Specs,
        options: Arguments,
        wrt: Sequence[str],
        **extra: View,
    ) -> list[View]:
        extra = {"cotangent": View("cotangent", step.job.results[0].shape)} | extra
        views, working = _views_of(step, wrt), step.job.dtype
        sources = [str(view.source) for view in views.values()]
        # With y=None, x is viewed twice. Its two gradients are rounded only after they are added.
        results = tuple(
            ArraySpec(view.shape, specs[source].dtype if sources.count(source) == 1 else working)
            for source, view in zip(sources, views.values(), strict=True)
        )
        parts = program.add(step.varied(formula_of(self, "vjp", tuple(views)), results, extra))
        gradients: dict[str, View] = {}
        for source, part in zip(sources, parts, strict=True):
            spec = specs[source]
            part = View(part.source, spec.shape)
            if source in gradients:
                job = Job(_add, ("first", "second"), spec.shape, (), working, (spec,))
                (part,) = program.add(Step(job, (gradients[source], part)))
            gradients[source] = part
        return [gradients[name] for name in wrt]

    def _tangent(
        self, program: Program, step: Step, options: Arguments, wrt: Sequence[str], **extra: View
    ) -> list[View]:
        views = _views_of(step, wrt)
        tangents = {f"d_{name}": View(f"d_{v.source}", v.shape) for name, v in views.items()}
        formula = formula_of(self, "jvp", tuple(views))
        return program.add(step.varied(formula, step.job.results[:1], tangents | extra))


@dataclass(frozen=True, eq=False)
class _OpFormula:
    """An op's value or rule as a job's formula."""

    op: Op
    direction: Direction
    wrt: tuple[str, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return formula_of, (self.op, self.direction, self.wrt)

    def __call__(self, xp: Math, **operands: Any) -> Sequence[Array]:
        if self.direction in ("vjp", "forward"):
            operands |= {"wrt": self.wrt} if self.op.calls_ops else {}
            gradients = self.op.rule.vjp(xp, operands.pop("cotangent"), **operands)
            names = self.wrt if self.direction == "vjp" else ("value", *self.wrt)
            return [gradients[name] for name in names]
        if self.direction == "jvp":
            tangents = {name: operands.pop(f"d_{name}") for name in self.wrt}
            return (self.op.rule.jvp(xp, tangents, **operands),)
        values = self.op.value(xp, **operands)
        return values if isinstance(values, tuple) else (values,)


@lru_cache(maxsize=4096)
def formula_of(op: Op, direction: Direction, wrt: tuple[str, ...]) -> _OpFormula:
    """The same object each time, since graphs and compiled code are cached by formula."""
    return _OpFormula(op, direction, wrt)


def shapes_of(specs: Specs) -> dict[str, Shape]:
    return {name: spec.shape for name, spec in specs.items()}


def _views_of(step: Step, sources: Sequence[str]) -> dict[str, View]:
    operands = zip(step.job.names, step.operands, strict=True)
    return {name: view for name, view in operands if view.source in sources}


def _add(xp: Math, first: Array, second: Array) -> tuple[Array]:
    return (first + second,)


def fields_of(formula: Formula, given: Arguments) -> Arguments:
    """The fields of a formula's op. Unless they are given, the op is named after the formula, and
    its data are the formula's parameters that no other field names.
    """
    fields: Arguments = {"value": formula, "options": {}} | given
    if "name" not in fields:
        fields["name"] = formula.__name__.lstrip("_")
    if "data" not in fields:
        others = {*fields["options"], *fields.get("parameters", ()), *fields.get("masks", ())}
        _, *names = inspect.signature(formula).parameters
        fields["data"] = tuple(name for name in names if name not in others)
    return fields


# The public ops

OPS: dict[str, Op] = {}
OP_OF_FUNCTION: dict[Callable[..., Any], Op] = {}

Function = TypeVar("Function", bound=Callable[..., Any])


def public(op: Op) -> Callable[[Function], Function]:
    """Register a function as the one through which users call `op`."""

    def register(function: Function) -> Function:
        OPS[op.name] = OP_OF_FUNCTION[function] = op
        return function

    return register


OTHER_OPS: dict[str, Op] = {}
"""By key, users' ops and the private ones that those may apply."""
USER_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def op_of(function: Any) -> Op | None:
    """The op behind one of our functions, or behind a user's."""
    return getattr(function, "_arrayops_op", None) or OP_OF_FUNCTION.get(function)


def op_named(key: str, source: Any = None) -> Op:
    """An op, or a variant of one such as "cdist.of_integers"."""
    if source is not None:
        source.register()
    first, *variants = key.split(".")
    return reduce(getattr, variants, OPS.get(first) or OTHER_OPS[first])
