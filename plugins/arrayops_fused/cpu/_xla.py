"""Writes a plan as the words of an XLA custom call.

Each launch is its own length in words; its kernel's number, threads, stages, bytes of totals,
bytes of scratch memory for each thread, and count of arrays; two words each for its spare memory,
the numbers and every array; and then its sizes and strides. A length of 0 ends the plan.
"""

import ctypes
import threading
from functools import cache
from typing import Any

import numba
from llvmlite import binding as llvm

from arrayops.plugin import XlaCall, delaying_forks
from arrayops_fused._engine import FusedPlan
from arrayops_fused.cpu import _xla_handler as handler
from arrayops_fused.cpu._compile import c_function, run_compiler
from arrayops_fused.cpu._threads import default_thread_count

_MISSING = ctypes.create_string_buffer(
    b"arrayops has not compiled this kernel in this process; lower the function here once"
)
_state = (ctypes.c_int64 * (handler.KERNELS // 8 + handler.BUCKETS))()
_entries: dict[int, Any] = {}
_adding = threading.Lock()


def for_xla(plan: FusedPlan) -> XlaCall:
    steps: Any = plan.steps
    numbers, workspace_bytes = plan.input_count, plan.workspace_bytes
    workspace = numbers + 1 + len(plan.outputs)
    places = [(index, 0) for index in range(workspace) if index != numbers]
    places += [(workspace, offset) for offset in plan.offsets]
    words, spare = [], 0
    for launch, positions, _ in steps:
        kernel, layout = launch.owners
        threads = min(launch.most_threads, default_thread_count())
        sizes = launch.stages, launch.total_bytes, launch.scratch_bytes, len(positions)
        own = [_number_of(kernel), threads, *sizes, workspace, workspace_bytes, numbers, 0]
        own += [word for position in positions for word in places[position]]
        words += [1 + len(own) + len(layout), *own, *layout]
        # Spare memory is aligned, and then holds the call's own words, the totals and the scratch.
        head = 256 * (len(positions) // 16 + 2)
        spare = max(spare, head + launch.total_bytes + threads * launch.scratch_bytes)
    return XlaCall(_handler(), handler.API_VERSION, (*words, 0), workspace_bytes + spare)


def _number_of(kernel: Any) -> int:
    """Make a kernel known to the handler, for good. Its number is the same in every process."""
    number = int(kernel.__name__[-15:], 16)
    if number not in _entries:
        with delaying_forks(), _adding:
            bucket = handler.KERNELS // 8 + number % handler.BUCKETS
            entry = (ctypes.c_int64 * 3)(number, kernel.address, _state[bucket])
            if _entries.setdefault(number, (entry, kernel))[0] is entry:
                _state[bucket] = ctypes.addressof(entry)
    return number


@cache
def _handler() -> int:
    return int(run_compiler(_compiled)[0].address)


@cache
def _compiled() -> tuple[Any, Any]:
    llvm.add_symbol(handler.STATE_SYMBOL, ctypes.addressof(_state))
    join = c_function(handler.join)
    _state[handler.JOIN // 8] = join.address
    _state[handler.MESSAGE // 8] = ctypes.addressof(_MISSING)
    c_function(handler.save_float_mode).ctypes()
    return c_function(handler.handle, numba.int64), join
