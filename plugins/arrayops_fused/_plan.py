"""Decides, from shapes and strides alone, which kernels a job takes and where they write."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from arrayops._formula import Result
from arrayops._shapes import collapsed
from arrayops._types import Shape
from arrayops_fused._graph import SCANS, Kind
from arrayops_fused._tracer import Operand, Trace, trace

ITEM_SIZE = {"bool": 1, "integer": 4, "bfloat16": 2, "float16": 2, "float32": 4, "float64": 8}
_KINDS: dict[str, Kind] = {"bool": "bool", "integer": "int"}

FEW_LANES = 8
"""An axis shorter than this leaves most of a vector idle."""
_WORTH_STAGING = 4  # how often an operand must be read for a copy to pay


class View(NamedTuple):
    """An array without its address. Strides are in bytes."""

    dtype: str
    shape: Shape
    strides: tuple[int, ...]


class Signature(NamedTuple):
    """A job without its data, and with one row axis at most."""

    formula: Callable[..., Any]
    dtype: str
    names: tuple[str, ...]
    views: tuple[View, ...]
    numbers: tuple[tuple[str, int | None], ...]
    constants: tuple[tuple[str, Any], ...]
    shape: Shape
    row: int | None
    results: tuple[Result, ...]
    is_pairwise: bool


class Fresh(NamedTuple):
    """An array to allocate, with its axes in `order` from the slowest to the fastest."""

    dtype: str
    shape: Shape
    order: tuple[int, ...]

    @property
    def view(self) -> View:
        strides, step = [0] * len(self.shape), ITEM_SIZE[self.dtype]
        for axis in reversed(self.order):
            strides[axis], step = step, step * self.shape[axis]
        return View(self.dtype, self.shape, tuple(strides))


class Sweep(NamedTuple):
    """One kernel's run over a job's shape."""

    trace: Trace
    shape: Shape
    row: int | None
    lane: int | None
    """The axis to vectorise along, if that is not the target's choice."""
    pieces: int
    """If not 0, `lane` is cut into this many pieces, and the outputs are summed along each."""
    operands: tuple[View, ...]
    staged: dict[int, Fresh]
    """The operands that are first copied, to lie along `lane`."""
    outputs: dict[int, Fresh]
    """By the index of their result. If one is larger than that, the rest of the sum is to come."""

    @property
    def folds(self) -> bool:
        return self.pieces > 0

    @property
    def has_scans(self) -> bool:
        return any(node.op in SCANS for node in self.trace.nodes)

    @property
    def views(self) -> tuple[View, ...]:
        """The operands and then the outputs."""
        return (*self.operands, *(fresh.view for fresh in self.outputs.values()))

    @property
    def output_nodes(self) -> tuple[int, ...]:
        return tuple(self.trace.values[index] for index in self.outputs)


def sweeps(job: Signature, fold_piece: int | None) -> Iterator[Sweep]:
    """One sweep for all results, but for pairwise gradients: those take one for each summed axis.

    Such a gradient's terms are too many to store. With lanes along the axis that is summed, no two
    tasks add to one number, so the result does not depend on the threads.
    """
    operands = tuple(
        Operand(
            name, _KINDS.get(view.dtype, "float"), job.row is not None and view.shape[job.row] != 1
        )
        for name, view in zip(job.names, job.views, strict=True)
    )
    traced = trace(job.formula, job.dtype, operands, job.numbers, job.constants)
    free_axes = [axis for axis, size in enumerate(job.shape) if axis != job.row and size > 1]
    model = next((view for view in job.views if _spans(view, job.shape)), None)

    def pieces(fold: int | None) -> int:
        if fold is None or fold_piece is None:
            return int(fold is not None)
        # With pieces as long as a row, the partial sums are no more than the pairs.
        row_size = 1 if job.row is None else job.shape[job.row]
        return math.ceil(job.shape[fold] / max(fold_piece, row_size))

    outputs: dict[int | None, dict[int, Fresh]] = {}
    for index, (node, result) in enumerate(zip(traced.values, job.results, strict=True)):
        summed = [axis for axis in free_axes if result.shape[axis] == 1 and job.is_pairwise]
        fold = max(summed, key=job.shape.__getitem__, default=None)
        gone = (fold, None if traced.nodes[node].in_row else job.row)
        shape = collapsed(job.shape, tuple(a - len(job.shape) for a in gone if a is not None))
        is_final = shape == result.shape
        if fold is not None and fold_piece:
            shape, is_final = (*shape[:fold], pieces(fold), *shape[fold + 1 :]), False
        dtype = result.dtype if is_final else job.dtype
        order = _order_of(model) if model and shape == job.shape else tuple(range(len(shape)))
        outputs.setdefault(fold, {})[index] = Fresh(dtype, shape, order)

    for fold, written in outputs.items():
        lane = fold
        if fold is None and job.is_pairwise and model is None and free_axes:
            lane = max(free_axes, key=lambda axis: (min(job.shape[axis], FEW_LANES), axis))
        staged = {} if lane is None else _staged(job, lane)
        views = tuple(staged[i].view if i in staged else view for i, view in enumerate(job.views))
        yield Sweep(traced, job.shape, job.row, lane, pieces(fold), views, staged, written)


