"""A sweep's axes as loops, and which of them a target should vectorise."""

from collections.abc import Sequence
from typing import NamedTuple

from arrayops_fused._plan import FEW_LANES, ITEM_SIZE, Sweep, order_of, spans


class Extent(NamedTuple):
    """A loop: its length, and its stride in each operand and then each output."""

    size: int
    strides: tuple[int, ...]


def extents(sweep: Sweep) -> tuple[Extent, Extent | None, list[Extent]]:
    """A sweep's loops: the row, the lanes if they are fixed, and the others from the fastest.

    Loops that run on from one another in every array are merged. A fold that is not along the lanes
    is the first of the others.
    """
    views = sweep.views

    def along(axis: int | None) -> Extent:
        if axis is None:
            return Extent(1, (0,) * len(views))
        strides = (view.strides[axis] if view.shape[axis] > 1 else 0 for view in views)
        return Extent(sweep.shape[axis], tuple(strides))

    model = next((view for view in views if spans(view, sweep.shape)), views[-1])
    others: list[Extent] = []
    for axis in reversed(order_of(model)):
        if axis in (sweep.row, sweep.lane, sweep.fold) or sweep.shape[axis] == 1:
            continue
        extent = along(axis)
        if others and extent.strides == tuple(s * others[-1].size for s in others[-1].strides):
            others[-1] = Extent(others[-1].size * extent.size, others[-1].strides)
        else:
            others.append(extent)
    if sweep.fold not in (None, sweep.lane):
        others.insert(0, along(sweep.fold))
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
