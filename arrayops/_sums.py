"""Accurate sums from standard functions. The standard's own `sum` promises no accuracy."""

from typing import Any

from arrayops._types import Array


def tree_sum(xp: Any, x: Array, axis: int) -> Array:
    """Sum by halving, so that error and graph grow as log n. `axis` is negative, and is kept."""
    size = x.shape[axis]
    if not isinstance(size, int) or size == 0:
        # A tree would tie a compiled graph to one value of a symbolic size.
        return xp.sum(x, axis=axis, keepdims=True)

    def part(start: int, stop: int) -> Array:
        return x[(..., slice(start, stop), *[slice(None)] * (-1 - axis))]

    leftover = None
    while size > 1:
        half = size // 2
        if size % 2:
            last = part(size - 1, size)
            leftover = last if leftover is None else leftover + last
        x, size = part(0, half) + part(half, 2 * half), half
    return x if leftover is None else x + leftover
