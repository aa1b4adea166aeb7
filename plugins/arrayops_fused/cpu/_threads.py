"""Our threads. Numba's own layers die in a forked child or under concurrent callers."""

import ctypes
import os
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from arrayops_fused.cpu import _team
from arrayops_fused.cpu._compile import without_gil

_lead, _help_while_needed = without_gil(_team.lead), without_gil(_team.help_while_needed)


class _Helpers:
    """Threads that serve one caller at a time."""

    def __init__(self) -> None:
        self.in_use = threading.Lock()
        self._memory = (ctypes.c_int64 * (_team.BOARD_BYTES // 8))()
        self.board = ctypes.addressof(self._memory)
        self._pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="arrayops")
        self._awake: list[Future[None]] = []

    def wake(self, count: int) -> None:
        self._awake = [helper for helper in self._awake if not helper.done()]
        with suppress(RuntimeError):  # no thread can start, as when Python is shutting down
            while len(self._awake) < count:
                self._awake.append(self._pool.submit(_help_while_needed, self.board))


_helpers = _Helpers()
if sys.platform != "win32":  # threads do not survive a fork
    os.register_at_fork(after_in_child=lambda: globals().update(_helpers=_Helpers()))


def default_thread_count() -> int:
    """OMP_NUM_THREADS, or else the number of CPUs that this process may use."""
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def run_together(thread_count: int, *call: int) -> None:
    """Make a call, given as to `_team.lead`, on this thread and up to `thread_count - 1` others.

    While the helpers are with another caller, the cores are busy, and this one works alone.
    """
    helpers = _helpers
    if thread_count == 1 or not helpers.in_use.acquire(blocking=False):
        _lead(0, 0, *call)
        return
    try:
        helpers.wake(thread_count - 1)
        _lead(helpers.board, thread_count - 1, *call)
    finally:
        helpers.in_use.release()
