"""Notes the kernels that a call launched, so the next on the same layouts only launches them.

A tape is kept only if the kernels read nothing but the call's arrays and one another's outputs, and
wrote every result. Whatever else happened then made no more than views.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from arrayops._adapter import Adapter
from arrayops._types import Array


class Step(NamedTuple):
    launch: Callable[..., Any]
    """Takes the adapter, the arrays, their addresses and the numbers."""
    arrays: Sequence[Any]
    """The operands and then the outputs. On a tape, their indices among all its arrays."""
    output_count: int
    numbers: Sequence[float]


_steps: ContextVar[list[Step] | None] = ContextVar("arrayops.tape", default=None)


@contextmanager
def noting() -> Iterator[list[Step]]:
    steps: list[Step] = []
    token = _steps.set(steps)
    try:
        yield steps
    finally:
        _steps.reset(token)


def note(step: Step) -> None:
    """The step holds its arrays, so no later one can get the same address."""
    if (steps := _steps.get()) is not None:
        steps.append(step)


class Tape(NamedTuple):
    """Its arrays are those of the call, and then the fresh ones."""

    fresh: Sequence[Hashable]
    """Their layouts."""
    steps: Sequence[Step]
    results: int | tuple[int, ...]

    def play(self, adapter: Adapter, given: Sequence[Array]) -> Any:
        arrays = [*given, *map(adapter._empty, self.fresh)]
        addresses = [*map(adapter._address, arrays)]
        for launch, indices, _, numbers in self.steps:
            launch(adapter, given, [addresses[index] for index in indices], numbers)
        if isinstance(self.results, int):
            return arrays[self.results]
        return tuple([arrays[index] for index in self.results])


def make_tape(
    adapter: Adapter, given: Sequence[Array], steps: Sequence[Step], outcome: Any
) -> Tape | None:
    results = outcome if isinstance(outcome, tuple) else (outcome,)
    used = [x for step in steps for x in step.arrays]
    if not steps or None in map(adapter._layout, [*used, *results]):
        return None
    arrays = [*given, *(x for step in steps for x in step.arrays[-step.output_count :])]
    known = {adapter._address(x): index for index, x in enumerate(arrays)}
    if len(known) < len(arrays) or any(adapter._address(x) not in known for x in [*used, *results]):
        return None

    def indices(some: Sequence[Array]) -> tuple[int, ...]:
        return tuple(known[adapter._address(x)] for x in some)

    # A result is allocated as the view that the caller gets.
    for index, result in zip(indices(results), results, strict=True):
        if index < len(given) or result.nbytes != arrays[index].nbytes:
            return None
        arrays[index] = result
    return Tape(
        [adapter._layout(x) for x in arrays[len(given) :]],
        [step._replace(arrays=indices(step.arrays)) for step in steps],
        indices(results) if isinstance(outcome, tuple) else indices(results)[0],
    )
