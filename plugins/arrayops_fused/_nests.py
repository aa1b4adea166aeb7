"""Decides, from shapes and strides alone, which kernels a job takes and what each one writes."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from arrayops.plugin import ITEM_SIZE, Array, Graph, Job, Layout, Math, Shape
from arrayops_fused._lowering import lowered

FEW_LANES = 8
"""An axis shorter than this leaves most of a vector's lanes idle."""
MOST_ACROSS = 2048
"""If rows are longer than this, one vector for each entry does not stay in the cache."""
_WORTH_COPYING = 4  # an operand must be read this often for a copy in a better layout to pay
_MANY_LANES = 256  # several whole vectors
_FEWEST_FOLDED = 16  # the terms of fewer rows than this are stored, and summed afterwards
_ENOUGH_PIECES, _ENOUGH_POINTS = 64, 2048  # to keep many threads busy
_SMALL_PARTIALS = 2**20  # elements


class LoopNest(NamedTuple):
    """One kernel's loops over a job's shape. Here, axes count from the front."""

    graph: Graph
    outputs: tuple[int, ...]
    """The nodes that it stores."""
    layouts: tuple[Layout, ...]
    """Those of the operands and then of the outputs."""
    shape: Shape
    row: int | None = None
    lane: int | None = None
    """The axis along which a vector's lanes must lie. With None, the target chooses."""
    fold: int | None = None
    """An axis over which some outputs are summed as they are computed."""
    pieces: int = 1
    """`fold` is cut into this many pieces, and each gives one partial sum."""
    folded: tuple[int, ...] = ()
    """The positions of those outputs."""
    is_pairwise: bool = False


class Folding(NamedTuple):
    """How a target's kernels can sum an output over an axis outside the row."""

    piece: int | None = None
    """If given, a kernel sums about this many pairs at most, and leaves the working dtype."""
    is_selective: bool = False
    """Whether a kernel can sum some of its outputs while it writes others whole."""


Rewrite: TypeAlias = Callable[[Job, Graph, tuple[str, ...], str], Graph]
"""A target's own form of an elementwise graph, given the operands' dtypes and the result's."""


def nests(
    job: Job, row: int | None, operands: Sequence[Layout], folding: Folding, rewrite: Rewrite
) -> Iterator[tuple[LoopNest, list[int]]]:
    """Each loop nest that a job takes, with the indices of the results that it computes.

    One nest gives all results, except in a pairwise gradient. That has too many terms to store, so
    it takes one nest for each axis that is summed. No two tasks add to the same number, so the
    result does not depend on the threads.

    A nest may want an operand in another layout, and may leave partial sums in place of a result.
    """
    shape, results = job.shape, job.results
    sizeless = Job(job.formula, job.names, (), (), job.dtype, (), job.numbers, job.constants)
    dtypes = tuple([each.dtype for each in operands])
    graph = lowered(
        sizeless,
        dtypes,
        tuple([row is not None and each.shape[row] != 1 for each in operands]),
        tuple([row is not None and each.shape[row] == 1 for each in results]),
    )
    if not job.axes:
        graph = rewrite(sizeless, graph, dtypes, results[0].dtype)
    # A result is laid out as the input is, so that one loop runs through both in order.
    models = [each for each in operands if spans(each, shape)]
    order = models[0].order if models else None
    free = [axis for axis, size in enumerate(shape) if axis != row and size > 1]
    shared_fold = None
    if folding.is_selective and order and not job.is_pairwise:
        shared_fold = _fold_in_memory_order(job, row, free, order)

    groups: dict[tuple[int, int] | None, dict[int, Layout]] = {}
    for index, (wanted, dtype) in enumerate(results):
        fold = _fold_of_pairs(shape, row, free, wanted, folding) if job.is_pairwise else shared_fold
        sizes = list(shape)
        if row is not None and not graph.nodes[graph.outputs[index]].in_row:
            sizes[row] = 1
        if fold and wanted[fold[0]] == 1:
            sizes[fold[0]] = fold[1]
        written = tuple(sizes)
        dtype = dtype if written == wanted and not (fold and folding.piece) else job.dtype
        layout = Layout.dense(dtype, written, order if written == shape else None)
        groups.setdefault(fold, {})[index] = layout

    for fold, outputs in groups.items():
        axis, pieces = fold or (None, 1)
        lane, inputs = axis, operands
        if job.is_pairwise and free:
            if fold is None and order is None:
                lane = max(free, key=lambda each: (min(shape[each], FEW_LANES), each))
            elif folding.is_selective and (points := _points_to_keep(shape, free, axis, operands)):
                lane = points[-1]
            elif folding.is_selective and shape[free[-1]] >= _MANY_LANES:
                lane = free[-1]  # the cotangent is contiguous along this axis
            if lane is not None:
                inputs = [_along_lanes(each, shape, row, lane) for each in operands]
        nodes, layouts = tuple([graph.outputs[index] for index in outputs]), (*outputs.values(),)
        folded = () if axis is None else _shortened(layouts, axis, shape[axis])
        nest = LoopNest(
            graph,
            nodes,
            (*inputs, *layouts),
            shape,
            row,
            lane,
            axis,
            pieces,
            folded,
            job.is_pairwise,
        )
        yield nest, [*outputs]


