"""Keeps a pairwise job within its memory limit by a loop over tiles, whose graph does not grow."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from arrayops._base.dtypes import Arguments, Array
from arrayops._formula.primitives import Job
from arrayops._program.tiles import longest_free_axis, tile_size

Evaluate = Callable[[Job], Sequence[Array]]


def in_tiles(evaluate: Evaluate, job: Job) -> Sequence[Array]:
    if not job.is_pairwise or not all(isinstance(size, int) for size in job.shape):
        return evaluate(job)
    return _split(evaluate, job, tile_size(job))


def _split(evaluate: Evaluate, job: Job, most: int) -> Sequence[Array]:
    axis, size = longest_free_axis(job), math.prod(job.shape)
    if axis is None or size <= most:
        return evaluate(job)
    length = job.shape[axis]
    step = max(length * most // size, 1)
    count = -(-length // step) - 1  # of whole tiles before the last, which may be shorter
    tile, last = job.section(axis, 0, step), job.section(axis, count * step, length)
    is_summed = [result.shape[axis] == 1 for result in job.results]

    # Without a checkpoint, a second derivative would keep the terms of every tile.
    def run(part: Job, arrays: Arguments) -> Any:
        return jax.checkpoint(lambda x: _split(evaluate, part._replace(arrays=x), most))(arrays)

    def add_tile(sums: list[Any], start: Array) -> tuple[list[Any], list[Any]]:
        arrays = {
            name: x if x.shape[axis] == 1 else jax.lax.dynamic_slice_in_dim(x, start, step, axis)
            for name, x in job.arrays.items()
        }
        parts = list(zip(sums, run(tile, arrays), strict=True))
        sums = [total and _add(total, part) for total, part in parts]
        return sums, [None if total else part for total, part in parts]

    lasts = run(last, last.arrays)
    sums = [(x, jnp.zeros_like(x)) if s else None for x, s in zip(lasts, is_summed, strict=True)]
    sums, stacks = jax.lax.scan(add_tile, sums, jnp.arange(count) * step)
    return [
        (total[0] + total[1]).astype(result.dtype) if total else _joined(stack, end, axis)
        for total, stack, end, result in zip(sums, stacks, lasts, job.results, strict=True)
    ]


def _add(so_far: tuple[Array, Array], term: Array) -> tuple[Array, Array]:
    """A compensated sum, whose error does not grow with the number of tiles."""
    total, lost = so_far
    new = total + term
    error = jnp.where(abs(total) > abs(term), (total - new) + term, (term - new) + total)
    return new, lost + jax.lax.stop_gradient(jnp.where(jnp.isfinite(new), error, 0))


def _joined(stack: Array, end: Array, axis: int) -> Array:
    shape = list(end.shape)
    shape[axis] = -1
    return jnp.concat([jnp.moveaxis(stack, 0, axis - 1).reshape(shape), end], axis=axis)
