"""The part of an adapter that says how a library runs a portable job: its sums and its tiles."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from arrayops._base.dtypes import ITEM_SIZE
from arrayops._base.errors import Decline
from arrayops._base.shapes import along
from arrayops._base.typing import Array, Shape
from arrayops._program import ArraySpec, Job, tile_shape

Evaluate: TypeAlias = Callable[[Any, Job, Sequence[Array], Mapping[str, Any]], Sequence[Array]]
"""Computes a whole job at once, given an adapter, the job, its arrays and its numbers."""
RunTile: TypeAlias = Callable[[Job, Sequence[Array]], Sequence[Array]]

# A formula has at most a dozen temporaries alive. Tiles of this many elements keep those under
# 32 MB, and tiles of a sixteenth of the largest array keep them under twice that array.
_TILE_SIZE = 2**18
_TILE_FRACTION = 16
# A job that calls ops has few temporaries, and a matrix product is slow on a small tile.
_LEAST_TILE_BYTES, _MOST_TILE_BYTES = 2**22, 7 * 2**22


class Product(NamedTuple):
    """left @ right, which is left for later so that it can be added to a total piece by piece."""

    left: Array
    right: Array


class Execution:
    """As it stands, it serves an eager library, and cuts only pairwise jobs into tiles."""

    is_lazy = False
    """Whether arrays are made of blocks that are computed later, so that reading one is costly."""

    def __init__(self, adapter: Any) -> None:
        self.adapter = adapter

    def run(
        self, evaluate: Evaluate, job: Job, arrays: Sequence[Array], numbers: Mapping[str, Any]
    ) -> Sequence[Array]:
        """Compute a job's results, by giving it or its parts to `evaluate`."""
        adapter = self.adapter
        with adapter.isolated(arrays[0]):
            if not job.is_pairwise:
                return evaluate(adapter, job, arrays, numbers)
            return self._run_pairs(evaluate, job, arrays, numbers)

    def loss_dtype(self, logits: Array) -> str | None:
        """The dtype that the caller's settings ask of a loss of these logits, if any."""
        return None

    def is_at_hand(self, x: Array) -> bool:
        """Whether this process has all the values of `x`, with nothing left to compute."""
        return not self.is_lazy

    def sum(self, x: Array, axis: int, is_pairwise: bool) -> Array:
        """A sum that is right to a few ULPs at any length. `axis` is negative, and is kept."""
        size = x.shape[axis]
        # A compiler fuses a plain sum with its terms, but holds each level of a tree in memory.
        is_fused = is_pairwise and size != 1 and self.adapter.is_traced([x])
        is_fused = is_fused and not self.adapter.core_xp.sums_badly(size)
        # A tree would also tie a compiled graph to one value of a symbolic size.
        if is_fused or not isinstance(size, int) or size == 0:
            return self.adapter.core_xp.sum(x, axis=axis, keepdims=True)

        # The standard's own sum promises no accuracy. With halving, the error grows as log n.
        # A compiler may repeat additions for each use of a sum, and round the copies differently.
        # It computes a reduction only once, so that is a graph's last step.
        xp, leftover = self.adapter.core_xp, None
        ends_in_reduction = size > 1 and "sum" in self.adapter.inaccurate_functions
        ends_in_reduction = ends_in_reduction and self.adapter.is_traced([x])
        while size > (4 if ends_in_reduction else 1):
            half = size // 2
            if size % 2:
                last = x[along(axis, size - 1, size)]
                leftover = last if leftover is None else leftover + last
            x, size = x[along(axis, 0, half)] + x[along(axis, half, 2 * half)], half
        if ends_in_reduction:
            parts = [x] if leftover is None else [x, leftover]
            return xp.sum(xp.concat(parts, axis=axis), axis=axis, keepdims=True)
        return x if leftover is None else x + leftover

    # Tiles

    def pair_limit(self, job: Job, arrays: Sequence[Array]) -> int:
        """The most elements that a tile of a pairwise job may have."""
        largest = max(math.prod(each.shape) for each in (*arrays, *job.results))
        mapped_size: int = self.adapter.compiler_part.mapped_size()
        if job.calls_ops:
            size = ITEM_SIZE[job.dtype]
            most = min(max(largest * size // 4, _LEAST_TILE_BYTES), _MOST_TILE_BYTES)
            return most // (size * mapped_size)
        return max(_TILE_SIZE // mapped_size, largest // _TILE_FRACTION)

    def in_tiles(
        self, run: RunTile, tile: Shape, job: Job, arrays: Sequence[Array]
    ) -> Sequence[Array]:
        """Run a job in tiles of at most this shape. Only a job with a reducer may have rows cut."""
        if axes := [axis for axis in job.free_axes if job.shape[axis] > tile[axis]]:
            axis = max(axes, key=lambda axis: job.shape[axis] / tile[axis])
            return self.loop(partial(self.in_tiles, run, tile), job, arrays, axis, tile[axis])
        if not (axes := [axis for axis in job.axes if job.shape[axis] > tile[axis]]):
            return run(job, arrays)

        assert job.reducer
        parts = []
        for starts in product(*(range(0, job.shape[axis], tile[axis]) for axis in axes)):
            part, operands = job.for_states(), arrays
            for axis, start in zip(axes, starts, strict=True):
                stop = min(start + tile[axis], job.shape[axis])
                part, operands = part.section(operands, axis, start, stop)
            parts.append(run(part, operands))
        concat = partial(self.adapter.core_xp.concat, axis=axes[0])
        states = [concat(list(each)) for each in zip(*parts, strict=True)]
        spec = ArraySpec(tuple(states[0].shape), job.dtype)
        return run(Job.combining(job.reducer, spec, job.axes, job.results[0].dtype), states)

    def loop(
        self, run: RunTile, job: Job, arrays: Sequence[Array], axis: int, step: int
    ) -> Sequence[Array]:
        """Run a job in sections along an axis outside the row, and join their results.

        The results are allocated first, so one that cannot fit fails before any work is done.
        """
        adapter, xp = self.adapter, self.adapter.core_xp
        joined = {
            i: self.empty(result, arrays[0])
            for i, result in enumerate(job.results)
            if result.shape[axis] != 1
        }
        # Autodiff would copy a whole result for each section that is written into it.
        is_plain = not adapter.is_recording(arrays) and all(map(adapter.memory_part.layout, arrays))
        if not is_plain:
            joined = {i: [] for i in joined}

        def run_section(start: int, stop: int) -> dict[int, Array]:
            """Store the parts that are joined, and return those that are summed."""
            parts = dict(enumerate(run(*job.section(arrays, axis, start, stop))))
            for i, result in joined.items():
                if is_plain:
                    result[along(axis, start, stop)] = parts.pop(i)
                else:
                    result.append(parts.pop(i))
            return parts

        sums = _tree_sums(run_section, 0, job.shape[axis], step)
        if not is_plain:
            joined = {i: xp.concat(parts, axis=axis) for i, parts in joined.items()}
        return [
            joined[i] if i in joined else xp.astype(sums[i], adapter.dtype(dtype), copy=False)
            for i, (_, dtype) in enumerate(job.results)
        ]

    def empty(self, result: ArraySpec, like: Array) -> Array:
        """Memory for a result. Inside `vmap` it has a leading axis, and can only test the size."""
        adapter = self.adapter
        count = adapter.compiler_part.mapped_size()
        shape = result.shape if count == 1 else (count, *result.shape)
        dtype, device = adapter.dtype(result.dtype), adapter.placement(like)
        return adapter.core_xp.empty(shape, dtype=dtype, device=device)

    def would_store_pairs(self, job: Job, arrays: Sequence[Array]) -> bool:
        """A compiler fuses one pass over the features with its terms, but no sum over points."""
        is_known = all(isinstance(size, int) for size in job.shape)
        if is_known and math.prod(job.shape) <= self.pair_limit(job, arrays):
            return False
        return (
            job.reuses_terms
            or job.calls_ops
            or any(
                result.shape[axis] == 1 and job.shape[axis] != 1
                for result in job.results
                for axis in job.free_axes
            )
        )

    def _run_pairs(
        self, evaluate: Evaluate, job: Job, arrays: Sequence[Array], numbers: Mapping[str, Any]
    ) -> Sequence[Array]:
        adapter, sums_in_place = self.adapter, job.sums_in_place
        job = job._replace(sums_in_place=False)
        # In a trace, tiles would make the graph grow with the size.
        if adapter.is_traced(arrays) or math.prod(job.shape) <= self.pair_limit(job, arrays):
            return evaluate(adapter, job, arrays, numbers)

        def evaluate_tile(job: Job, *arrays: Array) -> Sequence[Array]:
            with adapter.isolated(arrays[0]):  # autodiff may call this again later
                return evaluate(adapter, job, arrays, numbers)

        def run(job: Job, arrays: Sequence[Array]) -> Any:
            return adapter.compiler_part.checkpoint(partial(evaluate_tile, job), arrays)

        limit = self.pair_limit(job, arrays)
        tile = tile_shape(job.shape, job.free_axes, limit)
        if sums_in_place and not adapter.is_recording(arrays):
            job = job._replace(sums_in_place=True)
            totals = self._in_place(
                lambda part, operands: evaluate(adapter, part, operands, numbers), tile, job, arrays
            )
            dtypes = [adapter.dtype(dtype) for _, dtype in job.results]
            return [*map(partial(adapter.core_xp.astype, copy=False), totals, dtypes)]
        return self.in_tiles(
            run, tile_shape(tile, job.axes if job.reducer else (), limit), job, arrays
        )

    def _in_place(
        self, run: RunTile, tile: Shape, job: Job, arrays: Sequence[Array]
    ) -> Sequence[Array]:
        """Run a job in tiles, and add each one's parts to totals that are allocated once."""
        adapter, xp, axes = self.adapter, self.adapter.core_xp, job.free_axes
        target = {"dtype": adapter.dtype(job.dtype), "device": adapter.placement(arrays[0])}
        totals = [xp.zeros(shape, **target) for shape, _ in job.results]
        job = job._replace(results=(*[ArraySpec(shape, job.dtype) for shape, _ in job.results],))
        for starts in product(*(range(0, job.shape[axis], tile[axis]) for axis in axes)):
            part, operands, spans = job, arrays, []
            for axis, start in zip(axes, starts, strict=True):
                spans.append(slice(start, min(start + tile[axis], job.shape[axis])))
                part, operands = part.section(operands, axis, start, spans[-1].stop)
            values = list(run(part, operands))
            for total in totals:
                index = [
                    slice(None) if n == 1 else s for s, n in zip(spans, total.shape, strict=False)
                ]
                self._add(total, index, values.pop(0))
        return totals

    def _add(self, total: Array, index: list[slice], value: Array | Product) -> None:
        if not isinstance(value, Product):
            total[(*index, ...)] += value
            return
        xp, (left, right) = self.adapter.core_xp, value
        size, step = left.shape[-2], max(_TILE_SIZE * 4 // max(right.shape[-1], 1), 1)
        for start in range(0, size, step):
            rows = slice(start, min(start + step, size))
            piece = total[(*index, rows, ...)]
            piece += xp.reshape(xp.matmul(left[..., rows, :], right), piece.shape)

    # Lazy libraries

    def example_block(self, x: Array) -> Array:
        """An array of the kind that `x` is made of."""
        raise NotImplementedError

    def map_rows(
        self, function: Callable[..., Sequence[Array]], job: Job, arrays: Sequence[Array]
    ) -> Sequence[Array] | Decline:
        """Get a job's results from `function(*blocks)`, which needs blocks of whole rows."""
        raise NotImplementedError


def _tree_sums(
    terms: Callable[[int, int], dict[int, Array]], start: int, stop: int, step: int
) -> dict[int, Array]:
    """Add `terms(start, stop)` over sections of at most `step`, so the error grows as log n."""
    if stop - start <= step:
        return terms(start, stop)
    middle = (start + stop) // 2
    firsts, seconds = _tree_sums(terms, start, middle, step), _tree_sums(terms, middle, stop, step)
    return {i: firsts[i] + seconds[i] for i in firsts}
