"""Lines up the blocks of several arrays, and maps a function over them."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from operator import getitem
from typing import Any

import dask
import dask.array as da
from dask.array.utils import meta_from_array
from dask.utils import parse_bytes

from arrayops.plugin import Array, ArraySpec, Shape, adapter_for, tile_shape

Chunks = list[tuple[int, ...]]


def block_bytes() -> int:
    return int(parse_bytes(dask.config.get("array.chunk-size")))


def block_size(x: Array) -> int:
    """The number of entries in the largest block."""
    return math.prod(map(max, x.chunks))


def common_chunks(arrays: Collection[Array], ndim: int | None = None) -> Chunks:
    """Chunks that are cut wherever any array is, with no empty block. A size of 1 broadcasts.

    With `ndim`, they are those of only so many leading axes.
    """

    def along(all_chunks: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        spanning = [each for each in all_chunks if sum(each) != 1] or [(1,)]
        cuts = sorted({0, *chain.from_iterable(map(accumulate, spanning))})
        return tuple(stop - start for start, stop in pairwise(cuts)) or (0,)

    return [along(each) for each in zip(*(x.chunks[:ndim] for x in arrays), strict=True)]


def limited(chunks: Chunks, shape: Shape, limit: int) -> Chunks:
    """Cut blocks further, until those of an array of this shape have at most `limit` entries."""
    largest = tuple(max(each) if size != 1 else 1 for each, size in zip(chunks, shape, strict=True))
    tile = tile_shape(largest, range(len(shape)), limit)

    def cut(size: int, most: int) -> tuple[int, ...]:
        return (size,) if size <= most else cut(size - size // 2, most) + cut(size // 2, most)

    return [
        each if size == 1 else tuple(chain.from_iterable(cut(n, most) for n in each))
        for each, size, most in zip(chunks, shape, tile, strict=True)
    ]


def rechunked(x: Array, chunks: Chunks) -> Array:
    own = tuple((1,) if size == 1 else each for size, each in zip(x.shape, chunks, strict=True))
    return x.rechunk(own, method="tasks") if x.size else da.empty_like(x, chunks=own)


def map_blocks(
    function: Callable[..., Any],
    arrays: Sequence[Array],
    results: Sequence[ArraySpec],
    whole_ndim: int = 0,
) -> list[Array]:
    """Apply a function that takes one block of each array, and returns one block of each result.

    Along an axis where a result's shape has a 1, each of its blocks has one entry. Along any other,
    it is cut as the arrays are. The last `whole_ndim` axes are not cut, and may differ in size.
    """
    axes = tuple(range(arrays[0].ndim))
    chunks = [
        next((c for c in each if c != (1,)), (1,))
        for each in zip(*(x.chunks for x in arrays), strict=True)
    ]

    def layer(function: Callable[..., Any], result: ArraySpec, *args: Any) -> Array:
        sizes = {
            axis: (1,) * len(chunks[axis]) if result.shape[axis] == 1 else chunks[axis]
            for axis in axes
        }
        sizes |= {axis: (result.shape[axis],) for axis in axes[len(axes) - whole_ndim :]}
        meta = meta_from_array(arrays[0]._meta, dtype=result.dtype)
        return da.blockwise(
            function,
            axes,
            *args,
            token="arrayops",
            meta=meta,
            adjust_chunks=sizes,
            align_arrays=False,
        )

    operands = chain.from_iterable((x, axes) for x in arrays)
    function = partial(_as_declared, function, [x.dtype.newbyteorder("=") for x in arrays])
    if len(results) == 1:
        return [layer(partial(_only_result, function), results[0], *operands)]
    whole = layer(function, results[0], *operands)
    return [layer(getitem, result, whole, axes, i, None) for i, result in enumerate(results)]


def cast_block(dtype: Any, block: Array) -> Array:
    adapter = adapter_for(block)
    block = adapter.accept(block)
    if block.dtype == dtype:
        return block
    with adapter.isolated(block):  # the caller's `errstate` does not reach a worker
        return adapter.namespace.astype(block, dtype)


def _as_declared(function: Callable[..., Any], dtypes: Sequence[Any], *blocks: Array) -> Any:
    """Dask never checks that a block has its array's dtype, and a job is made for that dtype."""
    return function(*map(cast_block, dtypes, blocks))


def _only_result(function: Callable[..., Any], *blocks: Array) -> Array:
    return function(*blocks)[0]
