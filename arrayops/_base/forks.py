"""Keeps a forked child from inheriting a lock that another thread holds, and so from hanging."""

# logging takes a lock before a fork, and Numba needs that lock to finish its work. Such hooks run
# in reverse order of registration, so importing logging first lets our hook wait before it does.
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

_LONGEST_WAIT = 60  # seconds; a backend's hook may itself be waiting for the thread that forks

_changed = threading.Condition()
_busy_threads: list[int] = []


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Make a fork in any other thread wait for this block, which may import or compile.

    Any number of threads may be in such blocks at once, so one of them can wait for another.
    """
    thread = threading.get_ident()
    with _changed:
        _busy_threads.append(thread)
    try:
        yield
    finally:
        with _changed:
            _busy_threads.remove(thread)
            _changed.notify_all()


def _before_fork() -> None:
    _changed.acquire()  # held until after the fork, so that no new block begins
    _changed.wait_for(lambda: {*_busy_threads} <= {threading.get_ident()}, _LONGEST_WAIT)


def _in_child() -> None:
    _busy_threads[:] = [thread for thread in _busy_threads if thread == threading.get_ident()]
    _changed.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_changed.release, after_in_child=_in_child
    )

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """As in functools, but without the lock that Python 3.11 holds while it computes."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
