"""The engine for the CPU: compiles a loop nest's kernel, and runs it on some threads."""

import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayops import Decline
from arrayops.plugin import Threads
from arrayops_fused._engine import FusedEngine, Launch
from arrayops_fused._nests import Folding, LoopNest
from arrayops_fused.cpu._choice import choose_kernel, choose_loops, cut
from arrayops_fused.cpu._compile import CONVERTS_FLOAT16, compiled
from arrayops_fused.cpu._threads import default_thread_count, run_together
from arrayops_numpy import address

_WORTH_A_THREAD = 2**16  # elements; with fewer, waking a thread takes longer than the work
_MOST_FOLD_SCRATCH = 2**23  # bytes for each thread
_ALIGNMENT = 256  # bytes, which is the size of the widest vector


class CpuEngine(FusedEngine):
    folding = Folding(is_selective=True)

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
        most_threads = max(min(sizes.tasks, math.prod(nest.shape) // _WORTH_A_THREAD), 1)
        stages, total_bytes = 1, 0
        if kernel.is_segmented and kernel.reductions:
            stages = len(kernel.passes)
            total_bytes = sizes.tasks * sizes.block * len(kernel.reductions) * kernel.vector_bytes
        function = compiled(kernel)
        head = function.address, words.buffer_info()[0]
        return _Launch(head, (function, words), most_threads, scratch_bytes, total_bytes, stages)


class _Launch(NamedTuple):
    head: tuple[int, int]
    """The addresses of the kernel, and of its sizes and strides as `Sizes` describes them."""
    owners: Any
    """The objects that keep those addresses valid."""
    most_threads: int
    scratch_bytes: int
    """For each thread. The number of threads is known only when the kernel runs."""
    total_bytes: int
    """For the sums and maxima of the segments of long rows."""
    stages: int
    workspace_bytes: int = 0

    def run(self, addresses: Sequence[int], numbers: Sequence[float], library: Threads) -> None:
        head, _, threads, scratch_bytes, total_bytes, stages, _ = self
        openmp, totals = None, 0
        if threads > 1:
            threads = min(threads, library.thread_count() or default_thread_count())
            openmp = library.openmp()
        if scratch_bytes or total_bytes:
            memory = np.empty(_ALIGNMENT + total_bytes + threads * scratch_bytes, np.uint8)
            totals = (address(memory) + _ALIGNMENT - 1) & -_ALIGNMENT
        floats = array("d", numbers)
        # These are the words that `_team` lists. The last four are a `LaunchState`.
        given = floats.buffer_info()[0], totals + total_bytes, scratch_bytes
        call = array("Q", [*head, *given, *addresses, threads, totals, 0, 0])
        run_together(threads, openmp, call.buffer_info()[0])
        for stage in range(1, stages):
            call[-2], call[-1] = stage, 0
            run_together(threads, openmp, call.buffer_info()[0])


ENGINE = CpuEngine()
