"""Keeps a portable pairwise job within its memory limit, by evaluating it a tile at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from arrayops._backends.adapter import Adapter, cast
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import Array
from arrayops._formula.primitives import Job

Evaluate: TypeAlias = Callable[[Adapter, Job], Sequence[Array]]
"""Evaluates a job whole."""

# A formula has a dozen temporaries alive at most. Tiles are this many elements, or a sixteenth
# of the largest array, which keeps them under 32 MB or under twice that array.
_TILE_SIZE = 2**18
_TILE_FRACTION = 16


def evaluate_pairs(evaluate: Evaluate, adapter: Adapter, job: Job) -> Sequence[Array]:
    arrays = list(job.arrays.values())
    if not (adapter.is_traced(arrays) and _would_store_terms(adapter, job)):
        return _tiled_unless_traced(evaluate, adapter, job)
    # Sizes may be symbols here, so the job travels without them.
    function = partial(_evaluate_bare, evaluate, job.bare())
    return adapter._outside_graph(function, arrays, job.results)


def _would_store_terms(adapter: Adapter, job: Job) -> bool:
    """A compiler fuses one pass over the features with its terms, but no sums over points."""
    if all(isinstance(size, int) for size in job.shape) and _is_one_tile(adapter, job):
        return False
    return job.reuses_terms or any(
        result.shape[axis] == 1 and job.shape[axis] != 1
        for result in job.results
        for axis in _free_axes(job)
    )


def _evaluate_bare(evaluate: Evaluate, job: Job, *arrays: Array) -> Sequence[Array]:
    return _tiled_unless_traced(evaluate, adapter_for(arrays[0]), job.filled(arrays))


def _tiled_unless_traced(evaluate: Evaluate, adapter: Adapter, job: Job) -> Sequence[Array]:
    # Tiles would make a graph grow with the size.
    if adapter.is_traced(list(job.arrays.values())) or _is_one_tile(adapter, job):
        return evaluate(adapter, job)
    return _in_tiles(evaluate, adapter, job, tile_size(job, adapter._mapped_size()))


def tile_size(job: Job, mapped_size: int = 1) -> int:
    largest = max(math.prod(each.shape) for each in (*job.arrays.values(), *job.results))
    return max(_TILE_SIZE // mapped_size, largest // _TILE_FRACTION)


def _is_one_tile(adapter: Adapter, job: Job) -> bool:
    return math.prod(job.shape) <= tile_size(job, adapter._mapped_size())


def _free_axes(job: Job) -> list[int]:
    return [axis for axis in range(-len(job.shape), 0) if axis not in job.axes]


def longest_free_axis(job: Job) -> int | None:
    """The longest axis outside the row, if any can be split."""
    axes = [axis for axis in _free_axes(job) if job.shape[axis] > 1]
    return max(axes, key=job.shape.__getitem__, default=None)


def _in_tiles(evaluate: Evaluate, adapter: Adapter, job: Job, most: int) -> Sequence[Array]:
    """Halve the longest axis outside the row until the job is small enough."""
    axis = longest_free_axis(job)
    if axis is None or math.prod(job.shape) <= most:
        bare = job._replace(arrays=dict.fromkeys(job.arrays))
        tile = partial(_evaluate_tile, evaluate, adapter, bare)
        return adapter._checkpoint(tile, list(job.arrays.values()))

    size = job.shape[axis]
    firsts = _in_tiles(evaluate, adapter, job.section(axis, 0, size // 2), most)
    seconds = _in_tiles(evaluate, adapter, job.section(axis, size // 2, size), most)
    return [
        cast(adapter, first + second, result.dtype)
        if result.shape[axis] == 1
        else adapter.namespace.concat([first, second], axis=axis)
        for first, second, result in zip(firsts, seconds, job.results, strict=True)
    ]


def _evaluate_tile(
    evaluate: Evaluate, adapter: Adapter, job: Job, *arrays: Array
) -> Sequence[Array]:
    with adapter.isolated(arrays[0]):  # autodiff may run this again later
        return evaluate(adapter, job._replace(arrays=dict(zip(job.arrays, arrays, strict=True))))