def copying(source: Layout | None, target: Layout, dtype: str, lane: int | None) -> LoopNest:
    """The nest that copies an array into another layout. With no source, it writes zeros."""
    sources = (source,) if source else ()
    job = Job(_copy, ("x",) * len(sources), (), (), dtype, ())
    graph = lowered(job, (target.dtype,) * len(sources), (False,) * len(sources), (False,))
    return LoopNest(graph, graph.outputs, (*sources, target), target.shape, lane=lane)


def _copy(xp: Math, x: Array = 0.0) -> tuple[Array]:
    return (x,)


def spans(layout: Layout, shape: Shape) -> bool:
    """Whether an array has an element of its own at each index of `shape`."""
    strides = layout.strides
    return layout.shape == shape and (
        0 not in strides
        or all([step or size == 1 for step, size in zip(strides, shape, strict=True)])
    )


def _shortened(layouts: Sequence[Layout], axis: int, size: int) -> tuple[int, ...]:
    return tuple(index for index, layout in enumerate(layouts) if layout.shape[axis] != size)


def _fold_of_pairs(
    shape: Shape, row: int | None, free: Sequence[int], result: Shape, folding: Folding
) -> tuple[int, int] | None:
    """The longest axis of points that a result is summed over, and its number of pieces."""
    summed = [axis for axis in reversed(free) if result[axis] == 1]
    if not summed:
        return None
    axis, row_size = max(summed, key=shape.__getitem__), 1 if row is None else shape[row]
    if folding.piece:
        # With pieces at least as long as a row, there are no more partial sums than pairs.
        return axis, math.ceil(shape[axis] / max(folding.piece, row_size))
    # If the other points are too few to keep many threads busy, more pieces make up for them.
    others = math.prod(shape[each] for each in free) // shape[axis]
    room = min(_ENOUGH_POINTS // others, _SMALL_PARTIALS // (others * max(row_size, 1)))
    return axis, max(min(shape[axis] // _MANY_LANES, room), 1)


def _points_to_keep(
    shape: Shape, free: Sequence[int], fold: int | None, operands: Sequence[Layout]
) -> list[int]:
    """Axes whose points a vector can hold while the summed points pass by, one at a time.

    There are none if an operand has an entry for each pair, since that has to be read in order.
    """
    axes = [axis for axis in free if axis != fold and shape[axis] >= _MANY_LANES]
    if fold is None:
        return []
    return [a for a in axes if not any(x.shape[a] > 1 and x.shape[fold] > 1 for x in operands)]


def _fold_in_memory_order(
    job: Job, row: int | None, free: Sequence[int], order: Sequence[int]
) -> tuple[int, int] | None:
    """An axis and its pieces for summing a parameter's gradient, with the input read in order."""
    shape = job.shape
    summed = {a for result, _ in job.results for a in free if result[a] == 1}
    if not summed:
        return None
    moving = [axis for axis in reversed(order) if shape[axis] > 1]
    is_row_fastest = moving[:1] == [row]
    if not is_row_fastest and row is not None and shape[row] > MOST_ACROSS:
        return None
    for axis in moving[1:] if is_row_fastest else moving[:1]:
        if shape[axis] >= _FEWEST_FOLDED and axis in summed:
            most = shape[axis] // (2 * _FEWEST_FOLDED if is_row_fastest else _MANY_LANES)
            enough = _ENOUGH_PIECES * shape[axis] // math.prod(shape[each] for each in free)
            return axis, max(min(most, enough), 1)
    return None


def _along_lanes(layout: Layout, shape: Shape, row: int | None, lane: int) -> Layout:
    """The layout in which to read points: contiguous along `lane`, if that is worth a copy."""
    dtype, own, strides = layout
    others = [axis for axis in range(len(shape)) if axis != lane]
    reads = math.prod(shape[axis] for axis in others if own[axis] == 1 and axis != row)
    is_scattered = own[lane] > 1 and strides[lane] not in (0, ITEM_SIZE[dtype])
    is_worth_it = is_scattered and reads >= _WORTH_COPYING
    return Layout.dense(dtype, own, [*others, lane]) if is_worth_it else layout
