"""What Linux offers a kernel on CPU tensors: torch's own threads, and huge pages."""

import ctypes
import mmap
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from torch import Tensor

from arrayops_torch._internals import extension_path

_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/self/stat
_WORTH_HUGE_PAGES = 2**25  # bytes; from here up, glibc maps each allocation afresh
_LOADED_IN = os.getpid()


def gomp_parallel() -> int | None:
    """None in a forked child, where OpenMP would wait for ever for the parent's threads."""
    return _find_gomp_parallel() if os.getpid() == _LOADED_IN else None


@cache
def _find_gomp_parallel() -> int | None:
    with suppress(OSError, AttributeError):  # not Linux, or a build of torch without OpenMP
        # The fork may have come before we were imported.
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if not flags & _FORKED_WITHOUT_EXEC:
            return ctypes.cast(ctypes.CDLL(extension_path()).GOMP_parallel, ctypes.c_void_p).value
    return None


def ask_for_huge_pages(x: Tensor) -> None:
    """As NumPy does. Faulting in a fresh result 4 KB at a time takes longer than most kernels."""
    if sys.platform == "linux" and x.nbytes >= _WORTH_HUGE_PAGES and x.is_cpu:
        skipped = -x.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(x.data_ptr() + skipped), ctypes.c_size_t(x.nbytes - skipped)
        _libc().madvise(start, size, mmap.MADV_HUGEPAGE)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
