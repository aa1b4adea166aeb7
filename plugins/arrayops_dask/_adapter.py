"""What arrayops needs to know about Dask."""

import math
from typing import Any

from arrayops.plugin import Array, Execution, adapter_for, cached_property
from arrayops_dask._execution import DaskExecution
from arrayops_dask._namespace import NAMESPACE
from arrayops_numpy import NumPyDtypes


class DaskAdapter(NumPyDtypes):
    def accept(self, x: Array) -> Array:
        if any(map(math.isnan, x.shape)):
            raise TypeError("of unknown size; call its compute_chunk_sizes() first")
        try:
            adapter_for(x._meta).accept(x._meta)
        except TypeError as error:
            raise TypeError(f"made of blocks that cannot be used: {error}") from None
        return x

    def device(self, x: Array) -> str:
        return adapter_for(x._meta).device(x._meta)

    def placement(self, x: Array) -> Any:
        return x._meta

    def is_writable(self, x: Array) -> bool:
        return hasattr(x, "__setitem__")  # which gives it a new graph; query planning lacks it

    @cached_property
    def execution_part(self) -> Execution:
        return DaskExecution(self)


ADAPTER = DaskAdapter("dask", NAMESPACE)
