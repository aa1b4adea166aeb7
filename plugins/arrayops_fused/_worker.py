"""Runs slow work on another thread, while the main thread waits and so can take Ctrl-C at once.

Python raises KeyboardInterrupt only between the main thread's steps. In native code it would come
late, a compiler's callback would drop it, and in an import it would leave half a package behind.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from arrayops.plugin import delaying_forks

T = TypeVar("T")

_POLL = 0.05  # seconds; on Windows, or if another thread gets it, a signal does not end a wait


def load_in_worker(function: Callable[..., T], *args: Any) -> T:
    """Call a function that imports or compiles. A fork waits for it."""
    return run_in_worker(delaying_forks()(function), *args)


def run_in_worker(function: Callable[..., T], *args: Any) -> T:
    """Call a function. After Ctrl-C, it goes on in the background."""
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def work() -> None:
        try:
            outcomes.put((function(*args), None))
        except BaseException as error:
            outcomes.put((None, error))

    # The thread is no daemon, because Python must not unload a compiler that is still running.
    worker = start_thread(work, is_daemon=False) if _needs_worker() else None
    if worker is None:
        return function(*args)
    outcome = None
    while outcome is None:
        with suppress(Empty):
            outcome = outcomes.get(timeout=_POLL)
    worker.join()
    result, error = outcome
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def _needs_worker() -> bool:
    # If Numba's compiler has called us, a worker would wait for ever for this thread's lock.
    lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    return threading.current_thread() is threading.main_thread() and not (lock and lock.is_locked())


def start_thread(target: Callable[[], None], *, is_daemon: bool) -> threading.Thread | None:
    """Returns None if no thread can start, as when Python shuts down."""
    if not sys.is_finalizing():  # Python 3.11 would wait for ever for the thread to start
        with suppress(RuntimeError):
            thread = threading.Thread(target=target, name="arrayops", daemon=is_daemon)
            thread.start()
            return thread
    return None
