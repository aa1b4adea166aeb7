"""Computes only half of the matrix of x with itself, where that saves more than mirroring costs."""

import math
from collections.abc import Callable
from functools import partial

from arrayops._base.typing import Arguments, Array
from arrayops._definition import Op, Specs
from arrayops._runtime.portable import Tile
from arrayops._runtime.tiles import Call

_LEAST_POINTS, _SIDE, _MOST_PAIRS = 1024, 256, 2**22
_MANY_FEATURES = 192  # with fewer, a kernel computes a pair as fast as NumPy can mirror it


def symmetric(op: Op, specs: Specs, options: Arguments, tile: Tile) -> Callable[..., Array] | None:
    """An op's `shortcut`. Each pair has the same bits either way round, so no result changes."""
    is_by_pair = "amplitude" in specs and specs["amplitude"].shape[-2:] != (1, 1)
    if options["paired"] or is_by_pair or "y" in specs or "x_rest" in specs:
        return None
    shape = specs["x"].shape
    axis = len(shape) - options["feature_ndims"] - 1
    is_costly = "nu" in specs or options.get("metric") == "cosine" or tile.backend == "portable"
    if shape[axis] < _LEAST_POINTS or not (
        is_costly or math.prod(shape[axis + 1 :]) >= _MANY_FEATURES
    ):
        return None
    return partial(_by_strips, tile, op, {name: x for name, x in options.items() if name != "y"})


def _by_strips(tile: Tile, op: Op, options: Arguments, x: Array, **others: Array) -> Array:
    adapter, features = tile.adapter, (slice(None),) * options["feature_ndims"]

    def pairs(rows: slice, columns: slice) -> Call:
        points = {"x": x[(..., rows, *features)], "y": x[(..., columns, *features)]}
        return Call(tile, op, points | others, options)

    shape, dtype = (
        pairs(slice(None), slice(None)).shape,
        options.get("dtype", adapter.dtype_name(x)),
    )
    result = adapter.core_xp.empty(shape, dtype=adapter.dtype(dtype), device=adapter.placement(x))
    width = _SIDE * max(_MOST_PAIRS // (_SIDE * _SIDE * max(math.prod(shape[:-2]), 1)), 1)
    for start in range(0, shape[-1], _SIDE):
        rows = slice(start, start + _SIDE)
        for first in range(start, shape[-1], width):
            strip = pairs(rows, slice(first, first + width)).value()
            result[..., rows, first : first + width] = strip
            for at in range(
                0, strip.shape[-1], _SIDE
            ):  # a square stays in the cache as it is turned
                result[..., first + at : first + at + _SIDE, rows] = strip[..., at : at + _SIDE].mT
    return result
