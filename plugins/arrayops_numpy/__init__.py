"""The adapter for NumPy arrays, with bfloat16 from ml_dtypes."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.ma  # NumPy would import it during a call, where a fork could inherit its lock

from arrayops import hookimpl
from arrayops.plugin import Adapter, Buffer, Capabilities, Driver, Layout, Memory, cached_property
from arrayops_numpy._driver import NumPyDriver
from arrayops_numpy._execution import NumPyExecution

capabilities = Capabilities(describe=lambda: f"NumPy {np.__version__} on cpu")


_word_at, _HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__


def address(x: Any) -> int:
    """An array's address, read from NumPy's C struct. `x.ctypes.data` is as slow as a small op."""
    return _word_at(id(x) + _HEADER_BYTES).value


assert address(_probe := np.empty(1)) == _probe.ctypes.data, "NumPy's struct has changed"


class NumPyDtypes(Adapter):
    """A base for the adapter of any library whose arrays have NumPy's dtypes."""

    def dtype(self, name: str) -> Any:
        # Whoever has a bfloat16 array has imported ml_dtypes, which taught NumPy the name.
        return np.dtype(name)

    def dtype_name(self, x: Any) -> str:
        return _dtype_name(x.dtype)

    def default_float(self) -> str:
        return "float64"

    def is_writable(self, x: Any) -> bool:
        return not Layout(
            self.dtype_name(x), x.shape, x.strides
        ).overlaps_itself and super().is_writable(x)


class NumPyAdapter(NumPyDtypes):
    def accept(self, x: Any) -> Any:
        if type(x) is not np.ndarray:
            if isinstance(x, np.ma.MaskedArray):
                raise TypeError("a masked array; pass its .data, and ~mask as where= if need be")
            if isinstance(x, np.matrix):
                raise TypeError("an np.matrix; convert it with np.asarray")
            if isinstance(x, np.ndarray) and _has_own_arithmetic(type(x)):
                raise TypeError(
                    f"a {type(x).__name__}, whose units, mask or other meaning would be lost; "
                    "pass its plain numbers as an np.ndarray"
                )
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

    @cached_property
    def memory_part(self) -> Memory:
        return _NumPyMemory(self)

    @cached_property
    def execution_part(self) -> NumPyExecution:
        return NumPyExecution(self)


def _has_own_arithmetic(subclass: type) -> bool:
    operators = ("add", "sub", "mul", "truediv", "array_ufunc", "array_function")
    return any(
        getattr(subclass, f"__{name}__") is not getattr(np.ndarray, f"__{name}__")
        for name in operators
    )


class _NumPyMemory(Memory):
    address = staticmethod(address)

    def key(self, x: Any) -> tuple[Any, ...] | None:
        return (x.shape, x.strides, x.dtype) if type(x) is np.ndarray and x.dtype.isnative else None

    def layout(self, x: Any) -> Layout:
        return Layout(self.dtype_name(x), x.shape, x.strides)

    def allocator(self, layout: Layout) -> Callable[[Any], Any]:
        name, shape, strides = layout
        dtype: Any = np.dtype(name)
        return lambda like: np.ndarray(shape, dtype, None, 0, strides)


@lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "integer" if dtype.kind in "iu" else dtype.name


_ADAPTER = NumPyAdapter("numpy", np)


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    return _ADAPTER if issubclass(array_type, np.ndarray | np.generic) else None


@hookimpl
def arrayops_driver(name: str) -> Driver | None:
    return NumPyDriver(np) if name == "numpy" else None
