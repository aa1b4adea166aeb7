"""Runs a large portable job a block at a time, so that its temporaries stay in the cache."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from arrayops._backends.adapter import Adapter, cast
from arrayops._base.shapes import along, resized
from arrayops._base.sums import tree_sum
from arrayops._formula.primitives import Job
from arrayops._runtime.portable import evaluate

BLOCK_SIZE = 2**17  # elements
_RARE = 128  # with fewer than one in this many, a masked copy is mostly skipping
_SHORTEST_RUN = 2**10  # elements side by side that repay one of NumPy's inner loops


def in_blocks(adapter: Adapter, job: Job) -> Sequence[Any]:
    """`adapter` may have `NAMESPACE`, for every result is a new array."""
    model = max(job.arrays.values(), key=np.size)
    moving = [axis for axis in range(-len(job.shape), 0) if job.shape[axis] > 1]
    moving.sort(key=lambda axis: -abs(model.strides[axis]))
    axis = next((axis for axis in moving if axis not in job.axes), None)
    if axis is None:
        return [_own(result, job) for result in evaluate(adapter, job)]

    size = job.shape[axis]
    run = math.prod(job.shape[each] for each in moving[moving.index(axis) + 1 :])
    step = max(BLOCK_SIZE * size // math.prod(job.shape), math.ceil(_SHORTEST_RUN / run))
    starts = range(0, size, step)
    results: list[Any] = []
    for shape, dtype in job.results:
        if shape[axis] == 1:  # it has a partial sum for each block
            shape, dtype = resized(shape, axis, len(starts)), job.dtype
        results.append(np.empty_like(model, dtype, shape=shape))

    for index, start in enumerate(starts):
        block = job.section(axis, start, min(start + step, size))
        is_small = step > 1 or math.prod(block.shape) < 2 * BLOCK_SIZE
        parts = (evaluate if is_small else in_blocks)(adapter, block)
        for result, part, (shape, _) in zip(results, parts, job.results, strict=True):
            place = (index, index + 1) if shape[axis] == 1 else (start, start + step)
            result[along(axis, *place)] = part
    return [
        cast(adapter, tree_sum(np, result, axis), dtype) if shape[axis] == 1 else result
        for result, (shape, dtype) in zip(results, job.results, strict=True)
    ]


def _own(result: Any, job: Job) -> Any:
    is_shared = any(np.may_share_memory(result, x) for x in job.arrays.values())
    return np.array(result, copy=is_shared or not result.flags.owndata or None)


def _where(condition: Any, x: Any, y: Any) -> Any:
    """np.where branches on every element. This does not, but may return an operand itself."""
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
    return (y.view(bits) ^ ((x.view(bits) ^ y.view(bits)) * condition)).view(x.dtype)


NAMESPACE = SimpleNamespace(**vars(np) | {"where": _where})
