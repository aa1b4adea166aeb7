"""Turns a job on Dask arrays into jobs on their blocks, and computes nothing."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from arrayops import Decline
from arrayops.plugin import (
    SUM,
    Array,
    ArraySpec,
    Evaluate,
    Execution,
    Job,
    Reducer,
    adapter_for,
    evaluate_portably,
)
from arrayops_dask._chunks import (
    Chunks,
    block_bytes,
    block_size,
    common_chunks,
    limited,
    map_blocks,
    rechunked,
)
from arrayops_dask._namespace import asarray, astype
from arrayops_dask._stages import CrossBlockScan, for_blocks, rounds

_MOST_COMBINED = 256  # blocks, in one task


class DaskExecution(Execution):
    is_lazy = True

    def run(
        self, evaluate: Evaluate, job: Job, arrays: Sequence[Array], numbers: Mapping[str, Any]
    ) -> Sequence[Array]:
        if job.calls_ops:
            return _on_whole_rows(evaluate, job, arrays, numbers)
        chunks = _chunks_for(job, arrays)
        arrays = [rechunked(x, chunks) for x in arrays]
        if job.reducer and any(len(chunks[axis]) > 1 for axis in job.axes):
            # This takes one pass, so no block waits in memory for the others.
            states = _map(evaluate, job.for_states(), arrays, numbers)
            return _combined(job.reducer, states, job.axes, job.results[0].dtype)
        return _Stages(evaluate, job, arrays, numbers, chunks).results()

    def example_block(self, x: Array) -> Array:
        return x._meta

    def map_rows(
        self, function: Callable[..., Sequence[Array]], job: Job, arrays: Sequence[Array]
    ) -> Sequence[Array] | Decline:
        chunks = common_chunks(arrays)
        for axis in _split_axes(chunks):
            if axis in job.axes or any(shape[axis] == 1 for shape, _ in job.results):
                return Decline("a row, or a gradient's sum, lies across blocks")
        return map_blocks(function, [rechunked(x, chunks) for x in arrays], job.results)


def _on_whole_rows(
    evaluate: Evaluate, job: Job, arrays: Sequence[Array], numbers: Mapping[str, Any]
) -> list[Array]:
    """Give each block whole rows, and add up the results that are sums over the blocks."""
    whole, free = dict.fromkeys(job.axes, -1), len(job.free_axes)
    chunks = common_chunks(arrays, free)
    arrays = [x.rechunk(whole, method="tasks") for x in arrays]
    arrays = [rechunked(x, [*chunks, *[(n,) for n in x.shape[free:]]]) for x in arrays]
    summed = [
        [a for a in job.free_axes if len(chunks[a + len(job.axes)]) > 1 and shape[a] == 1]
        for shape, _ in job.results
    ]
    results = [
        ArraySpec(shape, job.dtype if axes else dtype)
        for (shape, dtype), axes in zip(job.results, summed, strict=True)
    ]
    parts = _map(evaluate, job._replace(results=(*results,)), arrays, numbers)
    return [
        _combined(SUM, [part], axes, result.dtype)[0]
        for part, axes, result in zip(parts, summed, job.results, strict=True)
    ]


def _chunks_for(job: Job, arrays: Sequence[Array]) -> Chunks:
    """Small operands may broadcast to a huge result, as points do to a kernel matrix."""
    chunks, largest = common_chunks(arrays), max(map(block_size, arrays))
    limit = max(largest, block_bytes() // np.dtype(job.dtype).itemsize)
    for shape in (job.per_row_shape, *(result.shape for result in job.results)):
        chunks = limited(chunks, shape, limit)
    return chunks


def _split_axes(chunks: Chunks) -> list[int]:
    return [axis for axis in range(-len(chunks), 0) if len(chunks[axis]) > 1]


class _Stages:
    """Maps a job's stages over the blocks, and combines the blocks' results between stages."""

    def __init__(
        self,
        evaluate: Evaluate,
        job: Job,
        arrays: Sequence[Array],
        numbers: Mapping[str, Any],
        chunks: Chunks,
    ) -> None:
        self._evaluate, self._job, self._split = evaluate, job, _split_axes(chunks)
        self._is_split = any(axis in job.axes for axis in self._split)
        in_row = [any(x.shape[axis] != 1 for axis in job.axes) for x in arrays]
        graph = job.graph([adapter_for(x).dtype_name(x) for x in arrays], in_row)
        self._graph = for_blocks(graph, self._is_split)
        self._numbers = {**numbers, "row_size": float(math.prod(job.shape[a] for a in job.axes))}
        self._operands = dict(zip(job.names, arrays, strict=True))
        self._known: dict[int, str] = {}
        if self._is_split and len(job.axes) == 1:
            sizes, by_block = chunks[job.axes[0]], partial(_by_block, arrays[0], job.axes[0])
            self._operands["block_start"] = by_block([0, *accumulate(sizes[:-1])])
            self._operands["block_last"] = by_block([size - 1 for size in sizes])

    def results(self) -> list[Array]:
        graph, job = self._graph, self._job
        for indices in rounds(graph):
            wanted = [*{arg: None for index in indices for arg in graph.nodes[index].args}]
            specs = [ArraySpec(job.per_row_shape, job.dtype)] * len(wanted)
            parts = dict(zip(wanted, self._run(wanted, specs), strict=True))
            for index in indices:
                node, name = graph.nodes[index], f"across{index}"
                self._known[index] = name
                self._operands[name] = _across(node.detail, [parts[a] for a in node.args], job.axes)

        # A value that is one for a whole row must not be counted once for each of the row's blocks.
        # So such values get a stage of their own, which has one block for each row.
        groups: dict[bool, list[int]] = {}
        for position, index in enumerate(graph.outputs):
            groups.setdefault(self._is_split and graph.nodes[index].in_row, []).append(position)
        found = {
            p: x for each in groups.values() for p, x in zip(each, self._summed(each), strict=True)
        }
        return [found[position] for position in range(len(job.results))]

    def _summed(self, positions: Sequence[int]) -> list[Array]:
        job, results = self._job, [self._job.results[position] for position in positions]
        summed = [[axis for axis in self._split if shape[axis] == 1] for shape, _ in results]
        # A sum over blocks is rounded only when it is complete.
        specs = [
            ArraySpec(shape, job.dtype if axes else dtype)
            for (shape, dtype), axes in zip(results, summed, strict=True)
        ]
        parts = self._run([self._graph.outputs[position] for position in positions], specs)
        return [
            _combined(SUM, [part], axes, result.dtype)[0]
            for part, axes, result in zip(parts, summed, results, strict=True)
        ]

    def _run(self, outputs: Sequence[int], results: Sequence[ArraySpec]) -> list[Array]:
        stage, job = self._graph.cut(outputs, self._known), self._job
        used = {node.detail for node in stage.nodes if node.op == "load"}
        used |= {node.detail[0] for node in stage.nodes if node.op == "number"}
        if not self._is_split or any(node.in_row for node in stage.nodes):
            used |= {*job.names}  # all of these together give a block its shape
        arrays = {name: x for name, x in self._operands.items() if name in used}
        numbers = tuple(each for each in (*job.numbers, ("row_size", None)) if each[0] in used)
        job = job._replace(formula=stage, names=(*arrays,), results=(*results,), numbers=numbers)
        job = job._replace(constants=(), reducer=None)
        return _map(self._evaluate, job, [*arrays.values()], self._numbers)


def _by_block(like: Array, axis: int, positions: Sequence[int]) -> Array:
    shape = [len(positions) if each == axis else 1 for each in range(-like.ndim, 0)]
    values = asarray(np.reshape(positions, shape), dtype=np.dtype("int32"), device=like._meta)
    return values.rechunk(1, method="tasks")


def _across(how: Reducer | CrossBlockScan, parts: Sequence[Array], axes: tuple[int, ...]) -> Array:
    """Combine arrays that have one entry for each block of a row."""
    first, dtype = parts[0], parts[0].dtype.name
    if isinstance(how, Reducer):
        return _combined(how, parts, axes, dtype)[0]
    whole = [x.rechunk({axes[0]: -1}, method="tasks") for x in parts]
    names = ("first", "second")[: len(parts)]
    job = Job(how, names, first.shape, axes, dtype, (ArraySpec(first.shape, dtype),))
    return _map(evaluate_portably, job, whole, {})[0].rechunk(first.chunks, method="tasks")


def _combined(
    reducer: Reducer, states: Sequence[Array], axes: Sequence[int], dtype: str
) -> Sequence[Array]:
    """Combine the blocks' states as a tree, as many at a time as fit in a block, and finish."""
    size = max(block_size(states[0]), 1) * states[0].dtype.itemsize
    at_once = min(max(block_bytes() // size, 2), _MOST_COMBINED)
    while split := [axis for axis in axes if states[0].shape[axis] > 1]:
        axis, spec = split[0], ArraySpec(states[0].shape, states[0].dtype.name)
        is_last = len(split) == 1 and spec.shape[axis] <= at_once
        job = Job.combining(reducer, spec, (axis,), dtype if is_last else None)
        grouped = [x.rechunk({axis: at_once}, method="tasks") for x in states]
        states = _map(evaluate_portably, job, grouped, {})
    return [x if x.dtype.name == dtype else astype(x, np.dtype(dtype)) for x in states]


def _map(
    evaluate: Evaluate, job: Job, arrays: Sequence[Array], numbers: Mapping[str, Any]
) -> list[Array]:
    function = partial(_run_on_blocks, evaluate, job.without_sizes(), numbers)
    return map_blocks(function, arrays, job.results, len(job.axes) * job.calls_ops)


def _run_on_blocks(
    evaluate: Evaluate, job: Job, numbers: Mapping[str, Any], *blocks: Array
) -> Sequence[Array]:
    adapter = adapter_for(blocks[0])
    return evaluate(adapter, job.with_sizes_of(blocks), blocks, numbers)
