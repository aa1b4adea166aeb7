"""The few array functions that arrayops uses outside jobs. A `device` is an example block."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np

from arrayops.plugin import Array, Shape, adapter_for


def asarray(values: Any, *, dtype: Any, device: Array) -> Array:
    adapter = adapter_for(device)
    with adapter.isolated(device):
        block = adapter.namespace.asarray(values, dtype=dtype, device=adapter.placement(device))
    return da.from_array(block, chunks=-1)


def full(shape: Shape, value: float, *, dtype: Any, device: Array) -> Array:
    return da.broadcast_to(asarray(value, dtype=dtype, device=device), shape)


def reshape(x: Array, shape: Shape) -> Array:
    """If only axes of size 1 come or go, this keeps the blocks. Dask's own may merge them."""
    if [n for n in x.shape if n != 1] != [n for n in shape if n != 1]:
        return da.reshape(x, shape)
    squeezed = x[tuple(0 if n == 1 else slice(None) for n in x.shape)]
    return squeezed[tuple(None if n == 1 else slice(None) for n in shape)]


def astype(x: Array, dtype: Any) -> Array:
    return x.map_blocks(partial(_quiet_astype, dtype), meta=x._meta.astype(dtype))


def _quiet_astype(dtype: Any, block: Array) -> Array:
    """The caller's `errstate` does not reach a worker, so overflow is silenced here."""
    adapter = adapter_for(block)
    with adapter.isolated(block):
        return adapter.namespace.astype(adapter.accept(block), dtype)


NAMESPACE = SimpleNamespace(
    **{each.__name__: each for each in (asarray, full, reshape, astype)},
    broadcast_to=da.broadcast_to,
    full_like=da.full_like,
    iinfo=np.iinfo,
    where=da.where,
)
