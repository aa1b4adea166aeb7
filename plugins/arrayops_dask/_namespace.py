"""The few array functions that arrayops uses outside jobs. A `device` is an example block.

With `array.query-planning` on, Dask has no `broadcast_to`, `reshape` or `where` of its own.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from arrayops.plugin import Array, Shape, adapter_for
from arrayops_dask._chunks import cast_block


def asarray(values: Any, *, dtype: Any, device: Array) -> Array:
    adapter = adapter_for(device)
    with adapter.isolated(device):
        block = adapter.namespace.asarray(values, dtype=dtype, device=adapter.placement(device))
    return da.from_array(block, chunks=-1)


def full(shape: Shape, value: float, *, dtype: Any, device: Array) -> Array:
    return broadcast_to(asarray(value, dtype=dtype, device=device), shape)


def broadcast_to(x: Array, shape: Shape) -> Array:
    """`x` must have no axes."""
    axes, sizes = tuple(range(len(shape))), dict(enumerate(shape))
    meta = meta_from_array(x._meta, ndim=len(shape))
    return da.blockwise(np.broadcast_to, axes, x, (), shape, None, new_axes=sizes, meta=meta)


def reshape(x: Array, shape: Shape) -> Array:
    """Only axes of size 1 may come or go. This keeps the blocks, which Dask's own may merge."""
    squeezed = x[tuple(0 if n == 1 else slice(None) for n in x.shape)]
    return squeezed[tuple(None if n == 1 else slice(None) for n in shape)]


def astype(x: Array, dtype: Any) -> Array:
    return x.map_blocks(partial(cast_block, dtype), meta=x._meta.astype(dtype))


def where(condition: Array, x: Array, y: Array) -> Array:
    return da.map_blocks(np.where, condition, x, y, meta=x._meta)


NAMESPACE = SimpleNamespace(
    **{each.__name__: each for each in (asarray, full, broadcast_to, reshape, astype, where)},
    full_like=da.full_like,
    iinfo=np.iinfo,
)
