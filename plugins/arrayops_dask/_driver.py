"""Runs the conformance kit on Dask, with rows both within one block and across several."""

import zlib

import dask.array
import numpy as np

from arrayops.plugin import Array, Driver


class DaskDriver(Driver):
    dtypes = ("float64", "float32", "float16", "bfloat16")
    layouts = ("big-endian", "read-only")

    def __init__(self) -> None:
        super().__init__(dask.array)

    def wrap(self, values: Array) -> Array:
        """Keep each axis whole or split it in two, at random but seeded by the shape and dtype."""
        draw = np.random.RandomState(zlib.crc32(f"{values.shape} {values.dtype.name}".encode()))
        chunks = [
            (n,) if n < 2 or draw.rand() < 0.3 else (cut := draw.randint(1, n), n - cut)
            for n in values.shape
        ]
        return dask.array.from_array(values, tuple(chunks), name=False, asarray=True)

    def read(self, x: Array) -> Array:
        with np.errstate(all="raise"):
            return np.asarray(x.compute(scheduler="synchronous"))

    def shares_memory(self, first: Array, second: Array) -> bool:
        return first is second  # Distinct Dask arrays are separate graphs and own no memory.
