"""Runs each job as one XLA program, so that an eager call is fused just as a jitted one is."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from arrayops.plugin import Adapter, Array, Evaluate, Execution, Job, RunTile, resized, tile_shape
from arrayops_jax._functions import allowing, eightfold_sum
from arrayops_jax._sharding import with_automatic_sharding


def has_tracer(arrays: Sequence[Array]) -> bool:
    return any(isinstance(x, Tracer) for x in arrays)


class JaxExecution(Execution):
    def __init__(self, adapter: Adapter, undifferentiated: Adapter) -> None:
        super().__init__(adapter)
        self._undifferentiated = undifferentiated

    def sum(self, x: Array, axis: int, is_pairwise: bool) -> Array:
        return eightfold_sum(x, axis)

    def run(
        self, evaluate: Evaluate, job: Job, arrays: Sequence[Array], numbers: Mapping[str, Any]
    ) -> Any:
        is_traced, job = has_tracer(arrays), job._replace(sums_in_place=False)
        # A rule that autodiff calls later can close over coefficients only if they are constants.
        fixed = {name: numbers[name] for name, length in job.numbers if length and is_traced}
        free = {n: np.array(numbers[n], job.dtype) for n, _ in job.numbers if n not in fixed}
        adapter = self.adapter if is_traced else self._undifferentiated
        with adapter.isolated(arrays[0]), allowing(np.dtype(job.dtype)):
            return _compiled(adapter, evaluate, job, (*fixed.items(),), list(arrays), free)

    def loop(
        self, run: RunTile, job: Job, arrays: Sequence[Array], axis: int, step: int
    ) -> Sequence[Array]:
        """A `scan` over the sections, so that the graph does not grow with their number."""
        count = -(-job.shape[axis] // step) - 1  # the last section may be shorter, and is apart
        section, _ = job.section(arrays, axis, 0, step)
        last, last_arrays = job.section(arrays, axis, count * step, job.shape[axis])

        def add_section(sums: list[Any], start: Array) -> tuple[list[Any], list[Any]]:
            operands = [
                x if x.shape[axis] == 1 else jax.lax.dynamic_slice_in_dim(x, start, step, axis)
                for x in arrays
            ]
            # Without a checkpoint, a second derivative would keep the terms of every section.
            parts = list(zip(sums, jax.checkpoint(partial(run, section))(operands), strict=True))
            sums = [total and _add(total, part) for total, part in parts]
            return sums, [None if total else part for total, part in parts]

        ends = jax.checkpoint(partial(run, last))(last_arrays)
        sums = [
            (end, jnp.zeros_like(end)) if shape[axis] == 1 else None
            for end, (shape, _) in zip(ends, job.results, strict=True)
        ]
        sums, stacks = jax.lax.scan(add_section, sums, jnp.arange(count) * step)
        return [
            (total[0] + total[1]).astype(result.dtype) if total else _joined(stack, end, axis)
            for total, stack, end, result in zip(sums, stacks, ends, job.results, strict=True)
        ]


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _compiled(
    adapter: Adapter, evaluate: Evaluate, job: Job, fixed: Any, arrays: Any, numbers: Any
) -> Sequence[Array]:
    def function(arrays: Sequence[Array], numbers: dict[str, Any]) -> Sequence[Array]:
        def run(job: Job, arrays: Sequence[Array]) -> Sequence[Array]:
            return evaluate(adapter, job, arrays, numbers | dict(fixed))

        if not job.is_pairwise or not all(isinstance(size, int) for size in job.shape):
            return run(job, arrays)
        # Each axis that is cut is a loop to compile, so the longest is cut as far as it will go.
        limit = adapter.execution_part.pair_limit(job, arrays)
        tile = tile_shape(job.shape, job.free_axes, limit, lambda axis, size: job.shape[axis])
        return adapter.execution_part.in_tiles(run, tile, job, arrays)

    return with_automatic_sharding(function, job.results, arrays, numbers)


def _add(so_far: tuple[Array, Array], term: Array) -> tuple[Array, Array]:
    """One step of a compensated sum, whose error does not grow with the number of terms."""
    total, lost = so_far
    new = total + term
    error = jnp.where(abs(total) > abs(term), (total - new) + term, (term - new) + total)
    return new, lost + jax.lax.stop_gradient(jnp.where(jnp.isfinite(new), error, 0))


def _joined(stack: Array, end: Array, axis: int) -> Array:
    joined = jnp.moveaxis(stack, 0, axis - 1).reshape(resized(end.shape, axis, -1))
    return jnp.concat([joined, end], axis=axis)
