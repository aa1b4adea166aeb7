"""The engine for a GPU: picks a loop nest's kernel, teams and grid, and launches it."""

import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from arrayops import Decline
from arrayops.plugin import ITEM_SIZE, Node
from arrayops_fused._engine import FusedEngine, Launch
from arrayops_fused._failures import decline_for
from arrayops_fused._loops import Loop, is_better_along, loops_of, take_lanes
from arrayops_fused._nests import Folding, LoopNest
from arrayops_fused._schedule import Pass, schedule
from arrayops_fused.cuda._calls import CudaError
from arrayops_fused.cuda._ordering import with_short_live_ranges
from arrayops_fused.cuda._source import MOST_LOOPS, MOST_SHARES, RUN, Kernel, source

_WARP = 32
_LOAD_BYTES = 16
_FEWEST_THREADS = 256  # in a block
# One block makes all the passes over a row in one launch, so later ones can find it in the cache. A
# row that is longer than any language model's vocabulary is shared among blocks.
_LONGEST_WHOLE_ROW, _SEGMENT = 2**18, 4 * RUN * MOST_SHARES
_FOLD_PIECE = 1024  # rows that a warp adds up, in so few rounds that it needs no compensation
_ENOUGH_ITEMS = 2**17  # to fill a GPU with teams of one
_ENOUGH_BLOCKS = 256
_FEWEST_NEIGHBOURS = 4  # threads whose loads fill a sector of memory
_MOST_ROUNDS = 4  # of an elementwise thread, which spreads the cost of finding its place
_REGISTERS = 64  # that a thread may spend on values that outlive one entry
_WORTH_KEEPING = 12  # primitives that repay a register
_MOST_OVERLAPPED = 600  # primitives; a longer formula fills the registers with one row alone
_MOST_UNROLLED = 1900  # primitives; with more, the compiler overlaps so many that it spills


class Device(Protocol):
    """What `_driver.Device` does. Both methods may raise `CudaError`."""

    def load(self, source: str) -> Any: ...

    def launch(
        self, function: Any, grid: tuple[int, int], threads: int, argument: bytes, stream: int
    ) -> None: ...


class _Sizes(NamedTuple):
    """As in the struct `Call` of teams.cuh."""

    items: int
    row: int
    segments: int
    segment_size: int
    shares: int
    lanes: int
    rounds: int
    low_bits: int
    member_bits: int
    loop_count: int


class CudaEngine(FusedEngine):
    name = "fused-cuda"
    folding = Folding(piece=_FOLD_PIECE)

    def __init__(self, device: Device) -> None:
        self._device = device

    def prepare(self, nest: LoopNest) -> Launch | Decline:
        return _prepare(self._device, nest)


def _prepare(device: Device, nest: LoopNest) -> Launch | Decline:
    if nest.graph.has_scans:
        return Decline("it has no kernel for a scan")
    dtypes = tuple(layout.dtype for layout in nest.layouts)
    row, lanes, loops = loops_of(nest)
    is_along = lanes is None and row.size > 1 and is_better_along(row, loops, dtypes)
    lanes = row if is_along else lanes or take_lanes(loops, len(dtypes))
    kernel = _kernel(nest, row, lanes, is_along)

    if not is_along:  # the kernel steps along the lanes itself; a folded output has one per piece
        first_output = len(dtypes) - len(nest.outputs) * kernel.folds
        step = kernel.width * (_FEWEST_THREADS * _MOST_ROUNDS if kernel.walks else 1)
        count = nest.pieces if kernel.folds else math.ceil(lanes.size / step)
        loops.insert(0, Loop(count, (0,) * first_output + lanes.strides[first_output:]))
    if len(loops) > MOST_LOOPS:
        return Decline(f"the arrays have more than {MOST_LOOPS} axes that cannot be merged")
    sizes = _cut(kernel, row.size, lanes.size, loops)
    layout = [*sizes, *row.strides, *lanes.strides]
    for loop in (*loops, *[Loop(0, (0,) * len(dtypes))] * (MOST_LOOPS - len(loops))):
        layout.extend([loop.size, *loop.strides])
    return _launch(device, kernel, sizes, layout)


