"""Runs the checks on Dask, with rows both within one block and across several."""

import numpy as np

from arrayops.conformance._cases.case import seeded
from arrayops.conformance._libraries.library import Library, Native
from arrayops.conformance._reference.formats import FORMATS, Array


class Dask(Library):
    formats = tuple(FORMATS.values())
    missing_layouts = ("transposed", "sliced", "negative strides", "zero strides")

    def __init__(self, name: str) -> None:
        super().__init__("dask.array")

    def wrap(self, values: Array) -> Native:
        """Keep each axis whole or split it in two, at random but seeded by the shape and dtype."""
        draw = seeded(f"{values.shape} {values.dtype.name}")
        chunks = [
            (n,) if n < 2 or draw.rand() < 0.3 else (cut := draw.randint(1, n), n - cut)
            for n in values.shape
        ]
        return self.xp.from_array(values, tuple(chunks), name=False, asarray=True)

    def read(self, array: Native) -> Array:
        with np.errstate(all="raise"):
            return np.asarray(array.compute(scheduler="synchronous"))

    def shares_memory(self, first: Native, second: Native) -> bool:
        return first is second  # Distinct Dask arrays are separate graphs and own no memory.
