"""Runs a job as kernels of some target. Everything here is the same for every target."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from arrayops._backends.adapter import Adapter, reshape
from arrayops._backends.hooks import Decline
from arrayops._base.dtypes import Array, Shape
from arrayops._formula.primitives import Job, Numbers, Result, row_total
from arrayops._tape import Step, note
from arrayops_fused._plan import Fresh, Signature, Sweep, View, sweeps

Launch: TypeAlias = Callable[
    [Adapter, Sequence[Array], Iterable[int], Sequence[float]], Decline | None
]
"""Runs a kernel, given the operands and then the outputs, their addresses, and the numbers."""

_SMALL_TEMPORARY = 2**21  # elements; 16 MB at most


class Target(NamedTuple):
    prepare: Callable[[Sweep], Launch | Decline]
    fold_piece: int | None = None
    """If given, a kernel sums over about this many pairs at most, and in the working dtype."""
    folds_some: bool = False
    """Whether a kernel can sum some of its outputs over an axis while it writes others whole."""


class _Prepared(NamedTuple):
    sweep: Sweep
    launch: Launch
    staged: dict[int, "_Prepared"]


def run(target: Target, adapter: Adapter, job: Job) -> Sequence[Array] | Decline:
    """With a target bound, this is an `Engine`."""
    with adapter.isolated(job.first_array):
        return _run(target, adapter, job)


def _run(target: Target, adapter: Adapter, job: Job) -> Sequence[Array] | Decline:
    ndim = len(job.shape)
    row_axes = [axis + ndim for axis in job.axes if job.shape[axis] != 1]
    arrays = list(job.arrays.values())
    addresses, views = [], []
    for array in arrays:
        buffer = adapter.buffer(array)
        if buffer is None:
            return Decline("a raw kernel cannot read these arrays")
        addresses.append(buffer.address)
        views.append(View(adapter.dtype_name(array), tuple(array.shape), buffer.strides))

    if 0 in job.shape and _has_nothing_to_compute(job, row_axes):
        return [_zeros(adapter, result, arrays[0]) for result in job.results]
    if len(row_axes) > 1:
        return _run_with_merged_row(target, adapter, job, row_axes)

    numbers = job.numbers.items()
    signature = Signature(
        job.formula,
        job.dtype,
        tuple(job.arrays),
        tuple(views),
        tuple([(name, len(n) if isinstance(n, Numbers) else None) for name, n in numbers]),
        tuple(job.constants.items()),
        job.shape,
        row_axes[0] if row_axes else None,
        job.results,
        job.is_pairwise,
    )
    launches = _prepare(target, signature)
    if isinstance(launches, Decline):
        return launches

    flat = [each for _, n in numbers for each in (n if isinstance(n, Numbers) else (n,))]
    results: list[Array] = [None] * len(job.results)
    for prepared in launches:
        outputs = _launch(adapter, prepared, arrays, addresses, flat)
        if isinstance(outputs, Decline):
            return outputs
        for index, (output, _) in zip(prepared.sweep.outputs, outputs, strict=True):
            results[index] = output
    return _sum_to_results(target, adapter, job, results)


def _launch(
    adapter: Adapter,
    prepared: _Prepared,
    arrays: Sequence[Array],
    addresses: Sequence[int],
    numbers: Sequence[float],
) -> list[tuple[Array, int]] | Decline:
    """Returns each output with its address."""
    operands = list(zip(arrays, addresses, strict=True))
    for index, staging in prepared.staged.items():
        copied = _launch(adapter, staging, [arrays[index]], [addresses[index]], ())
        if isinstance(copied, Decline):
            return copied
        (operands[index],) = copied
    outputs = [_allocate(adapter, fresh, arrays[0]) for fresh in prepared.sweep.outputs.values()]
    used, at = zip(*operands, *outputs, strict=True)
    if failure := prepared.launch(adapter, used, at, numbers):
        return failure
    note(Step(prepared.launch, used, len(outputs), numbers))
    return outputs


def _has_nothing_to_compute(job: Job, row_axes: Sequence[int]) -> bool:
    """An empty row may still have a value, as its logsumexp does."""
    has_no_rows = any(n == 0 and axis not in row_axes for axis, n in enumerate(job.shape))
    return has_no_rows or all(0 in result.shape for result in job.results)


@lru_cache(maxsize=1024)
def _prepare(target: Target, signature: Signature) -> list[_Prepared] | Decline:
    shapes = [view.shape for view in signature.views] + [each.shape for each in signature.results]
    largest = max(map(math.prod, shapes))
    launches = []
    for sweep in sweeps(signature, target.fold_piece, target.folds_some):
        written = max(math.prod(fresh.shape) for fresh in sweep.outputs.values())
        if signature.is_pairwise and written > max(largest, _SMALL_TEMPORARY):
            return Decline("its partial sums would take too much memory")
        prepared = _prepare_sweep(target, sweep)
        if isinstance(prepared, Decline):
            return prepared
        launches.append(prepared)
    return launches


def _prepare_sweep(target: Target, sweep: Sweep) -> _Prepared | Decline:
    launch, staged = target.prepare(sweep), {}
    if isinstance(launch, Decline):
        return launch
    for index, staging in sweep.staged.items():
        if isinstance(prepared := _prepare_sweep(target, staging), Decline):
            return prepared
        staged[index] = prepared
    return _Prepared(sweep, launch, staged)


def _allocate(adapter: Adapter, fresh: Fresh, like: Array) -> tuple[Array, int]:
    xp = adapter.namespace
    shape = tuple([fresh.shape[axis] for axis in fresh.order])
    array = xp.empty(shape, dtype=adapter.dtype(fresh.dtype), device=adapter.placement(like))
    if fresh.order != tuple(range(len(shape))):
        array = xp.permute_dims(array, _inverse(fresh.order))
    buffer = adapter.buffer(array)
    assert buffer is not None
    adapter._before_filling(array)
    return array, buffer.address


def _zeros(adapter: Adapter, result: Result, like: Array) -> Array:
    dtype = adapter.dtype(result.dtype)
    return adapter.namespace.zeros(result.shape, dtype=dtype, device=adapter.placement(like))


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def _sum_to_results(
    target: Target, adapter: Adapter, job: Job, partials: Sequence[Array]
) -> Sequence[Array] | Decline:
    """Finish each sum that a kernel left, as for the gradient of anything broadcast."""
    results = []
    for partial, result in zip(partials, job.results, strict=True):
        shape = tuple(partial.shape)
        if (shape, adapter.dtype_name(partial)) == result:
            results.append(partial)
            continue
        axes = tuple(axis for axis in range(-len(shape), 0) if result.shape[axis] == 1)
        summing = Job(row_total, {"terms": partial}, {}, {}, shape, axes, job.dtype, (result,))
        summed = _run(target, adapter, summing)
        if isinstance(summed, Decline):
            return summed
        results.extend(summed)
    return results


def _run_with_merged_row(
    target: Target, adapter: Adapter, job: Job, row_axes: Sequence[int]
) -> Sequence[Array] | Decline:
    """Make the row's axes into one last axis, which copies only if their strides do not run on."""
    xp = adapter.namespace
    others = [axis for axis in range(len(job.shape)) if axis not in row_axes]
    order = (*others, *row_axes)
    row = tuple(job.shape[axis] for axis in row_axes)

    def split(shape: Shape) -> tuple[Shape, Shape]:
        """The sizes outside the row and, if any of it is spanned, all of the row's."""
        is_per_row = all(shape[axis] == 1 for axis in row_axes)
        return tuple(shape[axis] for axis in others), (1,) * len(row) if is_per_row else row

    def merge(array: Array) -> Array:
        outer, inner = split(array.shape)
        spread = xp.broadcast_to(xp.permute_dims(array, order), outer + inner)
        return reshape(adapter, spread, (*outer, math.prod(inner)))

    splits = [split(result.shape) for result in job.results]
    merged = job._replace(
        arrays={name: merge(array) for name, array in job.arrays.items()},
        shape=(*split(job.shape)[0], math.prod(row)),
        axes=(-1,),
        results=tuple(
            Result((*outer, math.prod(inner)), dtype if is_whole else job.dtype)
            for (outer, inner), (shape, dtype) in zip(splits, job.results, strict=True)
            for is_whole in [inner == tuple(shape[axis] for axis in row_axes)]
        ),
    )
    results = _run(target, adapter, merged)
    if isinstance(results, Decline):
        return results
    partials = [
        xp.permute_dims(reshape(adapter, result, outer + inner), _inverse(order))
        for result, (outer, inner) in zip(results, splits, strict=True)
    ]
    return _sum_to_results(target, adapter, job, partials)
