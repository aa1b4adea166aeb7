"""An op with its options fixed, which is what an adapter gives to its library's autodiff."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from arrayops._backends.adapter import Adapter, reshape
from arrayops._backends.execution import Evaluate
from arrayops._base.typing import Arguments, Array
from arrayops._definition.op import Direction, Op
from arrayops._program import ArraySpec, Program
from arrayops._runtime.labels import with_positions


@dataclass(slots=True, eq=False)
class BoundOp(ABC):
    """It holds the names of the arrays and not the arrays, so a cache cannot keep those alive."""

    op: Op
    names: tuple[str, ...]
    options: Arguments
    has_labels: bool

    @abstractmethod
    def run(
        self, arrays: Sequence[Array], direction: Direction, wrt: tuple[str, ...]
    ) -> Sequence[Array]:
        """The outputs of the op's program. `arrays` are aligned, and end with any directions."""

    def value(self, arrays: Sequence[Array]) -> Any:
        outputs = self.run(arrays, "value", ())
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def vjp(
        self, arrays: Sequence[Array], grad: Array, wanted: Sequence[bool]
    ) -> list[Array | None]:
        if not any(wanted):
            return [None] * len(wanted)
        gradients = iter(self.run([*arrays, grad], "vjp", (*compress(self.names, wanted),)))
        return [next(gradients) if is_wanted else None for is_wanted in wanted]

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
        moving = {name: v for name, v in zip(self.names, tangents, strict=True) if v is not None}
        return self.run([*arrays, *moving.values()], "jvp", tuple(moving))[0]

    def lower(
        self, adapter: Adapter, arrays: Sequence[Array], direction: Direction, wrt: tuple[str, ...]
    ) -> Program:
        specs = specs_of(adapter, dict(zip(self.names, arrays, strict=False)))
        return self.op.lower(specs, self.options, direction, wrt)

    def inputs(self, adapter: Adapter, arrays: Sequence[Array]) -> Sequence[Array]:
        """The arrays as a program takes them."""
        return with_positions(adapter, arrays, self.options) if self.has_labels else arrays

    def interpret(
        self, evaluate: Evaluate, program: Program, adapter: Adapter, arrays: Sequence[Array]
    ) -> list[Array]:
        """Run a program one job at a time, on the library's own arrays."""
        values: dict[Any, Array] = dict(
            zip(program.inputs, self.inputs(adapter, arrays), strict=True)
        )
        for index, (job, views) in enumerate(program.steps):
            operands = [reshape(adapter, values[source], shape) for source, shape in views]
            # Tracing refuses whatever is not a primitive, so what runs here runs in a kernel too.
            job.graph(map(adapter.dtype_name, operands), [True] * len(operands))
            results = adapter.execution_part.run(evaluate, job, operands, program.numbers)
            values |= {(index, position): result for position, result in enumerate(results)}
        return [reshape(adapter, values[source], shape) for source, shape in program.outputs]


def split(op: Op, arguments: Arguments) -> tuple[dict[str, Array], Arguments]:
    """Separate converted arguments into arrays, and options. A float or None is an option."""
    options = dict(arguments)
    names = [n for n in op.array_names if options[n] is not None and type(options[n]) is not float]
    return {name: options.pop(name) for name in names}, options


def specs_of(adapter: Adapter, arrays: Mapping[str, Array]) -> dict[str, ArraySpec]:
    return {name: ArraySpec(tuple(x.shape), adapter.dtype_name(x)) for name, x in arrays.items()}
