"""Scans from standard functions, as trees, so that error and graph grow as log n."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from arrayops._base.shapes import along
from arrayops._base.typing import Array

Step = Sequence[Array]
"""The arrays that say what each entry does to the running state."""


class Scan(NamedTuple):
    start: float
    advance: Callable[[Any, Array, Step], Array]
    """The state after a step."""
    merge: Callable[[Any, Step, Step], Step]
    """Two steps as one."""


def _larger(xp: Any, first: Array, second: Array) -> Array:
    return xp.where(second > first, second, first)  # at a tie, `maximum` would split the gradient


MAXIMUM = Scan(
    -math.inf,
    lambda xp, state, step: _larger(xp, state, *step),
    lambda xp, first, second: [_larger(xp, *first, *second)],
)
DECAYING_SUM = Scan(
    0.0,
    lambda xp, state, step: step[0] * state + step[1],
    lambda xp, first, second: [second[0] * first[0], second[0] * first[1] + second[1]],
)


def states_before(xp: Any, scan: Scan, steps: Step, axis: int, reverse: bool) -> Array:
    """The state that reaches each entry along `axis`, which is negative.

    It has the shape of the last of `steps`, to which any other broadcasts.
    """
    if not reverse:
        return _forward(xp, scan, steps, axis)
    return xp.flip(_forward(xp, scan, [xp.flip(x, axis=axis) for x in steps], axis), axis=axis)


def _forward(xp: Any, scan: Scan, steps: Step, axis: int) -> Array:
    size = steps[0].shape[axis]
    if size <= 1:
        return xp.full_like(steps[-1], scan.start)
    if size % 2:  # the last step reaches no entry, so any will do as padding
        padded = [xp.concat([x, x[along(axis, 0, 1)]], axis=axis) for x in steps]
        return _forward(xp, scan, padded, axis)[along(axis, 0, size)]
    evens, odds = ([x[along(axis, start, size, 2)] for x in steps] for start in (0, 1))
    at_evens = _forward(xp, scan, scan.merge(xp, evens, odds), axis)
    at_odds = scan.advance(xp, at_evens, evens)
    return xp.reshape(xp.stack([at_evens, at_odds], axis=axis), tuple(steps[-1].shape))
