"""Chooses a sweep's loops, its kernel, and its cut into tasks."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from arrayops_fused._loops import Extent, extents, is_better_along, take_lanes
from arrayops_fused._plan import ITEM_SIZE, MOST_ACROSS, Sweep
from arrayops_fused._schedule import schedule
from arrayops_fused.cpu._compile import HAS_WIDE_REGISTERS
from arrayops_fused.cpu._kernel import Kernel, Sizes
from arrayops_fused.cpu._vectors import ROW_VECTOR_BYTES, Spacing

_SHORT_ROW, _VAST_ROW, _FEW_ROWS = 32, 2**15, 64
# A row that no core's own cache can hold is cut into segments, by its length alone.
_LONGEST_WHOLE_ROW, _SHORTEST_SEGMENT, _MOST_SEGMENTS = 2**19, 2**16, 256
_TASK = 2**13  # elements
_FEWEST_SHARING, _MOST_SHARING, _ENOUGH_TASKS = 16, 128, 64
_WORTH_KEEPING = 7  # primitives that cost as much as storing a value and loading it again


class Loops(NamedTuple):
    row: Extent
    lanes: Extent
    stack: Extent
    """Steps from one row, or vector of rows, to the next."""
    outer: Sequence[Extent]


def choose_loops(sweep: Sweep, dtypes: Sequence[str]) -> Loops:
    row, lanes, outer = extents(sweep)
    # Pairs keep to the lanes that their operands were staged for.
    may_go_along = row.size > _SHORT_ROW and (lanes is None or not sweep.is_pairwise)
    others = outer if lanes is None else [lanes, *outer]
    if sweep.has_scans or (may_go_along and is_better_along(row, others, dtypes)):
        lanes, outer = row, others
    elif lanes is None:
        lanes = take_lanes(outer, len(dtypes))
    return Loops(row, lanes, outer[0] if outer else Extent(1, (0,) * len(dtypes)), outer[1:])


def choose_kernel(sweep: Sweep, dtypes: tuple[str, ...], loops: Loops) -> Kernel:
    row, lanes, stack, _ = loops
    nodes, outputs = sweep.trace.nodes, sweep.output_nodes
    is_along, has_long_rows = lanes is row, row.size > _SHORT_ROW
    spacings = tuple(map(partial(_spacing, lanes.size), lanes.strides, dtypes))

    # Along a few vast rows, scratch memory would be as large as the input.
    is_vast = row.size > _VAST_ROW and math.prod(sweep.shape) < _FEW_ROWS * row.size
    is_segmented = row.size > _LONGEST_WHOLE_ROW and not sweep.has_scans
    may_keep = not (is_vast or is_segmented) if is_along else row.size <= MOST_ACROSS
    slow = {"scattered", "contiguous"} if has_long_rows and not is_along else {"scattered"}
    slow_loads = {
        index: int(node.detail)
        for index, node in enumerate(nodes)
        if may_keep and (node.op, node.kind, node.in_row) == ("load", "float", True)
        if spacings[int(node.detail)] in slow
    }
    shared = [index for index, operand in slow_loads.items() if stack.strides[operand] == 0]
    shares_packed = bool(shared) and sweep.is_pairwise and has_long_rows
    shares_packed &= not sweep.folds or sweep.fold != sweep.lane
    packed = tuple(shared if shares_packed else slow_loads)

    # A formula is one long chain, and four registers side by side hide its latency.
    is_wide = HAS_WIDE_REGISTERS and not is_along
    return Kernel(
        dtype=sweep.trace.dtype,
        nodes=nodes,
        passes=schedule(nodes, outputs, _WORTH_KEEPING if may_keep else None, packed),
        outputs=outputs,
        dtypes=dtypes,
        spacings=spacings,
        vector_bytes=ROW_VECTOR_BYTES * (1 + is_wide),
        is_along=is_along,
        has_long_rows=has_long_rows,
        is_segmented=is_segmented,
        folded=sweep.folded,
        folds_lanes=sweep.folds and sweep.fold == sweep.lane and not is_along,
        packed=packed,
        shares_packed=shares_packed,
    )


def _spacing(size: int, stride: int, dtype: str) -> Spacing:
    if size <= 1 or stride == ITEM_SIZE[dtype]:
        return "contiguous"
    return "scattered" if stride else "uniform"


def cut(kernel: Kernel, loops: Loops, fold_pieces: int) -> Sizes:
    """`fold_pieces` is how many partial sums the plan expects of a folded output."""
    row, lanes, stack, outer = loops
    width, entries = kernel.vector_bytes // ITEM_SIZE[kernel.dtype], max(row.size, 1)
    if kernel.folds_lanes:
        piece, pieces = width * math.ceil(lanes.size / (fold_pieces * width)), fold_pieces
    elif kernel.is_along:
        piece, pieces = lanes.size, 1
    else:
        piece = width * (1 if kernel.folded else math.ceil(_TASK / (entries * width)))
        pieces = math.ceil(lanes.size / piece)
    if kernel.folded and not kernel.folds_lanes:
        block, blocks = math.ceil(stack.size / fold_pieces), fold_pieces
    else:
        rows = math.ceil(_TASK / (entries if kernel.is_along else entries * min(piece, lanes.size)))
        if kernel.shares_packed:  # more rows repay the packing better, but make fewer tasks
            rows = min(max(stack.size * pieces // _ENOUGH_TASKS, _FEWEST_SHARING), _MOST_SHARING)
        block = 1 if kernel.folded else rows
        blocks = math.ceil(stack.size / block)
    segment = entries
    if kernel.is_segmented:
        segment = _SHORTEST_SEGMENT * math.ceil(entries / (_SHORTEST_SEGMENT * _MOST_SEGMENTS))
    segments = math.ceil(entries / segment)
    slot_vectors = math.ceil(segment / width) if kernel.is_along else segment
    return Sizes(
        tasks=segments * pieces * blocks * math.prod(extent.size for extent in outer),
        row=row.size,
        segment=segment,
        segments=segments,
        lanes=lanes.size,
        piece=piece,
        pieces=pieces,
        stack=stack.size,
        block=block,
        blocks=blocks,
        outer_loops=len(outer),
        slot_bytes=kernel.vector_bytes * slot_vectors,
        rows_ahead=row.size <= _VAST_ROW,
    )
