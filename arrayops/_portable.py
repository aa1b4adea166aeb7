"""The `portable` backend: runs a formula as it stands, on any Array API library."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from arrayops._adapter import Adapter, cast, device_of
from arrayops._call import Call
from arrayops._formula import Job, Result
from arrayops._hooks import Implementation, Request, hookimpl
from arrayops._op import Op, implement
from arrayops._rowwise import Rowwise
from arrayops._sums import tree_sum
from arrayops._types import SMALLEST_NORMAL, Array

priority = -100

# A formula has a dozen temporaries alive at most. Tiles are this many elements, or a sixteenth
# of the largest array, which keeps them under 32 MB or under twice that array.
_TILE_SIZE = 2**18
_TILE_FRACTION = 16


@hookimpl
def arrayops_implementation(request: Request) -> Implementation:
    return implement(request, engine)


def engine(adapter: Adapter, job: Job) -> Sequence[Array]:
    with adapter.isolated():
        # Tiles would make a graph grow with the size; a compiler fuses the temporaries away.
        if not job.is_pairwise or adapter.is_traced(list(job.arrays.values())):
            return _evaluate(adapter, job)
        largest = max(math.prod(each.shape) for each in (*job.arrays.values(), *job.results))
        tile_size = max(_TILE_SIZE, largest // _TILE_FRACTION)
        if math.prod(job.shape) <= tile_size:
            return _evaluate(adapter, job)
        return _evaluate_in_tiles(adapter, job, tile_size)


def _evaluate(adapter: Adapter, job: Job) -> list[Array]:
    xp = _LibraryMath(adapter, job)
    operands = {name: xp.number(value) for name, value in job.numbers.items()}
    for name, array in job.arrays.items():
        is_mask = adapter.dtype_name(array) == "bool"
        operands[name] = array if is_mask else cast(adapter, array, job.dtype)
    values = job.formula(xp, **operands, **job.constants)
    return [
        cast(adapter, xp.sum_over(value, _axes_to_sum(value, result)), result.dtype)
        for value, result in zip(values, job.results, strict=True)
    ]


def _axes_to_sum(value: Array, result: Result) -> list[int]:
    return [axis for axis in range(-value.ndim, 0) if result.shape[axis] == 1]


def _evaluate_in_tiles(adapter: Adapter, job: Job, tile_size: int) -> Sequence[Array]:
    """Halve the longest axis outside the row until the job is small enough."""
    free_axes = [axis for axis in range(-len(job.shape), 0) if axis not in job.axes]
    axis = max(free_axes, key=job.shape.__getitem__, default=None)
    if axis is None or job.shape[axis] == 1 or math.prod(job.shape) <= tile_size:
        tile = partial(_evaluate_tile, adapter, job._replace(arrays=dict.fromkeys(job.arrays)))
        return adapter.checkpoint(tile, list(job.arrays.values()))

    size = job.shape[axis]
    firsts = _evaluate_in_tiles(adapter, _section(job, axis, 0, size // 2), tile_size)
    seconds = _evaluate_in_tiles(adapter, _section(job, axis, size // 2, size), tile_size)
    return [
        cast(adapter, first + second, result.dtype)
        if result.shape[axis] == 1
        else adapter.namespace.concat([first, second], axis=axis)
        for first, second, result in zip(firsts, seconds, job.results, strict=True)
    ]


def _evaluate_tile(adapter: Adapter, job: Job, *arrays: Array) -> list[Array]:
    with adapter.isolated():  # autodiff may run this again later
        return _evaluate(adapter, job._replace(arrays=dict(zip(job.arrays, arrays, strict=True))))


def _section(job: Job, axis: int, start: int, stop: int) -> Job:
    def shortened(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:axis], stop - start, *shape[len(shape) + axis + 1 :])

    index = (..., slice(start, stop), *[slice(None)] * (-1 - axis))
    return job._replace(
        arrays={name: x if x.shape[axis] == 1 else x[index] for name, x in job.arrays.items()},
        shape=shortened(job.shape),
        results=tuple(
            # A sum over sections is rounded only when it is complete.
            Result(shape, job.dtype) if shape[axis] == 1 else Result(shortened(shape), dtype)
            for shape, dtype in job.results
        ),
    )


class _LibraryMath:
    """`Math` on a library's own arrays."""

    def __init__(self, adapter: Adapter, job: Job) -> None:
        self._adapter = adapter
        self._xp = adapter.namespace
        self._job = job
        self._placement = {
            "dtype": adapter.dtype(job.dtype),
            "device": device_of(next(iter(job.arrays.values()))),
        }
        # A compiler fuses a plain sum with its terms, but holds the levels of a tree in memory.
        self._sums_plainly = job.is_pairwise and adapter.is_traced(list(job.arrays.values()))
        self.smallest_normal = SMALLEST_NORMAL[job.dtype]

    def __getattr__(self, name: str) -> Callable[..., Array]:
        function: Callable[..., Array] = getattr(self._xp, name)
        return function

    def number(self, value: float) -> Array:
        return self._xp.full((), value, **self._placement)

    def where(self, condition: Array, x: Array | float, y: Array | float) -> Array:
        x, y = (self.number(each) if type(each) is float else each for each in (x, y))
        return self._xp.where(condition, x, y)

    def nonpositive(self, x: Array) -> Array:
        return x

    def sum_over(self, x: Array, axes: Iterable[int]) -> Array:
        for axis in axes:
            if self._sums_plainly and x.shape[axis] != 1:
                x = self._xp.sum(x, axis=axis, keepdims=True)
            else:
                x = tree_sum(self._xp, x, axis)
        return x

    def row_sum(self, x: Array) -> Array:
        return self.sum_over(x, self._job.axes)

    def row_max(self, x: Array) -> Array:
        axes = self._job.axes
        if any(x.shape[axis] == 0 for axis in axes):
            return self.row_sum(x) - math.inf
        return self._xp.max(x, axis=axes, keepdims=True) if axes else x

    def apply(self, step: Op, **operands: Any) -> Array:
        if not self._adapter.is_recording(list(step.arrays_in(operands).values())):
            return step.value(self, **operands)
        if isinstance(step, Rowwise):
            operands["axis"] = self._job.axes
        call, arrays = Call.split(step, self._adapter, operands, engine)
        return self._adapter.differentiate(call, arrays)
