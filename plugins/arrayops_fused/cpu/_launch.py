"""The CPU as a target: compiles a sweep's kernel, and runs it on its memory and threads."""

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayops._backends.adapter import Adapter
from arrayops._backends.hooks import Decline
from arrayops._base.dtypes import Array
from arrayops_fused._engine import Launch, Target
from arrayops_fused._plan import Sweep
from arrayops_fused.cpu._choice import choose_kernel, choose_loops, cut
from arrayops_fused.cpu._compile import CONVERTS_FLOAT16, compiled
from arrayops_fused.cpu._threads import default_thread_count, run_together
from arrayops_numpy import address

_WORTH_A_THREAD = 2**16  # elements that repay waking one
_MOST_FOLD_SCRATCH = 2**23  # bytes for each thread
_ALIGNMENT = 256  # the widest vector's


def _prepare(sweep: Sweep) -> Launch | Decline:
    dtypes = tuple(view.dtype for view in sweep.views)
    if "float16" in dtypes and not CONVERTS_FLOAT16:
        return Decline("this CPU has no float16 conversions")

    loops = choose_loops(sweep, dtypes)
    kernel = choose_kernel(sweep, dtypes, loops)
    sizes = cut(kernel, loops, sweep.pieces)
    scratch_bytes = kernel.slot_count * sizes.slot_bytes
    is_vast = kernel.is_segmented or scratch_bytes > _MOST_FOLD_SCRATCH
    if kernel.folded and not kernel.is_along and is_vast:
        return Decline("its rows are too long for its running sums")

    layout = array("q", [*sizes, *loops.row.strides, *loops.lanes.strides, *loops.stack.strides])
    for extent in loops.outer:
        layout.extend([extent.size, *extent.strides])
    most_threads = max(min(sizes.tasks, math.prod(sweep.shape) // _WORTH_A_THREAD), 1)
    stages, total_bytes = 1, 0
    if kernel.is_segmented and kernel.reductions:
        stages = len(kernel.passes)
        total_bytes = sizes.tasks * sizes.block * len(kernel.reductions) * kernel.vector_bytes
    function = compiled(kernel)
    return _Launch(function, layout, most_threads, scratch_bytes, total_bytes, stages).run


class _Launch(NamedTuple):
    function: Any
    layout: "array[int]"
    most_threads: int
    scratch_bytes: int
    """For each thread."""
    total_bytes: int
    stages: int

    def run(
        self,
        adapter: Adapter,
        arrays: Sequence[Array],
        addresses: Iterable[int],
        numbers: Sequence[float],
    ) -> None:
        function, layout, threads, scratch_bytes, total_bytes, stages = self
        openmp, totals = None, 0
        if threads > 1:
            threads = min(threads, adapter.thread_count() or default_thread_count())
            openmp = adapter._openmp()
        if scratch_bytes or total_bytes:
            memory = np.empty(_ALIGNMENT + total_bytes + threads * scratch_bytes, np.uint8)
            totals = (address(memory) + _ALIGNMENT - 1) & -_ALIGNMENT
        words = array("Q", [*addresses, threads, totals, 0, 0])  # the last four are a `Turn`
        floats = array("d", numbers)
        places = layout.buffer_info()[0], words.buffer_info()[0], floats.buffer_info()[0]
        call = function.address, *places, totals + total_bytes, scratch_bytes
        run_together(threads, openmp, *call)
        for stage in range(1, stages):
            words[-2], words[-1] = stage, 0
            run_together(threads, openmp, *call)


TARGET = Target(_prepare, folds_some=True)
