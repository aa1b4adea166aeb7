"""Keeps a fork from happening while Numba loads or compiles: the child would inherit its locks."""

# These take locks before a fork too. Hooks run from the last registered, so ours then comes first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading

holding_off_forks = threading.RLock()

if sys.platform != "win32":
    os.register_at_fork(
        before=holding_off_forks.acquire,
        after_in_parent=holding_off_forks.release,
        after_in_child=holding_off_forks.release,
    )
