"""Chooses the backend that runs a bound op, and keeps the plan that it gives."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress, takewhile
from typing import Any, NamedTuple

from arrayops._backends.adapter import Adapter
from arrayops._backends.hooks import Request
from arrayops._backends.registry import PORTABLE, Backend, adapter_for
from arrayops._base.errors import Decline
from arrayops._base.typing import Array
from arrayops._definition.op import Direction
from arrayops._program import Engine, Program, Step
from arrayops._runtime import portable
from arrayops._runtime.blocks import OnBlocks, evaluate_portably, map_implementation
from arrayops._runtime.bound_op import BoundOp
from arrayops._runtime.custom_calls import BoundCall, is_worth_a_kernel
from arrayops._runtime.implementations import as_implementation_takes, call_implementation
from arrayops._runtime.labels import are_plain
from arrayops._runtime.plans import PlanRunner, Runner, compiled
from arrayops._runtime.shortcuts import with_shortcut

_MOST_LAYOUTS = 16  # for one bound op; a cotangent may come in any number of them


class BackendDecision(NamedTuple):
    direction: str
    backend: str
    refusal: str | None
    """Why the backend declined, or None if it ran."""


_log: ContextVar[list[BackendDecision] | None] = ContextVar("arrayops.log", default=None)
current_log = _log.get


@contextmanager
def logging_decisions() -> Iterator[list[BackendDecision]]:
    """Collect the decisions on the calls that this block makes, and on their backward passes."""
    log: list[BackendDecision] = []
    token = _log.set(log)
    try:
        yield log
    finally:
        _log.reset(token)


@dataclass(slots=True, eq=False)
class DispatchedOp(BoundOp):
    """A bound op that asks the backends in order."""

    backends: Sequence[Backend]
    """As they were at the forward call, so that the backward pass makes the same choice."""
    runners: dict[Hashable, dict[Backend, Runner | Decline]]
    """For each direction and set of layouts, the answers of the backends that were asked so far."""
    log: list[BackendDecision] | None = None
    symbols: Mapping[str, Any] | None = None
    """A compiler's symbol for each float option that may change between runs of its graph."""
    saves_statistics: bool = False
    plans: dict[Direction, PlanRunner] | None = None
    """Given if the arrays' layouts are fixed. It gains a plan that no earlier backend can take."""

    def forward(
        self, arrays: Sequence[Array], wanted: Sequence[bool]
    ) -> tuple[Any, Sequence[Array]]:
        if self.op.saves_gradients(self.options) and any(wanted):
            outputs = self.run(arrays, "forward", (*compress(self.names, wanted),))
        else:
            outputs = self.values(arrays, "forward" if self.saves_statistics else "value")
        count = self.value_count
        return outputs[0] if count == 1 else tuple(outputs[:count]), outputs[count:]

    def values(self, arrays: Sequence[Array], direction: Direction) -> Sequence[Array]:
        if self.plans and self.log is None and (plan := self.plans.get(direction)):
            outputs = plan(adapter_for(arrays[0]), arrays)
            if not isinstance(outputs, Decline):
                return outputs
        return self.run(arrays, direction, ())

    def run(
        self, arrays: Sequence[Array], direction: Direction, wrt: tuple[str, ...]
    ) -> Sequence[Array]:
        # An adapter of a wrapper type may have handed over the arrays of another library.
        adapter = adapter_for(arrays[0])
        # Statistics are a plan's own outputs, so their layouts follow from those of the others.
        keyed = len(self.names) + 1 if direction == "backward" else None
        key = (direction, wrt, *map(adapter.memory_part.key, arrays[:keyed]))
        is_traced = None in key and adapter.is_traced(arrays)
        if is_traced and adapter.compiler_part.takes_custom_calls(arrays):
            backend, call = self.custom_call(adapter, arrays, direction, wrt)
            inputs = arrays if call.has_kernel else self.without_statistics(arrays, direction)[0]
            if (outputs := adapter.compiler_part.custom_call(call, inputs)) is not None:
                self._note(direction, backend)
                return outputs
        # A graph, or a further derivative, can only be made of what the library itself computes.
        # Of the tangents, only a pairwise op's repay a kernel of their own.
        is_formula = direction == "jvp" and not self.op.is_pairwise
        if is_formula or is_traced or adapter.is_recording(arrays):
            arrays, direction = self.without_statistics(arrays, direction)
            wrt = () if direction == "value" else wrt
            self._note(direction, PORTABLE)
            if not adapter.execution_part.is_lazy:
                return BoundCall(self, direction, wrt, None, self.symbols or {}).formula(arrays)
            program = self.lower(adapter, arrays, direction, wrt)
            return self.interpret(evaluate_portably, program, adapter, arrays)
        is_kept = None not in key and (key in self.runners or len(self.runners) < _MOST_LAYOUTS)
        return self._run_first(adapter, arrays, direction, wrt, key if is_kept else None)

    def custom_call(
        self, adapter: Adapter, arrays: Sequence[Array], direction: Direction, wrt: tuple[str, ...]
    ) -> tuple[str, BoundCall]:
        """The backend for a node of a graph, and that node's call. Only an engine can serve it."""
        program, name, engine = self.lower(adapter, arrays, direction, wrt), PORTABLE, None
        dtypes = dict(zip(program.inputs, map(adapter.dtype_name, arrays), strict=True))
        if direction != "jvp" and is_worth_a_kernel(program, dtypes):
            name, engine = self._first_engine(adapter, arrays, direction)
        if not engine or (direction == "forward" and len(program.outputs) == self.value_count):
            direction = self.without_statistics(arrays, direction)[1]
        wrt = () if direction == "value" else wrt
        return name, BoundCall(self, direction, wrt, engine, self.symbols or {})

    def lower(
        self, adapter: Adapter, arrays: Sequence[Array], direction: Direction, wrt: tuple[str, ...]
    ) -> Program:
        program = BoundOp.lower(self, adapter, arrays, direction, wrt)
        for index, (job, views) in enumerate(program.steps):
            if job.calls_ops:
                name, _ = self._first_engine(adapter, arrays, direction)
                program.steps[index] = Step(job._replace(backend=name), views)
        return program

    def _first_engine(
        self, adapter: Adapter, arrays: Sequence[Array], direction: Direction
    ) -> tuple[str, Engine | None]:
        request = self._request(adapter, arrays, direction)
        for backend in takewhile(lambda each: each.name != PORTABLE, self.backends):
            if isinstance(answer := backend.offer(request), Engine):
                return backend.name, answer
        return PORTABLE, None

    def _note(self, direction: Direction, backend: str) -> None:
        if self.log is not None and direction != "jvp":
            self.log.append(
                BackendDecision(self.without_statistics((), direction)[1], backend, None)
            )

    def _request(self, adapter: Adapter, arrays: Sequence[Array], direction: Direction) -> Request:
        asked: Any = "vjp" if direction in ("vjp", "backward") else "value"
        given = [*map(adapter.dtype_name, arrays[: len(self.names)])]
        dtypes = tuple(as_implementation_takes(self, given))
        return _request(self.op.key, asked, adapter.name, adapter.device(arrays[0]), dtypes)

    def _run_first(
        self,
        adapter: Adapter,
        arrays: Sequence[Array],
        direction: Direction,
        wrt: tuple[str, ...],
        key: Hashable,
    ) -> Sequence[Array]:
        """Run the first backend that does not decline. Its runner is kept under `key`, if any."""
        runners = {} if key is None else self.runners.setdefault(key, {})
        log = None if direction == "jvp" else self.log
        refusals, is_settled = "", self.plans is not None and not wrt
        for backend in self.backends:
            if (runner := runners.get(backend)) is None:
                runner = runners[backend] = self._ask(
                    backend, adapter, arrays, direction, wrt, key is not None
                )
            if log is not None:  # before the run, which may raise
                log.append(
                    BackendDecision(self.without_statistics((), direction)[1], backend.name, None)
                )
                entry = len(log) - 1
            outcome = runner if isinstance(runner, Decline) else runner(adapter, arrays)
            if not isinstance(outcome, Decline):
                if is_settled and self.plans is not None and type(runner) is PlanRunner:
                    self.plans[direction] = runner
                return outcome
            is_settled &= outcome is runner  # a function may take the next call
            refusals += f"; {backend.name}: {outcome.reason}"
            if log is not None:
                log[entry] = log[entry]._replace(refusal=str(outcome.reason))
        raise RuntimeError(f"{self.op.name}: every implementation declined ({refusals[2:]})")

    def _ask(
        self,
        backend: Backend,
        adapter: Adapter,
        arrays: Sequence[Array],
        direction: Direction,
        wrt: tuple[str, ...],
        is_kept: bool,
    ) -> Runner | Decline:
        request = self._request(adapter, arrays, direction)
        answer, is_lazy = backend.offer(request), adapter.execution_part.is_lazy
        is_for_blocks = is_lazy and isinstance(answer, Decline)
        if is_for_blocks:
            library = adapter_for(adapter.execution_part.example_block(arrays[0])).name
            answer = backend.offer(request := replace(request, library=library))
        if isinstance(answer, Decline):
            return answer

        is_ours = isinstance(answer, Engine) or answer is portable.evaluate
        if direction == "jvp" and not is_ours:
            return Decline("a backend's function gives no tangents")
        if self.op.source is not None and not is_ours:
            return Decline("only an engine can run a user's formula")

        # Row statistics pass only between kernels. Saved gradients serve the formula too.
        is_planned = isinstance(answer, Engine) and not is_lazy
        if not (is_planned or (is_ours and self.op.saves_gradients(self.options))):
            direction = self.without_statistics((), direction)[1]
            wrt = () if direction == "value" else wrt
        program = self.lower(adapter, arrays, direction, wrt)
        # A runner that held this very object would make a cycle, and so be freed late.
        bound = portable.PortableOp(
            self.op, self.names, self.options, self.has_labels, aligned=self.aligned
        )
        if isinstance(answer, Engine) and not is_lazy and not program.calls_ops:
            run = compiled(answer, program, adapter, self.inputs(adapter, arrays), is_kept)
            if isinstance(run, Decline):
                # An engine declines only these sizes. As a runner, its answer keeps a later
                # backend's plan from being resized for other sizes.
                return lambda adapter, arrays: run
            if not self.has_labels:
                return with_shortcut(bound, backend.name, adapter, arrays, direction, run)
            if are_plain(adapter, arrays[self.names.index("target")], self.options["ignore_index"]):
                return run
            return lambda adapter, arrays: run(adapter, bound.inputs(adapter, arrays))
        function: Runner
        if isinstance(answer, Engine) or is_ours:
            on_blocks = OnBlocks(backend.name, request)
            evaluate: Any = on_blocks if is_lazy else portable.evaluate
            # An engine still runs the other jobs of a program that calls ops, one at a time.
            run_job = on_blocks if isinstance(answer, Engine) and not is_lazy else None
            function = partial(bound.interpret, evaluate, program, run_job=run_job)
            function = with_shortcut(bound, backend.name, adapter, arrays, direction, function)
        elif is_for_blocks:
            function = partial(map_implementation, backend.name, answer, bound, wrt, program)
        else:
            shapes = [view.shape for view in program.outputs]
            function = partial(call_implementation, backend.name, answer, bound, wrt, shapes)
        return lambda adapter, arrays: function(adapter, arrays[: len(program.inputs)])


_request = lru_cache(maxsize=1024)(Request)  # making a frozen dataclass is slow
