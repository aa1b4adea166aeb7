"""Lining arrays' blocks up, and mapping a function over them."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate, chain, pairwise
from operator import getitem
from typing import Any

import dask
import dask.array as da
from dask.array.utils import meta_from_array
from dask.utils import parse_bytes

from arrayops._base.dtypes import Array, Shape
from arrayops._formula.primitives import Result

Chunks = list[tuple[int, ...]]


def block_bytes() -> int:
    return int(parse_bytes(dask.config.get("array.chunk-size")))


def common_chunks(arrays: Collection[Array]) -> Chunks:
    """Cut wherever any array is, with no empty block. An axis of size 1 broadcasts."""

    def along(all_chunks: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        spanning = [each for each in all_chunks if sum(each) != 1] or [(1,)]
        cuts = sorted({0, *chain.from_iterable(map(accumulate, spanning))})
        return tuple(stop - start for start, stop in pairwise(cuts)) or (0,)

    return [along(each) for each in zip(*(x.chunks for x in arrays), strict=True)]


def limited(chunks: Chunks, shape: Shape, most: int) -> Chunks:
    """Halve blocks until those of an array of this shape have `most` entries at most."""
    chunks, axes = list(chunks), [axis for axis, size in enumerate(shape) if size != 1]
    while math.prod(max(chunks[axis]) for axis in axes) > max(most, 1):
        axis = max(axes, key=lambda axis: max(chunks[axis]))
        half = (max(chunks[axis]) + 1) // 2
        parts = [(n,) if n <= half else (n - n // 2, n // 2) for n in chunks[axis]]
        chunks[axis] = tuple(chain.from_iterable(parts))
    return chunks


def rechunked(x: Array, chunks: Chunks) -> Array:
    own = tuple((1,) if size == 1 else each for size, each in zip(x.shape, chunks, strict=True))
    return x.rechunk(own, method="tasks") if x.size else da.empty_like(x, chunks=own)


def map_blocks(
    function: Callable[..., Any], name: str, arrays: Sequence[Array], results: Sequence[Result]
) -> list[Array]:
    """`function` gives one array, or a tuple of them. Where a result's shape has a 1, each block's
    has; elsewhere it is as the first of the arrays' that spans that axis.
    """
    axes = tuple(range(arrays[0].ndim))
    chunks = [
        next((c for c in each if c != (1,)), (1,))
        for each in zip(*(x.chunks for x in arrays), strict=True)
    ]

    def layer(function: Callable[..., Any], result: Result, *args: Any) -> Array:
        sizes = {
            axis: (1,) * len(chunks[axis]) if result.shape[axis] == 1 else chunks[axis]
            for axis in axes
        }
        meta = meta_from_array(arrays[0]._meta, dtype=result.dtype)
        return da.blockwise(
            function, axes, *args, token=name, meta=meta, adjust_chunks=sizes, align_arrays=False
        )

    whole = layer(function, results[0], *chain.from_iterable((x, axes) for x in arrays))
    if len(results) == 1:
        return [whole]
    return [layer(getitem, result, whole, axes, i, None) for i, result in enumerate(results)]
