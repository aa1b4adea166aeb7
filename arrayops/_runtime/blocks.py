"""Runs a backend on the blocks of a lazy array, possibly in another process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from arrayops._backends.adapter import Adapter, reshape
from arrayops._backends.hooks import Implementation, Request
from arrayops._backends.registry import adapter_for, registered
from arrayops._base.errors import Decline
from arrayops._base.typing import Array
from arrayops._program import Engine, Job, Program, Step, View
from arrayops._runtime import portable
from arrayops._runtime.bound_op import BoundOp
from arrayops._runtime.implementations import call_implementation
from arrayops._runtime.plans import compiled


@dataclass(frozen=True)
class OnBlocks:
    """Evaluates a job on blocks with a backend's engine, or portably if that declines.

    It finds the engine by name, since compiled kernels cannot be sent to a worker.
    """

    backend: str = "portable"
    request: Request | None = None

    def __call__(
        self, adapter: Adapter, job: Job, blocks: Sequence[Array], numbers: Mapping[str, Any]
    ) -> Sequence[Array]:
        backend = next((each for each in registered() if each.name == self.backend), None)
        engine = backend and self.request and backend.offer(self.request)
        if isinstance(engine, Engine):
            program = Program(job.names, {name: numbers[name] for name, _ in job.numbers})
            views = tuple(View(name, x.shape) for name, x in zip(job.names, blocks, strict=True))
            program.outputs = program.add(Step(job, views))
            run = compiled(engine, program, adapter, blocks)
            results = run if isinstance(run, Decline) else run(adapter, blocks)
            if not isinstance(results, Decline):
                return results
        return adapter.execution_part.run(portable.evaluate, job, blocks, numbers)


evaluate_portably = OnBlocks()


def map_implementation(
    backend: str,
    function: Implementation,
    bound: BoundOp,
    wrt: tuple[str, ...],
    program: Program,
    adapter: Adapter,
    arrays: Sequence[Array],
) -> Sequence[Array] | Decline:
    """Apply a backend's function for the blocks' library to each block of whole rows."""
    job, views = program.steps[0]
    if job.is_pairwise or bound.options.get("reduction", "none") != "none":
        return Decline("on blocks, only built-in backends serve a pairwise op or a reduced loss")
    bound = portable.PortableOp(bound.op, bound.names, bound.options, bound.has_labels)
    operands = [reshape(adapter, x, view.shape) for x, view in zip(arrays, views, strict=True)]
    # The job's results are in the order of the op's arrays, which `wrt` is in too.
    on_block = partial(_call_on_block, backend, function, bound, wrt)
    results = adapter.execution_part.map_rows(on_block, job, operands)
    if isinstance(results, Decline):
        return results
    return [reshape(adapter, x, v.shape) for x, v in zip(results, program.outputs, strict=True)]


def _call_on_block(
    backend: str, function: Implementation, bound: BoundOp, wrt: tuple[str, ...], *blocks: Array
) -> list[Array]:
    adapter = adapter_for(blocks[0])
    arrays = [*map(adapter.accept, blocks)]
    program = bound.lower(adapter, arrays, "value", ())
    if wrt:  # the cotangent was given the job's axes, and a backend takes it in the result's shape
        arrays[-1] = reshape(adapter, arrays[-1], program.outputs[0].shape)
        program = bound.lower(adapter, arrays, "vjp", wrt)
    shapes = [view.shape for view in program.outputs]
    outputs = call_implementation(backend, function, bound, wrt, shapes, adapter, arrays)
    if isinstance(outputs, Decline):
        outputs = bound.interpret(portable.evaluate, program, adapter, arrays)
    return [
        reshape(adapter, x, shape)
        for x, (shape, _) in zip(outputs, program.steps[0].job.results, strict=True)
    ]
