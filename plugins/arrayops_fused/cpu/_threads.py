"""All of the threading. Numba's own layers die in a forked child or under concurrent callers."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

_pool: ThreadPoolExecutor


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="arrayops")


holding_off_forks = threading.RLock()
"""Held while Numba loads or compiles. A child forked then would inherit its locks for ever."""

_start_pool()
if sys.platform != "win32":
    os.register_at_fork(
        before=holding_off_forks.acquire,
        after_in_parent=holding_off_forks.release,
        after_in_child=holding_off_forks.release,
    )
    os.register_at_fork(after_in_child=_start_pool)  # threads do not survive a fork


def default_thread_count() -> int:
    """OMP_NUM_THREADS, or else the number of CPUs that this process may use."""
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def run_together(work: Callable[[], None], thread_count: int) -> None:
    """Call `work` here and in up to `thread_count - 1` other threads, and wait for all of them.

    `work` claims tasks until none is left, so it does not matter how many threads turn up.
    """
    # A worker lets go of its task only some time after it is done. Through this box it holds the
    # arrays while it may write them, and not a moment longer.
    box = [work]
    helpers: list[Future[None]] = []
    with suppress(RuntimeError):  # no thread can start, as when Python is shutting down
        for _ in range(thread_count - 1):
            helpers.append(_pool.submit(lambda: box[0]()))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    box.clear()
