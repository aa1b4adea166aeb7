"""The adapter for NumPy arrays, with bfloat16 from ml_dtypes."""

import ctypes
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from arrayops import hookimpl
from arrayops._shapes import overlaps_itself
from arrayops.plugin import Adapter, Buffer, Capabilities

capabilities = Capabilities(describe=lambda: f"NumPy {np.__version__} on cpu")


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

    def _layout(self, x: Any) -> Hashable | None:
        return (x.shape, x.dtype, x.strides) if type(x) is np.ndarray else None

    def _empty(self, layout: Any) -> Any:
        return np.ndarray(layout[0], layout[1], None, 0, layout[2])

    def _address(self, x: Any) -> int:
        return address(x)


def address(x: "np.ndarray[Any, Any]") -> int:
    """The first field of NumPy's C struct. `x.ctypes.data` would take as long as a small kernel."""
    return ctypes.c_size_t.from_address(id(x) + object.__basicsize__).value


@lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "integer" if dtype.kind in "iu" else dtype.name


_ADAPTER = NumPyAdapter("numpy", np)


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    return _ADAPTER if issubclass(array_type, np.ndarray | np.generic) else None
