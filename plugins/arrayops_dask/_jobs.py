"""Turns a job on Dask arrays into jobs on their blocks, and computes nothing."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from arrayops._base.dtypes import Array
from arrayops._base.shapes import collapsed
from arrayops._formula.primitives import Engine, Formula, Job, Result, row_total
from arrayops._runtime import portable as _portable
from arrayops_dask._blocks import BlockJob
from arrayops_dask._chunks import Chunks, block_bytes, common_chunks, limited, map_blocks, rechunked
from arrayops_dask._namespace import asarray, astype
from arrayops_dask._stages import Graph, Meeting

_MOST_MERGED = 256


def run_lazily(engine: Engine, job: Job) -> list[Array]:
    chunks = _chunks_for(job)
    job = job._replace(arrays={name: rechunked(x, chunks) for name, x in job.arrays.items()})
    is_split = any(len(chunks[axis]) > 1 for axis in job.axes)
    if is_split and job.merge:  # one pass, so no block waits in memory for the others
        (result,) = job.results
        (parts,) = _Stages(engine, job, chunks, False).parts(
            [0], [result._replace(dtype=job.dtype)]
        )
        return [_in_dtype(_reduce(job.merge, parts, job.axes), result.dtype)]
    return _Stages(engine, job, chunks, is_split).results()


def _chunks_for(job: Job) -> Chunks:
    """Small operands may broadcast to a huge result, as points do to a kernel matrix."""
    chunks = common_chunks(job.arrays.values())
    largest = max(math.prod(x.chunksize) for x in job.arrays.values())
    most = max(largest, block_bytes() // np.dtype(job.dtype).itemsize)
    for shape in (collapsed(job.shape, job.axes), *(result.shape for result in job.results)):
        chunks = limited(chunks, shape, most)
    return chunks


class _Stages:
    def __init__(self, engine: Engine, job: Job, chunks: Chunks, is_split: bool) -> None:
        self._engine, self._job, self._is_split = engine, job, is_split
        self._graph = Graph(job, is_split)
        self._numbers = job.numbers | {"row_size": float(math.prod(job.shape[a] for a in job.axes))}
        self._operands = dict(job.arrays)
        if is_split and len(job.axes) == 1:
            sizes = chunks[job.axes[0]]
            self._operands["block_start"] = self._by_block([0, *accumulate(sizes[:-1])])
            self._operands["block_last"] = self._by_block([size - 1 for size in sizes])

    def results(self) -> list[Array]:
        graph, job = self._graph, self._job
        by_block = Result(collapsed(job.shape, job.axes), job.dtype)
        for meetings in graph.rounds():
            wanted = [*{arg: None for index in meetings for arg in graph.nodes[index].args}]
            parts = dict(zip(wanted, self._run(wanted, [by_block] * len(wanted)), strict=True))
            for index in meetings:
                _, meeting, args, _ = graph.nodes[index]
                self._operands[f"met{index}"] = _meet(meeting, [parts[a] for a in args], job.axes)

        # A value that is one for a whole row must not be counted once for each of its blocks.
        groups: dict[bool, list[int]] = {}
        for position, index in enumerate(graph.outputs):
            groups.setdefault(self._is_split and graph.nodes[index].in_row, []).append(position)
        results: list[Array] = [None] * len(job.results)
        for positions in groups.values():
            for position, result in zip(positions, self._summed(positions), strict=True):
                results[position] = result
        return results

    def parts(self, positions: Sequence[int], results: Sequence[Result]) -> list[Array]:
        """Some of the job's values, each summed within blocks."""
        return self._run([self._graph.outputs[position] for position in positions], results)

    def _summed(self, positions: Sequence[int]) -> list[Array]:
        job, counts = self._job, map(len, common_chunks(self._job.arrays.values()))
        split = [axis for axis, count in enumerate(counts, -len(job.shape)) if count > 1]
        results = [job.results[position] for position in positions]
        # A sum over blocks is rounded only when it is complete.
        unrounded = [
            Result(shape, job.dtype if any(shape[axis] == 1 for axis in split) else dtype)
            for shape, dtype in results
        ]
        return [
            _in_dtype(_reduce(row_total, x, [axis for axis in split if shape[axis] == 1]), dtype)
            for x, (shape, dtype) in zip(self.parts(positions, unrounded), results, strict=True)
        ]

    def _run(self, outputs: Sequence[int], results: Sequence[Result]) -> list[Array]:
        stage = self._graph.stage(outputs)
        names = {node.detail[0] for _, node in stage.nodes if node.kind == "operand"}
        if not self._is_split or any(node.in_row for _, node in stage.nodes):
            names |= self._job.arrays.keys()  # which give a block its shape
        job = self._job._replace(
            formula=stage,
            arrays={name: x for name, x in self._operands.items() if name in names},
            numbers={name: n for name, n in self._numbers.items() if name in names},
            constants={},
            results=tuple(results),
        )
        return _map(self._engine, job)

    def _by_block(self, positions: Sequence[int]) -> Array:
        (axis,), like = self._job.axes, self._job.first_array
        shape = [len(positions) if each == axis else 1 for each in range(-like.ndim, 0)]
        values = asarray(np.reshape(positions, shape), dtype=np.dtype("int32"), device=like._meta)
        return values.rechunk(1, method="tasks")


def _map(engine: Engine, job: Job) -> list[Array]:
    return map_blocks(BlockJob(engine, job.bare()), "arrayops", [*job.arrays.values()], job.results)


def _meet(meeting: Meeting, parts: Sequence[Array], axes: tuple[int, ...]) -> Array:
    if meeting.reverse is None:
        return _reduce(meeting.formula, parts[0], axes)
    (axis,), first = axes, parts[0]
    whole = [x.rechunk({axis: -1}, method="tasks") for x in parts]
    arrays = dict(zip(("terms", "decay"), whole, strict=False))
    result = Result(first.shape, first.dtype.name)
    constants = {"reverse": meeting.reverse}
    job = Job(meeting.formula, arrays, {}, constants, first.shape, axes, result.dtype, (result,))
    return _map(_portable.engine, job)[0].rechunk(first.chunks, method="tasks")


def _reduce(formula: Formula, parts: Array, axes: Sequence[int]) -> Array:
    """Merge the entries that blocks gave, as many at a time as fit in one block."""
    size = max(math.prod(parts.chunksize), 1) * parts.itemsize
    at_once, dtype = min(max(block_bytes() // size, 2), _MOST_MERGED), parts.dtype.name
    for axis in axes:
        while parts.shape[axis] > 1:
            result = Result(collapsed(parts.shape, (axis,)), dtype)
            arrays = {"terms": parts.rechunk({axis: at_once}, method="tasks")}
            job = Job(formula, arrays, {}, {}, parts.shape, (axis,), dtype, (result,))
            (parts,) = _map(_portable.engine, job)
    return parts


def _in_dtype(x: Array, dtype: str) -> Array:
    return x if x.dtype.name == dtype else astype(x, np.dtype(dtype))
