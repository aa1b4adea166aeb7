"""Accurate sums from standard functions. The standard's own `sum` promises no accuracy."""

from typing import Any

from arrayops._base.dtypes import Array
from arrayops._base.shapes import along


def tree_sum(xp: Any, x: Array, axis: int) -> Array:
    """Sum by halving, so that error and graph grow as log n. `axis` is negative, and is kept."""
    size = x.shape[axis]
    if not isinstance(size, int) or size == 0:
        # A tree would tie a compiled graph to one value of a symbolic size.
        return xp.sum(x, axis=axis, keepdims=True)

    leftover = None
    while size > 1:
        half = size // 2
        if size % 2:
            last = x[along(axis, size - 1, size)]
            leftover = last if leftover is None else leftover + last
        x, size = x[along(axis, 0, half)] + x[along(axis, half, 2 * half)], half
    return x if leftover is None else x + leftover
