"""Notes the kernels that a call launched, so the next on the same layouts only launches them.

A tape is kept only if the kernels read nothing but the call's arrays, their noted conversions and
one another's outputs, and wrote every result. Whatever else happened then made no more than views.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from arrayops._backends.adapter import Adapter
from arrayops._base.dtypes import Array


class Step(NamedTuple):
    launch: Callable[..., Any]
    """Takes the adapter, the arrays, their addresses and the numbers. On the host, it must need
    no more of the arrays than their addresses."""
    arrays: Sequence[Any]
    """The operands and then the outputs. On a tape, their indices among all its arrays."""
    output_count: int
    numbers: Sequence[float]


class Conversion(NamedTuple):
    function: Callable[..., Array]
    source: Any
    """One of the call's arrays. On a tape, its index."""
    options: tuple[Any, ...]
    result: Array = None


_notes: ContextVar[list[Step | Conversion] | None] = ContextVar("arrayops.tape", default=None)


@contextmanager
def noting() -> Iterator[list[Step | Conversion]]:
    notes: list[Step | Conversion] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def note(what: Step | Conversion) -> None:
    """A note holds its arrays, so no later one can get the same address."""
    if (notes := _notes.get()) is not None:
        notes.append(what)


def convert(function: Callable[..., Array], source: Array, *options: Any) -> Array:
    """Return `function(source, *options)`, a new array, in a way that a tape can repeat."""
    result = function(source, *options)
    note(Conversion(function, source, options, result))
    return result


class Tape(NamedTuple):
    """Its arrays are those of the call, then the converted ones, and then the fresh ones."""

    conversions: Sequence[Conversion]
    fresh: Sequence[Hashable]
    """Their layouts."""
    steps: Sequence[Step]
    results: int | tuple[int, ...]

    def play(self, adapter: Adapter, given: Sequence[Array]) -> Any:
        arrays = [*given]
        for function, index, options, _ in self.conversions:
            arrays.append(function(given[index], *options))
        arrays += map(adapter._empty, self.fresh)
        addresses = [*map(adapter._address, arrays)]
        for launch, indices, _, numbers in self.steps:
            launch(adapter, (), map(addresses.__getitem__, indices), numbers)
        if isinstance(self.results, int):
            return arrays[self.results]
        return tuple([arrays[index] for index in self.results])


def make_tape(
    adapter: Adapter, given: Sequence[Array], notes: Sequence[Step | Conversion], outcome: Any
) -> Tape | None:
    results = outcome if isinstance(outcome, tuple) else (outcome,)
    steps = [each for each in notes if isinstance(each, Step)]
    conversions = [each for each in notes if isinstance(each, Conversion)]
    used = [x for step in steps for x in step.arrays]
    sources = [*given, *(each.result for each in conversions)]
    if not steps or None in map(adapter._layout, [*sources, *used, *results]):
        return None
    arrays = [*sources, *(x for step in steps for x in step.arrays[-step.output_count :])]
    known = {adapter._address(x): index for index, x in enumerate(arrays)}
    if len(known) < len(arrays) or any(adapter._address(x) not in known for x in [*used, *results]):
        return None

    def indices(some: Sequence[Array]) -> tuple[int, ...]:
        return tuple(known[adapter._address(x)] for x in some)

    # A result is allocated as the view that the caller gets.
    for index, result in zip(indices(results), results, strict=True):
        if index < len(sources) or result.nbytes != arrays[index].nbytes:
            return None
        arrays[index] = result
    return Tape(
        [each._replace(source=indices([each.source])[0], result=None) for each in conversions],
        [adapter._layout(x) for x in arrays[len(sources) :]],
        [step._replace(arrays=indices(step.arrays)) for step in steps],
        indices(results) if isinstance(outcome, tuple) else indices(results)[0],
    )
