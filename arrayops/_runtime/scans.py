"""Scans built from Array API functions. They are trees, so error and graph size grow as log n."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from arrayops._base.shapes import along
from arrayops._base.typing import Array

Step = Sequence[Array]
"""The arrays that define how each entry updates the running state."""


class Scan(NamedTuple):
    start: float
    advance: Callable[[Any, Array, Step], Array]
    """Returns the state after applying a step."""
    merge: Callable[[Any, Step, Step], Step]
    """Composes two consecutive steps into one."""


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
    """The exclusive scan: the state before each entry along `axis`, which must be negative.

    The result has the shape of `steps[-1]`. The other arrays in `steps` must broadcast to it.
    """
    if not reverse:
        return _forward(xp, scan, steps, axis)
    return xp.flip(_forward(xp, scan, [xp.flip(x, axis=axis) for x in steps], axis), axis=axis)


def _forward(xp: Any, scan: Scan, steps: Step, axis: int) -> Array:
    size = steps[0].shape[axis]
    if size <= 1:
        return xp.full_like(steps[-1], scan.start)
    if size % 2:  # An exclusive scan ignores its last step, so any padding will do.
        padded = [xp.concat([x, x[along(axis, 0, 1)]], axis=axis) for x in steps]
        return _forward(xp, scan, padded, axis)[along(axis, 0, size)]
    evens, odds = ([x[along(axis, start, size, 2)] for x in steps] for start in (0, 1))
    at_evens = _forward(xp, scan, scan.merge(xp, evens, odds), axis)
    at_odds = scan.advance(xp, at_evens, evens)
    return xp.reshape(xp.stack([at_evens, at_odds], axis=axis), tuple(steps[-1].shape))
