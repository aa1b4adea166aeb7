"""A GPU as a target: picks a sweep's kernel, teams and grid, and launches it."""

import math
from array import array
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from arrayops._backends.adapter import Adapter
from arrayops._backends.hooks import Decline
from arrayops._base.dtypes import Array
from arrayops_fused._engine import Launch, Target
from arrayops_fused._loops import Extent, extents, is_better_along, take_lanes
from arrayops_fused._plan import ITEM_SIZE, Sweep
from arrayops_fused._schedule import schedule
from arrayops_fused.cuda._failures import CudaError, decline_for
from arrayops_fused.cuda._source import MOST_LOOPS, MOST_THREADS, RUN, Kernel, source

_WARP = 32
_LOAD_BYTES = 16
_FEWEST_THREADS = 256  # in a block
_SEGMENT = 4 * RUN * MOST_THREADS  # a longer row is shared among blocks
_FOLD_PIECE = 1024  # rows that a warp adds up, in so few rounds that it needs no compensation
_ENOUGH_ITEMS = 2**17  # to fill a GPU with teams of one
_ENOUGH_BLOCKS = 256
_FEWEST_NEIGHBOURS = 4  # threads whose loads fill a sector of memory
_MOST_ROUNDS = 4  # of an elementwise thread, which spreads the cost of finding its place
_REGISTERS = 64  # that a thread may spend on values that outlive one entry
_WORTH_KEEPING = 12  # primitives that repay a register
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


def target(device: Device) -> Target:
    return Target(partial(_prepare, device), _FOLD_PIECE)


def _prepare(device: Device, sweep: Sweep) -> Launch | Decline:
    if sweep.has_scans:
        return Decline("it has no kernel for a scan")
    dtypes = tuple(view.dtype for view in sweep.views)
    row, lanes, loops = extents(sweep)
    is_along = lanes is None and row.size > 1 and is_better_along(row, loops, dtypes)
    lanes = row if is_along else lanes or take_lanes(loops, len(dtypes))
    kernel = _kernel(sweep, row, lanes, is_along)

    if not is_along:  # the kernel steps along the lanes itself; a folded output has one per piece
        first_output = len(sweep.operands) if sweep.folds else len(dtypes)
        step = kernel.width * (_FEWEST_THREADS * _MOST_ROUNDS if kernel.walks else 1)
        count = sweep.pieces if sweep.folds else math.ceil(lanes.size / step)
        loops.insert(0, Extent(count, (0,) * first_output + lanes.strides[first_output:]))
    if len(loops) > MOST_LOOPS:
        return Decline(f"the arrays have more than {MOST_LOOPS} axes that cannot be merged")
    sizes = _cut(kernel, row.size, lanes.size, loops)
    layout = array("q", [*sizes, *row.strides, *lanes.strides])
    for loop in (*loops, *[Extent(0, (0,) * len(dtypes))] * (MOST_LOOPS - len(loops))):
        layout.extend([loop.size, *loop.strides])
    try:
        function = device.load(source(kernel))
    except CudaError as error:
        return decline_for(error)
    return partial(_launch, device, function, kernel, sizes, layout.tobytes())


