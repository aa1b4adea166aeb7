"""The engine for the CPU: compiles a loop nest's kernel, and runs it on some threads."""

import math
import threading
import time
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayops import Decline
from arrayops.plugin import OpenMP, Threads, XlaCall
from arrayops_fused._engine import FusedEngine, FusedPlan, Launch
from arrayops_fused._nests import Folding, LoopNest
from arrayops_fused._worker import run_in_worker
from arrayops_fused.cpu._choice import choose_kernel, choose_loops, cut
from arrayops_fused.cpu._compile import compiled
from arrayops_fused.cpu._kernel import STOPPED
from arrayops_fused.cpu._tables import tabulated
from arrayops_fused.cpu._target import CONVERTS_FLOAT16
from arrayops_fused.cpu._threads import default_thread_count, run_together
from arrayops_fused.cpu._xla import for_xla
from arrayops_numpy import address

_WORTH_A_THREAD = 2**16  # elements; with fewer, waking a thread takes longer than the work
_WORTH_A_MEMBER = 2**14  # the same for a library's own team, whose threads are usually awake
_LONG_WORK = 2**31  # primitives for each thread, which take from 0.01 to 0.2 s
_MEMORY_WORK = 32  # an element that comes from memory costs as much as this many primitives
_MOST_FOLD_SCRATCH = 2**23  # bytes for each thread
_ALIGNMENT = 256  # bytes, which is the size of the widest vector


class CpuEngine(FusedEngine):
    name = "fused-cpu"
    folding = Folding(is_selective=True)
    rewrite: Any = staticmethod(tabulated)

    def for_xla(self, plan: FusedPlan) -> XlaCall:
        return for_xla(plan)

    def prepare(self, nest: LoopNest) -> Launch | Decline:
        dtypes = tuple([layout.dtype for layout in nest.layouts])
        if "float16" in dtypes and not CONVERTS_FLOAT16:
            return Decline("this CPU has no float16 conversions")

        loops = choose_loops(nest, dtypes)
        kernel = choose_kernel(nest, dtypes, loops)
        sizes = cut(kernel, loops, nest.pieces)
        scratch_bytes = kernel.slot_count * sizes.slot_bytes
        is_vast = kernel.is_segmented or scratch_bytes > _MOST_FOLD_SCRATCH
        if kernel.folded and not kernel.is_along and is_vast:
            return Decline("its rows are too long for its running sums")

        words = array("q", [*sizes, *loops.row.strides, *loops.lanes.strides, *loops.stack.strides])
        for loop in loops.outer:
            words.extend([loop.size, *loop.strides])
        elements = math.prod(nest.shape)
        most_threads = max(min(sizes.tasks, elements // _WORTH_A_THREAD), 1)
        most_members = max(min(sizes.tasks, elements // _WORTH_A_MEMBER), 1)
        work = elements * (len(kernel.nodes) + (0 if nest.is_pairwise else _MEMORY_WORK))
        stages, total_bytes = 1, 0
        if kernel.is_segmented and kernel.reductions:
            stages = len(kernel.passes)
            total_bytes = sizes.tasks * sizes.block * len(kernel.reductions) * kernel.vector_bytes
        function = compiled(kernel)
        head = function.address, words.buffer_info()[0]
        owners, length = (function, words), work // _LONG_WORK
        return _Launch(
            head, owners, most_threads, most_members, length, scratch_bytes, total_bytes, stages
        )


class _Launch(NamedTuple):
    head: tuple[int, int]
    """The addresses of the kernel, and of its sizes and strides as `Sizes` describes them."""
    owners: Any
    """The objects that keep those addresses valid."""
    most_threads: int
    most_members: int
    length: int
    """On this many threads or fewer, it runs for long enough that Ctrl-C should stop it."""
    scratch_bytes: int
    """For each thread. The number of threads is known only when the kernel runs."""
    total_bytes: int
    """For the sums and maxima of the segments of long rows."""
    stages: int
    workspace_bytes: int = 0

    def run(self, addresses: Sequence[int], numbers: Sequence[float], library: Threads) -> None:
        head, _, threads, members, length, scratch_bytes, total_bytes, stages, _ = self
        openmp, totals = None, 0
        if members > 1:
            openmp = library.openmp()
            threads = members if openmp else threads
        if threads > 1:
            threads = min(threads, library.thread_count() or default_thread_count())
        if scratch_bytes or total_bytes:
            memory = np.empty(_ALIGNMENT + total_bytes + threads * scratch_bytes, np.uint8)
            totals = (address(memory) + _ALIGNMENT - 1) & -_ALIGNMENT
        floats = array("d", numbers)
        # These are the words that `_team` lists. The last four are a `LaunchState`.
        given = floats.buffer_info()[0], totals + total_bytes, scratch_bytes
        call = array("Q", [*head, *given, *addresses, threads, totals, 0, 0])
        if threads <= length:
            _run_stoppably(threads, openmp, call, stages, (self, floats))
            return
        run_together(threads, openmp, call.buffer_info()[0])
        for stage in range(1, stages):
            call[-2], call[-1] = stage, 0
            run_together(threads, openmp, call.buffer_info()[0])


def _run_stoppably(
    threads: int, openmp: OpenMP | None, call: "array[int]", stages: int, owners: object
) -> None:
    """Run a kernel from a worker thread, and stop it if a signal's handler raises."""
    running = threading.Lock()

    # A worker that starts after the stop touches no array, but reads what `owners` keeps alive.
    def run(owners: object) -> None:
        with running:
            run_together(threads, openmp, call.buffer_info()[0])

    try:
        for stage in range(stages):
            call[-2], call[-1] = stage, 0
            run_in_worker(run, owners)
    finally:
        call[-1] = STOPPED
        # The caller may free the arrays next, so even a second Ctrl-C must not end this wait.
        while running.locked():
            try:  # noqa: SIM105 (a signal's handler could run inside `suppress`)
                time.sleep(0.001)
            except BaseException:
                pass


ENGINE = CpuEngine()
