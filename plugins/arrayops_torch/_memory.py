"""Lets kernels use tensors' memory and, on Linux, torch's own threads and huge pages."""

import ctypes
import math
import mmap
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arrayops.plugin import ITEM_SIZE, Layout, Memory, OpenMP
from arrayops_torch import _internals

_FORKED_WITHOUT_EXEC = 0x40  # one of the flags in /proc/self/stat
_WORTH_HUGE_PAGES = 2**25  # bytes; from here up, glibc maps each allocation afresh
_LOADED_IN = os.getpid()


class TorchMemory(Memory):
    address: Any = staticmethod(Tensor.data_ptr)

    def key(self, x: Tensor) -> tuple[Any, ...] | None:
        is_dense = x.layout == torch.strided and not x.is_nested
        if is_dense and _internals.is_plain(x) and not _internals.is_jit_tracing():
            return x.shape, x.stride(), x.dtype, x.device
        return None

    def allocator(self, layout: Layout) -> Callable[[Tensor], Tensor]:
        shape, dtype, size = layout.shape, getattr(torch, layout.dtype), ITEM_SIZE[layout.dtype]
        strides = [stride // size for stride in layout.strides]
        is_huge = sys.platform == "linux" and math.prod(shape) * size >= _WORTH_HUGE_PAGES

        def allocate(like: Tensor) -> Tensor:
            result = like.new_empty_strided(shape, strides, dtype=dtype)
            if is_huge and result.is_cpu:
                _ask_for_huge_pages(result)
            return result

        return allocate

    def openmp(self) -> OpenMP | None:
        # In a forked child, OpenMP would wait for ever for the parent's threads.
        parallel = _gomp_parallel() if os.getpid() == _LOADED_IN else None
        return OpenMP(parallel, torch.get_num_threads()) if parallel else None


@cache
def _gomp_parallel() -> int | None:
    with suppress(OSError, AttributeError):  # this is not Linux, or torch was built without OpenMP
        # The process may have been forked before this module was imported.
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if not flags & _FORKED_WITHOUT_EXEC:
            function = ctypes.CDLL(_internals.extension_path()).GOMP_parallel
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


def _ask_for_huge_pages(x: Tensor) -> None:
    """As NumPy does. Faulting in a new result 4 KB at a time takes longer than most kernels."""
    skipped = -x.data_ptr() % mmap.PAGESIZE
    start, size = ctypes.c_void_p(x.data_ptr() + skipped), ctypes.c_size_t(x.nbytes - skipped)
    _libc().madvise(start, size, mmap.MADV_HUGEPAGE)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
