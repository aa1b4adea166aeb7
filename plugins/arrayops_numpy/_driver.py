"""Runs the conformance kit on NumPy."""

import numpy as np

from arrayops.plugin import Array, Driver


class NumPyDriver(Driver):
    dtypes = ("float64", "float32", "float16", "bfloat16")
    layouts = (*Driver.layouts, "big-endian")

    def read(self, x: Array) -> Array:
        return np.asarray(x)

    def result_type(self, ndim: int) -> type:
        return np.ndarray if ndim else np.generic

    def memory_of(self, x: Array) -> object:
        while isinstance(x.base, np.ndarray):
            x = x.base
        return x