def _kernel(sweep: Sweep, row: Extent, lanes: Extent, is_along: bool) -> Kernel:
    nodes, outputs = sweep.trace.nodes, sweep.output_nodes
    chunk = _LOAD_BYTES // ITEM_SIZE[sweep.operands[0].dtype]
    words = ITEM_SIZE[sweep.trace.dtype] // 4  # registers for one value
    kernel = Kernel(
        dtype=sweep.trace.dtype,
        nodes=nodes,
        passes=schedule(nodes, outputs, None),
        outputs=outputs,
        dtypes=tuple(view.dtype for view in sweep.views),
        is_uniform=tuple(step == 0 and lanes.size > 1 for step in lanes.strides),
        is_along=is_along,
        walks=sweep.folds or sweep.row is None,
        folds=sweep.folds,
        chunk=chunk,
        width=chunk,
        has_runs=is_along or row.size > RUN,
        resident_runs=0,
    )
    if sweep.row is None:
        return kernel
    if not is_along:
        # Each row in hand has the values that its loops read, and three registers for each total.
        read = {arg for each in kernel.passes for index in each.body for arg in nodes[index].args}
        held = sum(bool(nodes[index].args) and not nodes[index].in_row for index in read)
        width = min(chunk, 4)
        while width > 1 and width * words * (held + 3 * kernel.most_totals) > _REGISTERS:
            width //= 2
        return kernel._replace(width=width)

    passes = schedule(nodes, outputs, _WORTH_KEEPING)
    runs = _power_of_two(row.size / (RUN * MOST_THREADS))
    loads = {index for each in passes for index in each.body if nodes[index].op == "load"}
    held = len(loads) + max(sum(len(each.kept) for each in passes) - 1, 0)  # one replaces a load
    primitives = sum(len(each.body) for each in passes)
    each_value = runs * RUN * words  # registers
    spare = _REGISTERS // words  # float64's temporaries take twice the registers too
    if each_value * held > spare or each_value * primitives > _MOST_UNROLLED:
        return kernel
    return kernel._replace(passes=passes, resident_runs=runs, has_runs=runs > 1)


def _cut(kernel: Kernel, row: int, lanes: int, loops: Sequence[Extent]) -> _Sizes:
    items = math.prod(loop.size for loop in loops)
    shares, segment_size, rounds, low = 1, max(row, 1), 1, 1
    if kernel.walks:
        most_members = _WARP if kernel.folds else _FEWEST_THREADS
        members = min(_power_of_two(lanes / kernel.width), most_members)
        rounds = math.ceil(lanes / (loops[0].size * members * kernel.width))
    else:
        members = shares = min(_power_of_two(row / RUN), MOST_THREADS)
        segments = min(math.ceil(segment_size / _SEGMENT), MOST_THREADS)
        segment_size = math.ceil(segment_size / (segments * shares * RUN)) * shares * RUN
        if not kernel.is_along:  # neighbouring threads take neighbouring rows
            low = min(_power_of_two(items), _WARP)
            while low > _FEWEST_NEIGHBOURS and items * segments < _ENOUGH_BLOCKS * low:
                low //= 2
            members = 1 if items >= _ENOUGH_ITEMS else min(shares, MOST_THREADS // low)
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


def _launch(
    device: Device,
    function: Any,
    kernel: Kernel,
    sizes: _Sizes,
    layout: bytes,
    adapter: Adapter,
    arrays: Sequence[Array],
    addresses: Iterable[int],
    numbers: Sequence[float],
) -> Decline | None:
    stream = adapter.stream(arrays[0])
    if stream is None:
        return Decline(f"the adapter {adapter.name} gives no CUDA stream")
    threads = max(1 << (sizes.low_bits + sizes.member_bits), _FEWEST_THREADS)
    blocks = math.ceil(sizes.items / (threads >> sizes.member_bits))
    padding = [0.0] * (kernel.number_count - len(numbers))
    tail = layout + array("f" if kernel.dtype == "float32" else "d", [*numbers, *padding]).tobytes()

    last = len(kernel.passes) - 1
    stages, partials_address = [last], 0
    if sizes.segments > 1 and last:
        # The owner's allocator will not reuse this before the stream has finished with it.
        size = last * sizes.items * kernel.most_totals * kernel.width * sizes.segments
        dtype, place = adapter.dtype(kernel.dtype), adapter.placement(arrays[0])
        partials = adapter.namespace.empty((size,), dtype=dtype, device=place)
        buffer = adapter.buffer(partials)
        assert buffer is not None
        stages, partials_address = list(range(last + 1)), buffer.address
    gives_rows = any(kernel.nodes[index].in_row for index in kernel.outputs)
    head = array("Q", [*addresses, partials_address]).tobytes()
    try:
        for stage in stages:
            grid = blocks, sizes.segments if stage < last or gives_rows else 1
            argument = head + array("Q", [stage]).tobytes() + tail
            device.launch(function, grid, threads, argument, stream)
    except CudaError as error:
        return decline_for(error)
    return None
