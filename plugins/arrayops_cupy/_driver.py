"""Runs the conformance kit on CuPy."""

from collections.abc import Collection
from importlib import import_module

import numpy as np

from arrayops.plugin import Array, Driver, require_version
from arrayops_numpy.addresses import at_address, span_of


def has_bfloat16() -> bool:
    return require_version("CuPy", import_module("cupy").__version__, "14") is None


class CuPyDriver(Driver):
    dtypes: Collection[str] = ("float64", "float32", "float16", "bfloat16")
    flushed_dtypes: Collection[str] = ("float32",)
    layouts = ("transposed", "sliced", "negative strides", "zero strides")

    def __init__(self) -> None:
        super().__init__(import_module("cupy"))
        if not self.namespace.is_available():
            raise ValueError("CuPy finds no GPU")
        if not has_bfloat16():
            self.dtypes = ("float64", "float32", "float16")

    def wrap(self, values: Array) -> Array:
        span, offset = span_of(values)
        memory = self.namespace.asarray(span).data + offset
        return self.namespace.ndarray(values.shape, values.dtype, memory, values.strides)

    def read(self, x: Array) -> Array:
        return np.asarray(x.get())

    def shares_memory(self, first: Array, second: Array) -> bool:
        def stand_in(x: Array) -> Array:
            return at_address(x.data.ptr, x.shape, x.strides, x.dtype.itemsize)

        return np.shares_memory(stand_in(first), stand_in(second))

    def memory_of(self, x: Array) -> object:
        # CuPy's memory objects do not support weak references, so the array that owns one is
        # watched.
        return x if x.base is None else x.base