def _kernel(nest: LoopNest, row: Loop, lanes: Loop, is_along: bool) -> Kernel:
    nodes, outputs = nest.graph.nodes, nest.outputs
    words = ITEM_SIZE[nest.graph.dtype] // 4  # registers for one value
    # Work in float64 has registers for no more values at once than it has on float64 input.
    chunk = _LOAD_BYTES // ITEM_SIZE[nest.graph.dtype if words > 1 else nest.layouts[0].dtype]
    kernel = Kernel(
        dtype=nest.graph.dtype,
        nodes=nodes,
        passes=schedule(nest.graph, outputs, None),
        outputs=outputs,
        dtypes=tuple(layout.dtype for layout in nest.layouts),
        is_uniform=tuple(step == 0 and lanes.size > 1 for step in lanes.strides),
        is_along=is_along,
        walks=nest.fold is not None or nest.row is None,
        folds=nest.fold is not None,
        chunk=chunk,
        width=chunk,
        has_runs=is_along or row.size > RUN,
        resident_runs=0,
        most_threads=MOST_SHARES,
    )
    if nest.row is None:
        return kernel
    if len(nodes) * words > _MOST_OVERLAPPED:
        # A long formula needs more registers than a thread of the largest block has.
        return kernel._replace(
            passes=with_short_live_ranges(nest.graph, kernel.passes),
            width=chunk if is_along else 1,
            most_threads=_FEWEST_THREADS,
        )
    if not is_along:
        # Each row in hand has the values that its loops read, and three registers for each total.
        read = {arg for each in kernel.passes for index in each.body for arg in nodes[index].args}
        held = sum(bool(nodes[index].args) and not nodes[index].in_row for index in read)
        held += len(outputs) - 1  # statistics wait in registers until the last pass
        width = min(chunk, 4)
        while width > 1 and width * words * (held + 3 * kernel.most_totals) > _REGISTERS:
            width //= 2
        return kernel._replace(width=width)

    passes = schedule(nest.graph, outputs, _WORTH_KEEPING)
    runs = _power_of_two(row.size / (RUN * MOST_SHARES))
    loads = {index for each in passes for index in each.body if nodes[index].op == "load"}
    held = len(loads) + max(sum(len(each.kept) for each in passes) - 1, 0)  # one replaces a load
    primitives = sum(len(each.body) for each in passes)
    each_value = runs * RUN * words  # registers
    spare = _REGISTERS // words  # float64's temporaries take twice the registers too
    if each_value >= _REGISTERS and any(_is_short_and_branches(nodes, each) for each in passes):
        # The compiler moves work that both branches share ahead of the branch. Those results
        # then take as many registers as the row itself.
        held += 1
    if each_value * held > spare or each_value * primitives > _MOST_UNROLLED:
        return kernel
    return kernel._replace(passes=passes, resident_runs=runs, has_runs=runs > 1)


def _is_short_and_branches(nodes: Sequence[Node], a_pass: Pass) -> bool:
    ops = [nodes[index].op for index in a_pass.body]
    return "where_rarely" in ops and len(ops) < _WORTH_KEEPING


def _cut(kernel: Kernel, row: int, lanes: int, loops: Sequence[Loop]) -> _Sizes:
    items = math.prod(loop.size for loop in loops)
    shares, segment_size, rounds, low = 1, max(row, 1), 1, 1
    if kernel.walks:
        most_members = _WARP if kernel.folds else _FEWEST_THREADS
        members = min(_power_of_two(lanes / kernel.width), most_members)
        rounds = math.ceil(lanes / (loops[0].size * members * kernel.width))
    else:
        shares = min(_power_of_two(row / RUN), MOST_SHARES)
        members = min(shares, kernel.most_threads)
        segments = min(math.ceil(row / _SEGMENT), MOST_SHARES) if row > _LONGEST_WHOLE_ROW else 1
        segment_size = math.ceil(segment_size / (segments * shares * RUN)) * shares * RUN
        if not kernel.is_along:  # neighbouring threads take neighbouring rows
            low = min(_power_of_two(items), _WARP)
            while low > _FEWEST_NEIGHBOURS and items * segments < _ENOUGH_BLOCKS * low:
                low //= 2
            members = 1 if items >= _ENOUGH_ITEMS else min(shares, kernel.most_threads // low)
    return _Sizes(
        items=items,
        row=row,
        segments=max(math.ceil(row / segment_size), 1),
        segment_size=segment_size,
        shares=shares,
        lanes=lanes,
        rounds=rounds,
        low_bits=low.bit_length() - 1,
        member_bits=members.bit_length() - 1,
        loop_count=len(loops),
    )


def _power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


class _Launch(NamedTuple):
    device: Device
    function: Any
    threads: int
    stages: Sequence[tuple[tuple[int, int], bytes]]
    """The grid of each pass that is launched, and the part of its argument that is fixed."""
    number_format: str
    padding: bytes
    workspace_bytes: int

    def run(
        self, addresses: Sequence[int], numbers: Sequence[float], stream: int | None
    ) -> Decline | None:
        if stream is None:
            return Decline("the adapter gives no CUDA stream")
        head = array("Q", addresses if self.workspace_bytes else [*addresses, 0]).tobytes()
        tail = array(self.number_format, numbers).tobytes() if numbers else b""
        try:
            for grid, middle in self.stages:
                self.device.launch(
                    self.function, grid, self.threads, head + middle + tail + self.padding, stream
                )
        except CudaError as error:
            return decline_for(CudaEngine.name, error)
        return None


def _launch(device: Device, kernel: Kernel, sizes: _Sizes, layout: Sequence[int]) -> Launch:
    threads = max(1 << (sizes.low_bits + sizes.member_bits), _FEWEST_THREADS)
    blocks, last = math.ceil(sizes.items / (threads >> sizes.member_bits)), len(kernel.passes) - 1
    # If blocks share a row, each pass is a launch, and leaves its totals in the workspace.
    first, totals = last, 0
    if sizes.segments > 1:
        first, totals = 0, last * sizes.items * kernel.most_totals * kernel.width * sizes.segments
    gives_rows = any(kernel.nodes[index].in_row for index in kernel.outputs)
    stages = [
        (
            (blocks, sizes.segments if stage < last or gives_rows else 1),
            array("q", [stage, *layout]).tobytes(),
        )
        for stage in range(first, last + 1)
    ]
    unused = kernel.number_count - sum(node.op == "number" for node in kernel.nodes)
    padding = bytes(unused * ITEM_SIZE[kernel.dtype])
    function, number_format = device.load(source(kernel)), "f" if kernel.dtype == "float32" else "d"
    workspace_bytes = totals * ITEM_SIZE[kernel.dtype]
    return _Launch(device, function, threads, stages, number_format, padding, workspace_bytes)
