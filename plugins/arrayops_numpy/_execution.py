"""Runs a large portable job in tiles, so that its temporaries stay in the processor's cache."""

import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from arrayops.plugin import (
    Adapter,
    Array,
    Evaluate,
    Execution,
    Job,
    RunTile,
    Shape,
    along,
    resized,
    tile_shape,
)

TILE_SIZE = 2**17  # elements
_SHORTEST_RUN = 2**10  # adjacent elements; with fewer, NumPy's inner loops cost more than they do
_RARE = 128  # if fewer than one element in this many is chosen, a masked copy is the fastest


class NumPyExecution(Execution):
    def __init__(self, adapter: Adapter) -> None:
        super().__init__(adapter)
        self._tiled = type(adapter)(adapter.name, NAMESPACE)

    def sum(self, x: Array, axis: int, is_pairwise: bool) -> Array:
        if x.dtype == np.float32 and x.shape[axis] >= 8:  # faster than a tree, and rounded once
            return np.add.reduce(x, axis, np.float64, keepdims=True).astype(np.float32)
        return super().sum(x, axis, is_pairwise)

    def run(
        self, evaluate: Evaluate, job: Job, arrays: Sequence[Array], numbers: Mapping[str, Any]
    ) -> Sequence[Array]:
        if job.is_pairwise or math.prod(job.shape) < TILE_SIZE // 2:
            return super().run(evaluate, job, arrays, numbers)

        def run(job: Job, arrays: Sequence[Array]) -> Sequence[Array]:
            return evaluate(self._tiled, job, arrays, numbers)

        with self.adapter.isolated(arrays[0]):  # this restores the size of the buffer too
            np.setbufsize(1024)  # NumPy copies any row that is shorter than its buffer
            results = self.in_tiles(run, _tile_for(job, arrays), job, arrays)
        return [_unshared(result, arrays) for result in results]

    def loop(
        self, run: RunTile, job: Job, arrays: Sequence[Array], axis: int, step: int
    ) -> Sequence[Array]:
        """Write each section into its place in the results, which are laid out as the input is."""
        if job.is_pairwise:  # one partial sum for each section would break the memory limit
            return super().loop(run, job, arrays, axis, step)
        model, size = max(arrays, key=np.size), job.shape[axis]
        starts = range(0, size, step)
        results = [
            np.empty_like(model, job.dtype, shape=resized(shape, axis, len(starts)))
            if shape[axis] == 1
            else np.empty_like(model, dtype, shape=shape)
            for shape, dtype in job.results
        ]
        for index, start in enumerate(starts):
            parts = run(*job.section(arrays, axis, start, min(start + step, size)))
            for result, part, (shape, _) in zip(results, parts, job.results, strict=True):
                place = (index, index + 1) if shape[axis] == 1 else (start, start + step)
                result[along(axis, *place)] = part
        return [
            self.sum(result, axis, False).astype(dtype) if shape[axis] == 1 else result
            for result, (shape, dtype) in zip(results, job.results, strict=True)
        ]


def _tile_for(job: Job, arrays: Sequence[Array]) -> Shape:
    """Cut the slowest axes in memory first, and leave long runs of adjacent elements."""
    strides = [abs(stride) + 1 for stride in max(arrays, key=np.size).strides]

    def priority(axis: int, size: int) -> int:
        faster = (n for n, stride in zip(job.shape, strides, strict=True) if stride < strides[axis])
        return strides[axis] if size * math.prod(faster) >= 2 * _SHORTEST_RUN else 0

    tile = tile_shape(job.shape, job.free_axes, TILE_SIZE, priority)
    return tile_shape(tile, job.axes if job.reducer else (), 2 * TILE_SIZE, priority)


def _unshared(result: Array, arrays: Sequence[Array]) -> Array:
    """A result in memory of its own. `_where` may have returned an operand, or a view."""
    is_shared = any(np.may_share_memory(result, x) for x in arrays)
    return np.array(result, copy=is_shared or not result.flags.owndata or None)


def _where(condition: Array, x: Array, y: Array) -> Array:
    """`np.where` without its branch on every element, which is slow. It may return an operand."""
    if max(condition.size, x.size, y.size) < _SHORTEST_RUN:
        return np.where(condition, x, y)
    count, shape = np.count_nonzero(condition), np.broadcast(condition, x, y).shape
    if count in (0, condition.size):
        chosen = x if count else y
        return chosen if chosen.shape == shape else np.broadcast_to(chosen, shape)
    if _RARE * count < condition.size and condition.shape == shape:
        result = np.empty_like(condition, y.dtype)
        result[...] = y
        np.copyto(result, x, where=condition)
        return result
    bits = f"u{x.itemsize}"
    changes = x.view(bits) ^ y.view(bits)
    changes = np.multiply(changes, condition, out=changes if changes.shape == shape else None)
    return np.bitwise_xor(changes, y.view(bits), out=changes).view(x.dtype)


NAMESPACE = SimpleNamespace(**vars(np) | {"where": _where})
