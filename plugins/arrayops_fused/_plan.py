"""Decides, from shapes and strides alone, which kernels a job takes and where they write."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from arrayops._base.dtypes import Shape
from arrayops._formula.graph import SCANS, Kind
from arrayops._formula.primitives import Result, row_total
from arrayops_fused._tracer import Operand, Trace, trace

ITEM_SIZE = {"bool": 1, "integer": 4, "bfloat16": 2, "float16": 2, "float32": 4, "float64": 8}
_KINDS: dict[str, Kind] = {"bool": "bool", "integer": "int"}

FEW_LANES = 8
"""An axis shorter than this leaves most of a vector idle."""
_WORTH_STAGING = 4  # how often an operand must be read for a copy to pay
MOST_ACROSS = 2048
"""Across rows longer than this, a vector for each entry would not stay in the cache."""
_MANY_LANES = 256  # several whole vectors
_FEWEST_FOLDED = 16  # rows; the terms of fewer are simply stored
_ENOUGH_PIECES, _ENOUGH_POINTS = 64, 2048  # to keep many threads busy
_SMALL_PARTIALS = 2**20  # elements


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

    @property
    def free_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if axis != self.row and size > 1]

    @property
    def row_size(self) -> int:
        return 1 if self.row is None else self.shape[self.row]

    @property
    def row_count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.free_axes)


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
    fold: int | None
    pieces: int
    """`fold` is cut into this many pieces, and the outputs in `folded` are summed along each."""
    operands: tuple[View, ...]
    staged: dict[int, "Sweep"]
    """The sweeps that first copy some operands, to lie along `lane`."""
    outputs: dict[int, Fresh]
    """By the index of their result. If one is larger than that, the rest of the sum is to come."""
    is_pairwise: bool

    @property
    def folds(self) -> bool:
        return self.fold is not None

    @property
    def folded(self) -> tuple[int, ...]:
        """Positions among the outputs."""
        if self.fold is None:
            return ()
        sizes = (fresh.shape[self.fold] for fresh in self.outputs.values())
        return tuple(i for i, size in enumerate(sizes) if size != self.shape[self.fold])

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


def sweeps(job: Signature, fold_piece: int | None, folds_some: bool) -> Iterator[Sweep]:
    """One sweep for all results, but for pairwise gradients: those take one for each summed axis.

    Such a gradient's terms are too many to store. No two tasks add to one number, so the result
    does not depend on the threads.
    """
    traced = _trace(job)
    model = next((view for view in job.views if spans(view, job.shape)), None)
    beside = _fold_beside(job, model) if folds_some and model and not job.is_pairwise else None

    outputs: dict[_Fold | None, dict[int, Fresh]] = {}
    for index, (node, result) in enumerate(zip(traced.values, job.results, strict=True)):
        fold = _fold_of_pairs(job, result, fold_piece) if job.is_pairwise else beside
        shape = list(job.shape)
        if job.row is not None and not traced.nodes[node].in_row:
            shape[job.row] = 1
        if fold and result.shape[fold.axis] == 1:
            shape[fold.axis] = fold.pieces
        is_final = tuple(shape) == result.shape and not (fold and fold_piece)
        order = order_of(model) if model and tuple(shape) == job.shape else range(len(shape))
        fresh = Fresh(result.dtype if is_final else job.dtype, tuple(shape), tuple(order))
        outputs.setdefault(fold, {})[index] = fresh

    for fold, written in outputs.items():
        axis, pieces = fold or (None, 1)
        lane, staged = axis, {}
        if job.is_pairwise and job.free_axes:
            if fold is None and model is None:
                lane = max(job.free_axes, key=lambda each: (min(job.shape[each], FEW_LANES), each))
            elif folds_some and job.shape[job.free_axes[-1]] >= _MANY_LANES:
                lane = job.free_axes[-1]  # along which the cotangent lies
            staged = {} if lane is None else _staged(job, lane)
        views = tuple(staged[i].views[-1] if i in staged else v for i, v in enumerate(job.views))
        yield Sweep(
            traced, job.shape, job.row, lane, axis, pieces, views, staged, written, job.is_pairwise
        )


def _trace(job: Signature) -> Trace:
    operands = tuple(
        Operand(
            name, _KINDS.get(view.dtype, "float"), job.row is not None and view.shape[job.row] != 1
        )
        for name, view in zip(job.names, job.views, strict=True)
    )
    per_row = tuple(job.row is not None and shape[job.row] == 1 for shape, _ in job.results)
    return trace(job.formula, job.dtype, operands, job.numbers, job.constants, per_row)


class _Fold(NamedTuple):
    axis: int
    pieces: int


def _fold_of_pairs(job: Signature, result: Result, piece: int | None) -> _Fold | None:
    summed = [axis for axis in reversed(job.free_axes) if result.shape[axis] == 1]
    if not summed:
        return None
    axis = max(summed, key=job.shape.__getitem__)
    if piece:  # with pieces as long as a row, the partial sums are no more than the pairs
        return _Fold(axis, math.ceil(job.shape[axis] / max(piece, job.row_size)))
    # Where the other points are too few to keep many threads busy, small partial sums make up.
    others = job.row_count // job.shape[axis]
    room = min(_ENOUGH_POINTS // others, _SMALL_PARTIALS // (others * max(job.row_size, 1)))
    return _Fold(axis, max(min(job.shape[axis] // _MANY_LANES, room), 1))


def _fold_beside(job: Signature, model: View) -> _Fold | None:
    """How to sum a parameter's gradient as it is computed, without breaking the order of memory."""
    moving = [axis for axis in reversed(order_of(model)) if job.shape[axis] > 1]
    is_row_fastest = moving[:1] == [job.row]
    if not is_row_fastest and job.row_size > MOST_ACROSS:
        return None
    for axis in moving[1:] if is_row_fastest else moving[:1]:
        size = job.shape[axis]
        if size >= _FEWEST_FOLDED and any(shape[axis] == 1 for shape, _ in job.results):
            most = size // (2 * _FEWEST_FOLDED if is_row_fastest else _MANY_LANES)
            return _Fold(axis, max(min(most, _ENOUGH_PIECES * size // job.row_count), 1))
    return None


def spans(view: View, shape: Shape) -> bool:
    return view.shape == shape and all(
        s or n == 1 for s, n in zip(view.strides, shape, strict=True)
    )


def order_of(view: View) -> tuple[int, ...]:
    """A result is laid out as its input is, so that one loop runs through both in order."""
    moving = [axis for axis, size in enumerate(view.shape) if size > 1]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(view.strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(view.shape)))


def _staged(job: Signature, lane: int) -> dict[int, Sweep]:
    order = (*(axis for axis in range(len(job.shape)) if axis != lane), lane)
    staged = {}
    copy = trace(row_total, job.dtype, (Operand("terms", "float", False),), (), (), (False,))
    for index, view in enumerate(job.views):
        dtype, shape, strides = view
        reads = math.prod(job.shape[axis] for axis in order if shape[axis] == 1 and axis != job.row)
        is_scattered = shape[lane] > 1 and strides[lane] not in (0, ITEM_SIZE[dtype])
        if is_scattered and reads >= _WORTH_STAGING:
            outputs = {0: Fresh(dtype, shape, order)}
            staged[index] = Sweep(copy, shape, None, lane, None, 1, (view,), {}, outputs, False)
    return staged
