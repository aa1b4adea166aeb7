"""A call as one node of a compiler's graph, so that our kernels run inside the compiled program."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from arrayops._backends.registry import adapter_for
from arrayops._base.errors import Decline
from arrayops._base.typing import Array
from arrayops._definition.op import Direction
from arrayops._program import ArraySpec, Engine, Program
from arrayops._runtime import portable
from arrayops._runtime.bound_op import BoundOp
from arrayops._runtime.plans import compiled

_COSTLY = {"exp", "expm1", "gaussian", "log", "log1p", "tanh"}


def is_worth_a_kernel(program: Program, dtypes: Mapping[Any, str]) -> bool:
    """A compiler does better with a cheap elementwise formula, by fusing it with its neighbours.

    benchmarks/fusion.py measures that.
    """
    (job, views), *later = program.steps
    if later or job.axes or job.is_pairwise:
        return True
    graph = job.graph([dtypes[source] for source, _ in views], [True] * len(views))
    return any(graph.nodes[index].op in _COSTLY for index in graph.needed(graph.outputs))


@dataclass(frozen=True, eq=False)
class BoundCall:
    """Implements `CustomCall`, which describes these methods."""

    bound: BoundOp
    direction: Direction
    wrt: tuple[str, ...]
    engine: Engine | None = None
    symbols: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"{self.direction} of {self.bound.op.name}"

    @property
    def has_kernel(self) -> bool:
        return self.engine is not None

    @property
    def text(self) -> str:
        op, names, options = self.bound.op, self.bound.names, self.bound.options
        return json.dumps([op.key, names, options, self.bound.has_labels, self.direction, self.wrt])

    def mapped_arrays(self, count: int) -> set[int]:
        names = self.bound.names
        return {0, *map(names.index, self.wrt), *range(len(names), count)}

    def results(self, arrays: Sequence[Any]) -> list[ArraySpec]:
        program = self._program(arrays)
        sources: Any = [view.source for view in program.outputs]
        dtypes = [program.steps[step].job.results[index].dtype for step, index in sources]
        return [ArraySpec(v.shape, dtype) for v, dtype in zip(program.outputs, dtypes, strict=True)]

    def stores_pairs(self, arrays: Sequence[Array]) -> bool:
        execution, steps = adapter_for(arrays[0]).execution_part, self._program(arrays).steps
        return any(job.is_pairwise and execution.would_store_pairs(job, v) for job, v in steps)

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        outputs = self.bound.run(arrays, self.direction, self.wrt)
        if self.direction == "forward" and len(outputs) == self.bound.value_count:
            # The graph was promised statistics, and the backend that ran gives none.
            return [*outputs, *self.formula(arrays)[len(outputs) :]]
        return outputs

    def formula(self, arrays: Sequence[Array]) -> Sequence[Array]:
        for symbol in self.symbols.values():
            # The formula fixes the option's value. Reading it makes a new value compile again.
            float(symbol)
        adapter, bound, direction = adapter_for(arrays[0]), self.bound, self.direction
        if direction == "backward":
            arrays, direction = bound.without_statistics(arrays, direction)
        program = bound.lower(adapter, arrays, direction, self.wrt)
        return bound.interpret(portable.evaluate, program, adapter, arrays)

    def kernel(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        assert self.engine
        adapter = adapter_for(arrays[0])
        inputs = self.bound.inputs(adapter, arrays)
        run = compiled(self.engine, self._program(arrays), adapter, inputs)
        outputs = run if isinstance(run, Decline) else run(adapter, inputs)
        return None if isinstance(outputs, Decline) else outputs

    def _program(self, arrays: Sequence[Any]) -> Program:
        return self.bound.lower(adapter_for(arrays[0]), arrays, self.direction, self.wrt)
