"""The `portable` backend: runs a formula as it stands, on any Array API library."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from arrayops import _tiles
from arrayops._adapter import Adapter, cast
from arrayops._call import Call
from arrayops._formula import Job, Result
from arrayops._hooks import Implementation, Request, hookimpl
from arrayops._op import Op, implement
from arrayops._rowwise import Rowwise
from arrayops._sums import tree_sum
from arrayops._types import SMALLEST_NORMAL, Array

priority = -100


@hookimpl
def arrayops_implementation(request: Request) -> Implementation:
    return implement(request, engine)


def engine(adapter: Adapter, job: Job) -> Sequence[Array]:
    with adapter.isolated(job.first_array):
        if job.is_pairwise:
            return _tiles.evaluate_pairs(_evaluate, adapter, job)
        return _evaluate(adapter, job)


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


class _LibraryMath:
    """`Math` on a library's own arrays."""

    def __init__(self, adapter: Adapter, job: Job) -> None:
        self._adapter = adapter
        self._xp = adapter.namespace
        self._job = job
        self._placement = {
            "dtype": adapter.dtype(job.dtype),
            "device": adapter.placement(job.first_array),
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
        # Options that are numbers have become arrays here, so the step takes them as such.
        numbers = [name for name in step.options if hasattr(operands[name], "shape")]
        step = replace(step, parameters=(*step.parameters, *numbers)) if numbers else step
        if isinstance(step, Rowwise):
            operands["axis"] = self._job.axes
        call, arrays = Call.split(step, self._adapter, operands, engine)
        return self._adapter.differentiate(call, arrays)
