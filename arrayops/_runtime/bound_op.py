"""A checked call, and the choice of the implementation that serves it."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

from arrayops._backends.adapter import Adapter, reshape
from arrayops._backends.hooks import Decline, Direction, Implementation, Request
from arrayops._backends.registry import PORTABLE, Backend, adapter_for
from arrayops._base.dtypes import Arguments, Array
from arrayops._definition.op import Op, OwnFormula
from arrayops._formula.primitives import Engine
from arrayops._runtime.implementations import check_answer
from arrayops._tape import Tape, make_tape, noting


class Verdict(NamedTuple):
    direction: Direction
    backend: str
    refusal: str | None
    """Why it declined, or None if it ran."""


_MOST_TAPES = 8
_NO_TAPE = None, ()
_log: ContextVar[list[Verdict] | None] = ContextVar("arrayops.watching", default=None)
current_log = _log.get


@contextmanager
def watching() -> Iterator[list[Verdict]]:
    """Collect the verdicts on the calls made in this block, and on their backward passes."""
    log: list[Verdict] = []
    token = _log.set(log)
    try:
        yield log
    finally:
        _log.reset(token)


@dataclass(slots=True, eq=False)
class Call:
    """The `Differentiable` that adapters are given.

    It outlives the call, in autodiff's graph, and so holds the arrays' names and not the arrays.
    """

    op: Op
    names: tuple[str, ...]
    options: Arguments
    portable: Engine
    backends: Sequence[Backend]
    """As they were at the forward call. With none, the portable engine runs."""
    log: list[Verdict] | None = field(default_factory=current_log)
    tapes: dict[Hashable, tuple[Tape | None, Sequence[Verdict]]] | None = None
    """If the call is known to repeat: what it did for each set of layouts, and who was asked."""

    @classmethod
    def split(
        cls,
        op: Op,
        adapter: Adapter,
        arguments: Arguments,
        portable: Engine,
        backends: Sequence[Backend] = (),
    ) -> tuple["Call", list[Array]]:
        """Separate checked arguments into a call and its arrays."""
        shapes = op.align(arguments)
        options = {name: value for name, value in arguments.items() if name not in shapes}
        arrays = [reshape(adapter, arguments[name], shape) for name, shape in shapes.items()]
        return cls(op, tuple(shapes), options, portable, backends), arrays

    def value_tape(self, adapter: Adapter, arrays: Sequence[Array]) -> Tape | None:
        return (self.tapes or {}).get((None, *map(adapter._layout, arrays)), _NO_TAPE)[0]

    def value(self, arrays: Sequence[Array]) -> Any:
        return self._run(arrays, None)

    def vjp(
        self, arrays: Sequence[Array], grad: Array, wanted: Sequence[bool]
    ) -> list[Array | None]:
        wrt = tuple(compress(self.names, wanted))
        gradients = dict(zip(wrt, self._run([*arrays, grad], wrt), strict=True))
        return [gradients.get(name) for name in self.names]

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
        data, rest = self._arguments(arrays, None)
        named = {n: each for n, each in zip(self.names, tangents, strict=True) if each is not None}
        return self.op.push_forward(self.portable, named, *data, **rest)

    # Below, `wrt` is None for the value. For a vjp, the cotangent is the last of the arrays.

    def _arguments(
        self, arrays: Sequence[Array], wrt: tuple[str, ...] | None
    ) -> tuple[list[Array], Arguments]:
        rest = dict(zip(self.names, arrays, strict=False), **self.options)
        data = [rest.pop(name) for name in self.op.data]
        return (data, rest) if wrt is None else ([arrays[-1], *data], rest | {"wrt": wrt})

    def _run(self, arrays: Sequence[Array], wrt: tuple[str, ...] | None) -> Any:
        if not self.backends:
            return self._run_portable(arrays, wrt)
        # An adapter of a wrapper type may have handed over the arrays within.
        adapter, log = adapter_for(arrays[0]), [] if self.log is None else self.log
        layouts = [None] if self.tapes is None else [*map(adapter._layout, arrays)]
        # A graph or a further derivative can only be made of what the library itself computes.
        if (None in layouts and adapter.is_traced(arrays)) or adapter.is_recording(arrays):
            log.append(Verdict("value" if wrt is None else "vjp", PORTABLE, None))
            return self._run_portable(arrays, wrt)
        if self.tapes is None or None in layouts:
            return self._ask(adapter, arrays, wrt, log)[0]

        key, start = (wrt, *layouts), len(log)
        tape, verdicts = self.tapes.get(key, _NO_TAPE)
        if tape:
            log += verdicts
            return tape.play(adapter, arrays)
        if key in self.tapes or len(self.tapes) >= _MOST_TAPES:
            return self._ask(adapter, arrays, wrt, log)[0]
        with noting() as steps:
            outcome, is_all_ours = self._ask(adapter, arrays, wrt, log)
        tape = make_tape(adapter, arrays, steps, outcome) if is_all_ours else None
        self.tapes[key] = tape, log[start:]
        return outcome

    def _run_portable(self, arrays: Sequence[Array], wrt: tuple[str, ...] | None) -> Any:
        args, rest = self._arguments(arrays, wrt)
        formula: Implementation = self.op.evaluate if wrt is None else self.op.pull_back
        return formula(self.portable, *args, **rest)

    def _ask(
        self,
        adapter: Adapter,
        arrays: Sequence[Array],
        wrt: tuple[str, ...] | None,
        log: list[Verdict],
    ) -> tuple[Any, bool]:
        """The first answer, and whether only built-in code ran: others may go by the values."""
        direction: Direction = "value" if wrt is None else "vjp"
        (args, rest), is_all_ours = self._arguments(arrays, wrt), True
        dtypes = tuple([adapter.dtype_name(array) for array in arrays[: len(self.names)]])
        request = Request(self.op.name, direction, adapter.name, adapter.device(arrays[0]), dtypes)
        for backend in self.backends:
            answer = adapter._offer(backend, request, arrays[0])
            is_all_ours &= isinstance(answer, Decline | OwnFormula)
            entry = len(log)
            log.append(Verdict(direction, backend.name, None))  # first, for it may raise
            outcome = answer if isinstance(answer, Decline) else answer(*args, **rest)
            if isinstance(outcome, Decline):
                log[entry] = Verdict(direction, backend.name, str(outcome.reason))
                continue
            if not isinstance(answer, OwnFormula):
                self._check(backend.name, outcome, arrays, wrt)
            return outcome, is_all_ours
        refusals = "; ".join(f"{each.backend}: {each.refusal}" for each in log)
        raise RuntimeError(f"{self.op.name}: every implementation declined ({refusals})")

    def _check(
        self, backend: str, outcome: Any, arrays: Sequence[Array], wrt: Sequence[str] | None
    ) -> None:
        arguments = dict(zip(self.names, arrays, strict=False), **self.options)
        if wrt is None:
            frame = self.op.frame(arguments)
            shapes = [frame.result_shape] * frame.value_count
        else:
            shapes = [tuple(arguments[name].shape) for name in wrt]
        source = f"{self.op.name}: the {'vjp' if wrt else 'value'} of backend {backend!r}"
        is_tuple = wrt is not None or len(shapes) > 1
        check_answer(source, adapter_for(arrays[0]), outcome, shapes, is_tuple)
