"""The CPU as a target: picks a sweep's loops, cuts it into tasks and runs them."""

import math
from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from arrayops._adapter import Adapter
from arrayops._hooks import Decline
from arrayops._types import Array
from arrayops_fused._engine import Launch, Target
from arrayops_fused._plan import ITEM_SIZE, Extent, Sweep, extents, is_better_along, take_lanes
from arrayops_fused._schedule import schedule
from arrayops_fused.cpu._compile import compiled, converts_float16
from arrayops_fused.cpu._skeletons import Kernel, Sizes
from arrayops_fused.cpu._threads import default_thread_count, run_together
from arrayops_fused.cpu._vectors import VECTOR_BYTES, Spacing, lane_count
from arrayops_numpy import address

_SHORT_ROW, _VAST_ROW, _FEW_ROWS = 32, 2**15, 64
_CLAIM = 2**14  # elements that a thread takes at a time
_WORTH_A_THREAD = 2**16  # elements that repay waking one
_MOST_FOLD_SCRATCH = 2**23  # bytes for each thread


def _prepare(sweep: Sweep) -> Launch | Decline:
    dtypes = tuple(view.dtype for view in sweep.views)
    if "float16" in dtypes and not converts_float16():
        return Decline("this CPU has no float16 conversions")

    row, lanes, outer = extents(sweep)
    has_long_rows = row.size > _SHORT_ROW
    is_along = lanes is None and has_long_rows and is_better_along(row, outer, dtypes)
    is_along |= sweep.has_scans
    if is_along:
        lanes = row
    elif lanes is None:
        lanes = take_lanes(outer, len(dtypes))

    # Scratch memory would be a vector for each entry across long rows, and as large as the input
    # along a few vast ones.
    is_vast = row.size > _VAST_ROW and math.prod(sweep.shape) < _FEW_ROWS * row.size
    may_keep = not is_vast if is_along else not has_long_rows
    spacings = tuple(map(partial(_spacing, lanes.size), lanes.strides, dtypes))
    scattered = tuple(index for index, each in enumerate(spacings) if each == "scattered")
    nodes, outputs = sweep.trace.nodes, sweep.output_nodes
    kernel = Kernel(
        dtype=sweep.trace.dtype,
        nodes=nodes,
        passes=schedule(nodes, outputs, may_keep, scattered),
        outputs=outputs,
        dtypes=dtypes,
        spacings=spacings,
        is_along=is_along,
        has_long_rows=has_long_rows,
        folds=sweep.folds,
    )
    sizes = _cut(kernel, row, lanes, outer)
    scratch_bytes = kernel.slot_count * sizes.slot_bytes
    if sweep.folds and scratch_bytes > _MOST_FOLD_SCRATCH:
        return Decline("the points have too many features for its running sums")

    layout = array("q", [*sizes, *row.strides, *lanes.strides])
    for extent in outer:
        layout.extend([extent.size, *extent.strides])
    most_threads = min(sizes.tasks, math.prod(sweep.shape) // _WORTH_A_THREAD)
    return partial(_launch, compiled(kernel), layout, scratch_bytes, most_threads)


def _spacing(size: int, stride: int, dtype: str) -> Spacing:
    if size <= 1 or stride == ITEM_SIZE[dtype]:
        return "contiguous"
    return "scattered" if stride else "uniform"


def _cut(kernel: Kernel, row: Extent, lanes: Extent, outer: Sequence[Extent]) -> Sizes:
    width, entries = lane_count(kernel.dtype), max(row.size, 1)
    if kernel.is_along or kernel.folds:
        piece = lanes.size
    else:
        piece = min(lanes.size, width * max(_CLAIM // (width * entries), 1))
    pieces = math.ceil(lanes.size / piece)
    task_size = entries if kernel.is_along else entries * piece
    return Sizes(
        tasks=pieces * math.prod(extent.size for extent in outer),
        tasks_per_claim=max(_CLAIM // task_size, 1),
        row=row.size,
        lanes=lanes.size,
        piece=piece,
        pieces=pieces,
        outer_loops=len(outer),
        slot_bytes=VECTOR_BYTES * (math.ceil(entries / width) if kernel.is_along else entries),
    )


def _launch(
    function: Any,
    layout: "array[int]",
    scratch_bytes: int,
    most_threads: int,
    adapter: Adapter,
    arrays: Sequence[Array],
    addresses: Sequence[int],
    numbers: Sequence[float],
) -> None:
    words, floats = array("Q", [*addresses, 0]), array("d", numbers)
    threads = 1
    if most_threads > 1:
        threads = min(most_threads, adapter.thread_count() or default_thread_count())
    aligned = 0
    if scratch_bytes:
        scratch = np.empty(threads * scratch_bytes + VECTOR_BYTES, np.uint8)
        aligned = (address(scratch) + VECTOR_BYTES - 1) & -VECTOR_BYTES
    places = layout.buffer_info()[0], words.buffer_info()[0], floats.buffer_info()[0]
    run_together(threads, function.address, *places, aligned, scratch_bytes)


TARGET = Target(_prepare)
