"""The `portable` backend: runs a formula as it stands, on any Array API library."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from arrayops._backends.adapter import Adapter, cast
from arrayops._backends.hooks import Implementation, Request, hookimpl
from arrayops._base.dtypes import SMALLEST_NORMAL, WORKING_DTYPE, Array
from arrayops._base.shapes import padded
from arrayops._definition.op import Op, implement
from arrayops._definition.rowwise import Rowwise
from arrayops._formula.primitives import Job, Numbers, Result
from arrayops._program import tiles
from arrayops._runtime.bound_op import Call
from arrayops._runtime.scans import DECAYING_SUM, MAXIMUM, Scan, states_before

priority = -100


@hookimpl
def arrayops_implementation(request: Request) -> Implementation:
    return implement(request, engine)


def engine(adapter: Adapter, job: Job) -> Sequence[Array]:
    with adapter.isolated(job.first_array):
        if job.is_pairwise:
            return tiles.evaluate_pairs(evaluate, adapter, job)
        return evaluate(adapter, job)


def evaluate(adapter: Adapter, job: Job) -> list[Array]:
    """The whole job at once."""
    xp = _LibraryMath(adapter, job)
    operands = {
        name: value if isinstance(value, Numbers) else xp.number(value)
        for name, value in job.numbers.items()
    }
    for name, array in job.arrays.items():
        is_float = adapter.dtype_name(array) in WORKING_DTYPE
        operands[name] = cast(adapter, array, job.dtype) if is_float else array
    values = job.formula(xp, **operands, **job.constants)
    return [
        cast(adapter, xp.sum_over(value, _axes_to_sum(value, result)), result.dtype)
        for value, result in zip(values, job.results, strict=True)
    ]


def _axes_to_sum(value: Array, result: Result) -> list[int]:
    return [axis for axis in range(-value.ndim, 0) if result.shape[axis] == 1]


@cache  # a record is a key of compilers' caches
def _taking(step: Op, *arrays: str) -> Op:
    return replace(step, parameters=(*step.parameters, *arrays))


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
        self.working_dtype, self.smallest_normal = job.dtype, SMALLEST_NORMAL[job.dtype]

    @property
    def row_size(self) -> Array:
        return self.number(math.prod([self._job.shape[axis] for axis in self._job.axes]))

    @property
    def position(self) -> Array:
        (axis,) = self._job.axes
        size, placement = self._job.shape[axis], {"dtype": self._adapter.dtype("int32")}
        positions = self._xp.arange(size, **self._placement | placement)
        return self._xp.reshape(positions, (size, *[1] * (-1 - axis)))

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

    def minus_abs(self, x: Array) -> Array:
        is_watched = self._adapter.is_recording([x]) or self._adapter.is_traced([x])
        return self._xp.where(x > 0.0, -x, x) if is_watched else -self._xp.abs(x)

    def gaussian(self, x: Array, lift: Array) -> Array:
        xp = self._xp
        short = xp.round(64.0 * x) * (1 / 64)  # so short that its square is exact
        most = xp.exp(lift - 0.5 * (short * short))
        return most + most * xp.expm1(-0.5 * ((x - short) * (x + short)))

    def sum_over(self, x: Array, axes: Iterable[int]) -> Array:
        for axis in axes:
            x = self._adapter._sum(x, axis, self._job.is_pairwise)
        return x

    def row_sum(self, x: Array) -> Array:
        return self.sum_over(x, self._job.axes)

    def row_max(self, x: Array) -> Array:
        axes = self._job.axes
        if any(x.shape[axis] == 0 for axis in axes):
            return self.row_sum(x) - math.inf
        return self._xp.max(x, axis=axes, keepdims=True) if axes else x

    def spread(self, x: Array) -> Array:
        shape = list(padded(x.shape, len(self._job.shape)))
        for axis in self._job.axes:
            shape[axis] = self._job.shape[axis]
        return self._xp.broadcast_to(x, tuple(shape))

    def max_before(self, x: Array, reverse: bool) -> Array:
        return self._scan(MAXIMUM, [x], reverse)

    def sum_before(self, decay: Array, term: Array, reverse: bool) -> Array:
        return self._scan(DECAYING_SUM, [decay, term], reverse)

    def _scan(self, scan: Scan, steps: Sequence[Array], reverse: bool) -> Array:
        if not self._job.axes:
            return self.number(scan.start)
        (axis,) = self._job.axes
        return states_before(self._xp, scan, steps, axis, reverse)

    def apply(self, step: Op, **operands: Any) -> Array:
        if not self._adapter.is_recording(list(step.arrays_in(operands).values())):
            return step.value(self, **operands)
        # Options that are numbers have become arrays here, so the step takes them as such.
        step = _taking(step, *(name for name in step.options if hasattr(operands[name], "shape")))
        if isinstance(step, Rowwise):
            operands |= {"axis": self._job.axes, "keepdims": True}
        call, arrays = Call.split(step, self._adapter, operands, engine)
        return self._adapter.differentiate(call, arrays)
