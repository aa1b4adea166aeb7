"""Turns a loop nest's axes into as few loops as possible, and picks the one to vectorise."""

from collections.abc import Sequence
from typing import NamedTuple

from arrayops.plugin import ITEM_SIZE
from arrayops_fused._nests import FEW_LANES, LoopNest, spans


class Loop(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """In bytes, for each operand and then each output."""


def loops_of(nest: LoopNest) -> tuple[Loop, Loop | None, list[Loop]]:
    """The loop along the row, that along the lanes if the nest has chosen it, and the others.

    The others go from fastest to slowest, and are merged wherever every array is contiguous across
    them. If a fold is not along the lanes, it is the first of the others.
    """
    layouts, shape, row, lane, fold = nest.layouts, nest.shape, nest.row, nest.lane, nest.fold

    def along(axis: int) -> Loop:
        return Loop(shape[axis], tuple([s[axis] if own[axis] > 1 else 0 for _, own, s in layouts]))

    axes = [axis for axis, size in enumerate(shape) if size != 1 and axis not in (row, lane, fold)]
    if len(axes) > 1:
        model = next((layout for layout in layouts if spans(layout, shape)), layouts[-1])
        axes = [axis for axis in reversed(model.order) if axis in axes]
    others: list[Loop] = []
    for loop in map(along, axes):
        if others and loop.strides == tuple([s * others[-1].size for s in others[-1].strides]):
            others[-1] = Loop(others[-1].size * loop.size, others[-1].strides)
        else:
            others.append(loop)
    if fold is not None and fold != lane:
        others.insert(0, along(fold))
    row_loop = once(len(layouts)) if row is None else along(row)
    return row_loop, None if lane is None else along(lane), others


def once(array_count: int) -> Loop:
    """A loop of one step."""
    return Loop(1, (0,) * array_count)


def is_better_along(row: Loop, outer: Sequence[Loop], dtypes: Sequence[str]) -> bool:
    """Whether to vectorise along the row, and not across neighbouring rows."""

    def scattered(loop: Loop) -> int:
        strides = zip(loop.strides, dtypes, strict=True)
        return sum([stride not in (0, ITEM_SIZE[dtype]) for stride, dtype in strides])

    return not outer or outer[0].size < FEW_LANES or scattered(row) <= scattered(outer[0])


def take_lanes(outer: list[Loop], array_count: int) -> Loop:
    """Remove and return the fastest loop that is long enough to vectorise."""
    if len(outer) <= 1:
        return outer.pop() if outer else once(array_count)
    return outer.pop(max(range(len(outer)), key=lambda i: min(outer[i].size, FEW_LANES)))
