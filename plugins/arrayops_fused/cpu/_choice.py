"""Chooses a loop nest's kernel on the CPU, and cuts its work into tasks for the threads."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from arrayops.plugin import ITEM_SIZE, Graph
from arrayops_fused._loops import Loop, is_better_along, loops_of, once, take_lanes
from arrayops_fused._nests import MOST_ACROSS, LoopNest
from arrayops_fused._schedule import schedule
from arrayops_fused.cpu._kernel import Kernel, Sizes
from arrayops_fused.cpu._target import HAS_WIDE_REGISTERS
from arrayops_fused.cpu._vectors import ROW_VECTOR_BYTES, Spacing

_SHORT_ROW, _VAST_ROW, _FEW_ROWS = 32, 2**15, 64
# A row too long for one core's cache is cut into segments. The cuts depend only on its length, so
# its sums have the same order on any number of threads.
_LONGEST_WHOLE_ROW, _SHORTEST_SEGMENT, _MOST_SEGMENTS = 2**19, 2**16, 256
_TASK = 2**13  # elements
_FEWEST_SHARING, _MOST_SHARING, _ENOUGH_TASKS = 16, 128, 64
_WORTH_KEEPING = 7  # this many primitives cost as much as storing a value and loading it again


class Loops(NamedTuple):
    row: Loop
    lanes: Loop
    """The loop that is vectorised. It may be `row` itself."""
    stack: Loop
    """Steps from one row, or one vector of rows, to the next."""
    outer: Sequence[Loop]


def choose_loops(nest: LoopNest, dtypes: Sequence[str]) -> Loops:
    row, lanes, outer = loops_of(nest)
    # Pairs keep the lanes that their points were laid out for.
    may_go_along = row.size > _SHORT_ROW and (lanes is None or not nest.is_pairwise)
    others = outer if lanes is None else [lanes, *outer]
    if nest.graph.has_scans or (may_go_along and is_better_along(row, others, dtypes)):
        lanes, outer = row, others
    elif lanes is None:
        lanes = take_lanes(outer, len(dtypes))
    return Loops(row, lanes, outer[0] if outer else once(len(dtypes)), outer[1:])


def choose_kernel(nest: LoopNest, dtypes: tuple[str, ...], loops: Loops) -> Kernel:
    row, lanes, stack, _ = loops
    is_along, has_long_rows = lanes is row, row.size > _SHORT_ROW
    is_segmented = row.size > _LONGEST_WHOLE_ROW and not nest.graph.has_scans
    # Along a few very long rows, scratch memory would be as large as the input.
    is_vast = row.size > _VAST_ROW and math.prod(nest.shape) < _FEW_ROWS * row.size
    folds_lanes = nest.fold is not None and nest.fold == nest.lane
    may_share = nest.is_pairwise and has_long_rows and not folds_lanes
    spacings = tuple(map(_spacing, lanes.strides, dtypes))
    return _kernel(
        nest.graph,
        nest.outputs,
        dtypes,
        spacings if lanes.size > 1 else ("contiguous",) * len(dtypes),
        is_along,
        has_long_rows,
        is_segmented,
        nest.folded,
        folds_lanes and not is_along,
        not (is_vast or is_segmented) if is_along else row.size <= MOST_ACROSS,
        tuple([i for i, stride in enumerate(stack.strides) if not stride]) if may_share else (),
    )


@lru_cache(maxsize=2048)
def _kernel(
    graph: Graph,
    outputs: tuple[int, ...],
    dtypes: tuple[str, ...],
    spacings: tuple[Spacing, ...],
    is_along: bool,
    has_long_rows: bool,
    is_segmented: bool,
    folded: tuple[int, ...],
    folds_lanes: bool,
    may_keep: bool,
    shareable: tuple[int, ...],
) -> Kernel:
    """`may_keep` allows scratch memory. The `shareable` arrays are the same along the stack."""
    slow = {"scattered", "contiguous"} if has_long_rows and not is_along else {"scattered"}
    slow_loads = [
        index
        for index, node in enumerate(graph.nodes)
        if may_keep and (node.op, node.kind, node.in_row) == ("load", "float", True)
        if spacings[node.detail] in slow
    ]
    shared = [index for index in slow_loads if graph.nodes[index].detail in shareable]
    packed = tuple(shared or slow_loads)
    # A formula is one long chain of dependent steps. Four registers side by side hide its latency.
    is_wide = HAS_WIDE_REGISTERS and not is_along
    return Kernel(
        dtype=graph.dtype,
        nodes=graph.nodes,
        passes=schedule(graph, outputs, _WORTH_KEEPING if may_keep else None, packed),
        outputs=outputs,
        dtypes=dtypes,
        spacings=spacings,
        vector_bytes=ROW_VECTOR_BYTES * (1 + is_wide),
        is_along=is_along,
        has_long_rows=has_long_rows,
        is_segmented=is_segmented,
        folded=folded,
        folds_lanes=folds_lanes,
        packed=packed,
        shares_packed=bool(shared),
    )


def _spacing(stride: int, dtype: str) -> Spacing:
    if stride == ITEM_SIZE[dtype]:
        return "contiguous"
    return "scattered" if stride else "uniform"


def cut(kernel: Kernel, loops: Loops, fold_pieces: int) -> Sizes:
    """Cut the loops into tasks. A folded output must get `fold_pieces` partial sums."""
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
    tasks = segments * pieces * blocks * math.prod([loop.size for loop in outer])
    cuts = row.size, segment, segments, lanes.size, piece, pieces, stack.size, block, blocks
    return Sizes(
        tasks, *cuts, len(outer), kernel.vector_bytes * slot_vectors, row.size <= _VAST_ROW
    )
