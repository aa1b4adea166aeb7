"""The adapter for NumPy arrays, with bfloat16 from ml_dtypes."""

import ctypes
import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from arrayops import Decline, hookimpl
from arrayops._base.shapes import overlaps_itself
from arrayops._formula.primitives import Engine, Job
from arrayops._runtime import portable as _portable
from arrayops.plugin import Adapter, Buffer, Capabilities
from arrayops_numpy import _blocks

capabilities = Capabilities(describe=lambda: f"NumPy {np.__version__} on cpu")


_word_at, _HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__


def address(x: Any) -> int:
    """The first field of NumPy's C struct. `x.ctypes.data` would take as long as a small kernel."""
    return _word_at(id(x) + _HEADER_BYTES).value


assert address(_probe := np.empty(1)) == _probe.ctypes.data, "NumPy's struct has changed"


class NumPyDtypes(Adapter):
    """For any library whose arrays have NumPy's dtypes."""

    def dtype(self, name: str) -> Any:
        # Whoever has a bfloat16 array has imported ml_dtypes, which taught NumPy the name.
        return np.dtype(name)

    def dtype_name(self, x: Any) -> str:
        return _dtype_name(x.dtype)

    def default_float(self) -> str:
        return "float64"

    def is_writable(self, x: Any) -> bool:
        return not overlaps_itself(x.shape, x.strides) and super().is_writable(x)


class NumPyAdapter(NumPyDtypes):
    _address = staticmethod(address)

    def accept(self, x: Any) -> Any:
        if type(x) is not np.ndarray:
            if isinstance(x, np.ma.MaskedArray):
                raise TypeError("a masked array; pass its .data, and ~mask as where= if need be")
            if isinstance(x, np.matrix):
                raise TypeError("an np.matrix; convert it with np.asarray")
            x = np.asarray(x)
        return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))

    def deliver(self, result: Any) -> Any:
        return result if result.ndim else result[()]

    def device(self, x: Any) -> str:
        return "cpu"

    def placement(self, x: Any) -> None:
        return None

    def buffer(self, x: Any) -> Buffer:
        return Buffer(address(x), x.strides)

    def _sum(self, x: Any, axis: int, is_pairwise: bool) -> Any:
        if x.dtype == np.float32 and x.shape[axis] >= 8:  # faster than a tree, and rounded once
            return np.add.reduce(x, axis, np.float64, keepdims=True).astype(np.float32)
        return super()._sum(x, axis, is_pairwise)

    def _submit(self, engine: Engine, job: Job) -> Sequence[Any] | Decline:
        is_large = math.prod(job.shape) >= _blocks.BLOCK_SIZE // 2
        if engine is not _portable.engine or job.is_pairwise or not is_large:
            return engine(self, job)
        with self.isolated(job.first_array):  # which restores the buffer's size too
            np.setbufsize(1024)  # NumPy copies any row that is shorter than its buffer
            return _blocks.in_blocks(_IN_BLOCKS, job)

    def _layout(self, x: Any) -> Hashable | None:
        return (x.shape, x.dtype, x.strides) if type(x) is np.ndarray and x.dtype.isnative else None

    def _empty(self, layout: Any) -> Any:
        return np.ndarray(layout[0], layout[1], None, 0, layout[2])


@lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "integer" if dtype.kind in "iu" else dtype.name


_ADAPTER = NumPyAdapter("numpy", np)
_IN_BLOCKS = NumPyAdapter("numpy", _blocks.NAMESPACE)


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    return _ADAPTER if issubclass(array_type, np.ndarray | np.generic) else None
