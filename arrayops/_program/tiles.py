"""Chooses the tiles into which work is cut, for every library."""

import math
from collections.abc import Callable, Iterable

from arrayops._base.typing import Shape


def tile_shape(
    shape: Shape,
    axes: Iterable[int],
    limit: int,
    priority: Callable[[int, int], float] = lambda axis, size: size,
) -> Shape:
    """Halve some of `axes` until the shape has at most `limit` elements, or none can be halved.

    `priority` takes an axis and its size so far. The highest is halved next, and one of 0 never is.
    The default makes tiles as square as it can, so that they reuse the most of each operand.
    """
    tile, axes = list(shape), list(axes)
    while math.prod(tile) > limit:
        priorities = {axis: priority(axis, tile[axis]) for axis in axes if tile[axis] > 1}
        if not any(priorities.values()):
            break
        axis = max(priorities, key=priorities.__getitem__)
        tile[axis] = (tile[axis] + 1) // 2
    return tuple(tile)
