"""Blocks `fork` while Numba loads or compiles, because the child would inherit held locks."""

# These modules also take locks before a fork. Such hooks run in reverse order of registration, so
# importing the modules first makes our hook run before theirs, which avoids a deadlock.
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
