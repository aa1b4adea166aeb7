"""Runs the checks on CuPy."""

import numpy as np

from arrayops.conformance._libraries.addresses import at_address, span_of
from arrayops.conformance._libraries.library import Library, Native
from arrayops.conformance._reference.formats import FLOAT32, FORMATS, Array


class CuPy(Library):
    formats = tuple(FORMATS.values())
    missing_layouts = ("big-endian", "read-only")
    flushed_formats = (FLOAT32,)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if not self.xp.is_available():
            raise ValueError("CuPy finds no GPU")

    def wrap(self, values: Array) -> Native:
        span, offset = span_of(values)
        memory = self.xp.asarray(span).data + offset
        return self.xp.ndarray(values.shape, values.dtype, memory, values.strides)

    def read(self, array: Native) -> Array:
        return np.asarray(array.get())

    def shares_memory(self, first: Native, second: Native) -> bool:
        def stand_in(x: Native) -> Array:
            return at_address(x.data.ptr, x.shape, x.strides, x.dtype.itemsize)

        return np.shares_memory(stand_in(first), stand_in(second))

    def memory_of(self, array: Native) -> object:
        # CuPy's memory objects do not support weak references, so the array that owns one is
        # watched.
        return array if array.base is None else array.base