def _spans(view: View, shape: Shape) -> bool:
    return view.shape == shape and all(
        s or n == 1 for s, n in zip(view.strides, shape, strict=True)
    )


def _order_of(view: View) -> tuple[int, ...]:
    """A result is laid out as its input is, so that one loop runs through both in order."""
    moving = [axis for axis, size in enumerate(view.shape) if size > 1]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(view.strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(view.shape)))


def _staged(job: Signature, lane: int) -> dict[int, Fresh]:
    order = (*(axis for axis in range(len(job.shape)) if axis != lane), lane)
    staged = {}
    for index, (dtype, shape, strides) in enumerate(job.views):
        reads = math.prod(job.shape[axis] for axis in order if shape[axis] == 1 and axis != job.row)
        is_scattered = shape[lane] > 1 and strides[lane] not in (0, ITEM_SIZE[dtype])
        if is_scattered and reads >= _WORTH_STAGING:
            staged[index] = Fresh(dtype, shape, order)
    return staged


class Extent(NamedTuple):
    """A loop: its length, and its stride in each operand and then each output."""

    size: int
    strides: tuple[int, ...]


def extents(sweep: Sweep) -> tuple[Extent, Extent | None, list[Extent]]:
    """A sweep's loops: the row, the lanes if they are fixed, and the others from the fastest.

    Loops that run on from one another in every array are merged.
    """
    views = sweep.views

    def along(axis: int | None) -> Extent:
        if axis is None:
            return Extent(1, (0,) * len(views))
        strides = (view.strides[axis] if view.shape[axis] > 1 else 0 for view in views)
        return Extent(sweep.shape[axis], tuple(strides))

    model = next((view for view in views if _spans(view, sweep.shape)), views[-1])
    others: list[Extent] = []
    for axis in reversed(_order_of(model)):
        if axis in (sweep.row, sweep.lane) or sweep.shape[axis] == 1:
            continue
        extent = along(axis)
        if others and extent.strides == tuple(s * others[-1].size for s in others[-1].strides):
            others[-1] = Extent(others[-1].size * extent.size, others[-1].strides)
        else:
            others.append(extent)
    return along(sweep.row), None if sweep.lane is None else along(sweep.lane), others


def is_better_along(row: Extent, outer: Sequence[Extent], dtypes: Sequence[str]) -> bool:
    """Whether to vectorise along the row, and not across neighbouring rows."""

    def scattered(extent: Extent) -> int:
        strides = zip(extent.strides, dtypes, strict=True)
        return sum(stride not in (0, ITEM_SIZE[dtype]) for stride, dtype in strides)

    return not outer or outer[0].size < FEW_LANES or scattered(row) <= scattered(outer[0])


def take_lanes(outer: list[Extent], array_count: int) -> Extent:
    """Remove and return the fastest loop that is long enough to vectorise."""
    if not outer:
        return Extent(1, (0,) * array_count)
    return outer.pop(max(range(len(outer)), key=lambda i: min(outer[i].size, FEW_LANES)))
