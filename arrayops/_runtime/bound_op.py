"""An op with its options fixed, which is what an adapter gives to its library's autodiff."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import and_
from typing import Any

from arrayops._backends.adapter import Adapter, reshape
from arrayops._backends.execution import Evaluate
from arrayops._base.sizes import shape_of
from arrayops._base.typing import Arguments, Array, Shape
from arrayops._definition.losses import Loss
from arrayops._definition.op import Direction, Op
from arrayops._program import ArraySpec, Program, View
from arrayops._runtime.labels import as_plain, check_labels


@dataclass(slots=True, eq=False)
class BoundOp(ABC):
    """It holds the names of the arrays and not the arrays, so a cache cannot keep those alive."""

    op: Op
    names: tuple[str, ...]
    options: Arguments
    has_labels: bool
    aligned: Mapping[str, Shape] | None = field(default=None, kw_only=True)
    """If given, the arrays come in the caller's shapes, and these are the aligned ones."""
    fixed: Collection[str] = field(default=(), kw_only=True)
    """For a step of a formula, the arrays that have no derivative: its options and its labels."""

    @abstractmethod
    def run(
        self, arrays: Sequence[Array], direction: Direction, wrt: tuple[str, ...]
    ) -> Sequence[Array]:
        """The outputs of the op's program. `arrays` are its inputs."""

    @property
    def value_count(self) -> int:
        return 2 if self.options.get("return_sign") else 1

    @property
    def has_derivative(self) -> Sequence[bool]:
        others = (*self.op.undifferentiated, *self.fixed, *self.op.labels[: self.has_labels])
        return [name not in others for name in self.names]

    def value(self, arrays: Sequence[Array]) -> Any:
        outputs = self.run(arrays, "value", ())
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def forward(
        self, arrays: Sequence[Array], wanted: Sequence[bool]
    ) -> tuple[Any, Sequence[Array]]:
        return self.value(arrays), ()

    def vjp(
        self,
        arrays: Sequence[Array],
        grad: Array,
        wanted: Sequence[bool],
        statistics: Sequence[Array] = (),
    ) -> list[Array | None]:
        wanted = [*map(and_, map(bool, wanted), self.has_derivative)]
        if not (wrt := (*compress(self.names, wanted),)):
            return [None] * len(wanted)
        direction: Direction = "backward" if statistics else "vjp"
        gradients = iter(self.run([*arrays, grad, *statistics], direction, wrt))
        return [next(gradients) if is_wanted else None for is_wanted in wanted]

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
        pairs = compress(zip(self.names, tangents, strict=True), self.has_derivative)
        moving = {name: v for name, v in pairs if v is not None}
        return self.run([*arrays, *moving.values()], "jvp", tuple(moving))[0]

    def lower(
        self, adapter: Adapter, arrays: Sequence[Array], direction: Direction, wrt: tuple[str, ...]
    ) -> Program:
        specs = specs_of(adapter, dict(zip(self.names, arrays, strict=False)))
        if self.aligned is None:
            return self.op.lower(specs, self.options, direction, wrt)
        aligned = {name: ArraySpec(self.aligned[name], spec.dtype) for name, spec in specs.items()}
        program = self.op.lower(aligned, self.options, direction, wrt)
        if direction in ("vjp", "backward"):
            gradients = zip(program.outputs, wrt, strict=True)
            program.outputs = [View(view.source, specs[name].shape) for view, name in gradients]
        return program

    def without_statistics(
        self, arrays: Sequence[Array], direction: Direction
    ) -> tuple[Sequence[Array], Direction]:
        """Only kernels use statistics. A formula that may be differentiated must compute them."""
        if direction == "backward":
            return arrays[: len(self.names) + 1], "vjp"
        return arrays, "value" if direction == "forward" else direction

    def check_labels(self, adapter: Adapter, arrays: Sequence[Array]) -> None:
        assert isinstance(self.op, Loss)
        named = dict(zip(self.names, arrays, strict=False))
        count = self.op.class_count({name: x.shape for name, x in named.items()}, self.options)
        check_labels(adapter, named["target"], count, self.options["ignore_index"])

    def inputs(self, adapter: Adapter, arrays: Sequence[Array]) -> Sequence[Array]:
        """The arrays as a program takes them."""
        if not self.has_labels:
            return arrays
        at = self.names.index("target")
        labels = as_plain(adapter, arrays[at], self.options["ignore_index"])
        return [*arrays[:at], labels, *arrays[at + 1 :]]

    def interpret(
        self,
        evaluate: Evaluate,
        program: Program,
        adapter: Adapter,
        arrays: Sequence[Array],
        run_job: Evaluate | None = None,
    ) -> list[Array]:
        """Run a program one job at a time: by `run_job`, or else in the library's own way."""
        run_job = run_job or (lambda adapter, *rest: adapter.execution_part.run(evaluate, *rest))
        values: dict[Any, Array] = dict(
            zip(program.inputs, self.inputs(adapter, arrays), strict=True)
        )
        for index, (job, views) in enumerate(program.steps):
            operands = [reshape(adapter, values[source], shape) for source, shape in views]
            # Tracing refuses whatever is not a primitive, so what runs here runs in a kernel too.
            if not job.calls_ops:
                job.graph(map(adapter.dtype_name, operands), [True] * len(operands))
            results = run_job(adapter, job, operands, program.numbers)
            values |= {(index, position): result for position, result in enumerate(results)}
        return [reshape(adapter, values[source], shape) for source, shape in program.outputs]


def split(op: Op, arguments: Arguments) -> tuple[dict[str, Array], Arguments]:
    """Separate converted arguments into arrays, and options. A float or None is an option."""
    options = dict(arguments)
    names = [n for n in op.array_names if options[n] is not None and type(options[n]) is not float]
    return {name: options.pop(name) for name in names}, options


def specs_of(adapter: Adapter, arrays: Mapping[str, Array]) -> dict[str, ArraySpec]:
    return {name: ArraySpec(shape_of(x), adapter.dtype_name(x)) for name, x in arrays.items()}
