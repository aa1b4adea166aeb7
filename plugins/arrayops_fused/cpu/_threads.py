"""The thread pool. Numba's threading layers abort in a forked child or with concurrent callers."""

import ctypes
import os
import sys
import threading
from functools import cache
from queue import SimpleQueue
from typing import Any

from arrayops.plugin import OpenMP
from arrayops_fused._worker import start_thread
from arrayops_fused.cpu import _team
from arrayops_fused.cpu._compile import c_function, run_compiler, without_gil

_lead, _help_while_needed = without_gil(_team.lead), without_gil(_team.help_while_needed)


class _Helpers:
    """Threads that serve one caller at a time.

    They are no ThreadPoolExecutor, which cannot be imported or used once the main thread has ended.
    """

    def __init__(self) -> None:
        self.in_use = threading.Lock()
        self._memory = (ctypes.c_int64 * (_team.BOARD_BYTES // 8))()
        self.board = ctypes.addressof(self._memory)
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._started = self._woken = 0

    def wake(self, count: int) -> None:
        while self._started < count and start_thread(self._serve, is_daemon=True):
            self._started += 1
        # Exits are counted on the board, because a helper runs no Python until it gets the GIL.
        departed = self._memory[_team.DEPARTED // 8]
        while self._woken - departed < count:
            self._wakeups.put(None)
            self._woken += 1

    def _serve(self) -> None:
        while True:
            self._wakeups.get()
            _help_while_needed(self.board)


_helpers = _Helpers()
if sys.platform != "win32":  # threads do not survive a fork
    os.register_at_fork(after_in_child=lambda: globals().update(_helpers=_Helpers()))


def default_thread_count() -> int:
    """OMP_NUM_THREADS, or else the number of CPUs that this process may use."""
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@cache
def _openmp_functions() -> tuple[Any, Any]:
    return run_compiler(without_gil, _team.lead_openmp), run_compiler(c_function, _team.join_openmp)


def run_together(thread_count: int, openmp: OpenMP | None, call: int) -> None:
    """Run a kernel on this thread and up to `thread_count - 1` others.

    `call` is the address of the words that `_team` lists. If the array library has an OpenMP
    team, that team does the work, because its idle threads spin on the cores that ours would need.
    If another caller is using our helpers, the cores are busy, so this call runs on one thread.
    """
    if thread_count == 1:
        _lead(0, 0, call)
        return
    if openmp:
        lead, member = _openmp_functions()
        lead(*openmp, member.address, thread_count, call)
        return
    helpers = _helpers
    if not helpers.in_use.acquire(blocking=False):
        _lead(0, 0, call)
        return
    try:
        helpers.wake(thread_count - 1)
        _lead(helpers.board, thread_count - 1, call)
    finally:
        helpers.in_use.release()
