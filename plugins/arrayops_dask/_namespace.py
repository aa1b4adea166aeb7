"""The few functions that are used outside jobs. A `device` is a block to be like."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np

from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import Array, Shape
from arrayops._runtime.arguments import new_array


def asarray(values: Any, *, dtype: Any, device: Array) -> Array:
    return da.from_array(new_array(adapter_for(device), values, dtype.name, device), chunks=-1)


def full(shape: Shape, value: float, *, dtype: Any, device: Array) -> Array:
    return da.broadcast_to(asarray(value, dtype=dtype, device=device), shape)


def reshape(x: Array, shape: Shape) -> Array:
    """It keeps the blocks where only axes of size 1 come or go. Dask's own may merge them."""
    if [n for n in x.shape if n != 1] != [n for n in shape if n != 1]:
        return da.reshape(x, shape)
    squeezed = x[tuple(0 if n == 1 else slice(None) for n in x.shape)]
    return squeezed[tuple(None if n == 1 else slice(None) for n in shape)]


def astype(x: Array, dtype: Any) -> Array:
    return x.map_blocks(partial(_quietly, "astype", dtype=dtype), meta=x._meta.astype(dtype))


def add(x: Array, y: Array) -> Array:
    axes = tuple(range(x.ndim))
    return da.blockwise(partial(_quietly, "add"), axes, x, axes, y, axes, meta=x._meta)


def _quietly(name: str, *blocks: Array, **rest: Any) -> Array:
    """The caller's `errstate` does not reach a worker."""
    adapter = adapter_for(blocks[0])
    with adapter.isolated(blocks[0]):
        return getattr(adapter.namespace, name)(*map(adapter.accept, blocks), *rest.values())


NAMESPACE = SimpleNamespace(
    **{each.__name__: each for each in (asarray, full, reshape, astype, add)},
    broadcast_to=da.broadcast_to,
    full_like=da.full_like,
    iinfo=np.iinfo,
    where=da.where,
)
