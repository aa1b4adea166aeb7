"""Scans built from Array API functions. They are trees, so error and graph size grow as log n."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from arrayops._backends.adapter import Adapter
from arrayops._base.shapes import along, resized
from arrayops._base.sizes import is_unknown
from arrayops._base.typing import Array

Step = Sequence[Array]
"""The arrays that define how each entry updates the running state."""

_LEVELS = 32  # of a tree over a row whose length is not known; it serves 2^32 entries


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


def states_before(adapter: Adapter, scan: Scan, steps: Step, axis: int, reverse: bool) -> Array:
    """The exclusive scan: the state before each entry along `axis`, which must be negative.

    The result has the shape of `steps[-1]`. The other arrays in `steps` must broadcast to it.
    """
    xp = adapter.core_xp
    is_fixed = adapter.compiler_part.can_branch_on(steps[0].shape[axis])
    forward = partial(_forward, xp) if is_fixed else partial(_forward_at_any_length, adapter)
    if not reverse:
        return forward(scan, steps, axis)
    return xp.flip(forward(scan, [xp.flip(x, axis=axis) for x in steps], axis), axis=axis)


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
    if any(map(is_unknown, at_odds.shape)):  # a reshape would need the other sizes
        order = [place // 2 + place % 2 * (size // 2) for place in range(size)]
        return xp.take(xp.concat([at_evens, at_odds], axis=axis), xp.asarray(order), axis=axis)
    return xp.reshape(xp.stack([at_evens, at_odds], axis=axis), tuple(steps[-1].shape))


def _forward_at_any_length(adapter: Adapter, scan: Scan, steps: Step, axis: int) -> Array:
    """The same tree at a fixed depth, for a graph that must serve every length.

    Each level ends in steps of zeros, which no earlier entry sees. It has two entries or more,
    since a tracer would ask whether a size is 1.
    """
    xp, size, device = adapter.core_xp, steps[0].shape[axis], adapter.placement(steps[0])
    take = partial(xp.take, axis=axis)
    zero = xp.full((), 0.0, dtype=steps[0].dtype, device=device)
    steps = [
        xp.concat([x, xp.broadcast_to(zero, resized(x.shape, axis, 2))], axis=axis) for x in steps
    ]
    places, levels = xp.arange(size, device=device), []
    for level in range(1, _LEVELS + 1):
        # Halving the last level's size would nest the divisions, which JAX cannot simplify.
        count = size // 2 ** min(level, 30) + 2  # the divisor must fit in int32
        halves, last = xp.arange(count, device=device), steps[0].shape[axis] - 1
        pairs = [xp.where(each < last, each, last) for each in (2 * halves, 2 * halves + 1)]
        evens, odds = ([take(x, each) for x in steps] for each in pairs)
        levels.append((places, evens))
        places, steps = halves, scan.merge(xp, evens, odds)
    states = xp.full_like(steps[-1], scan.start)
    for places, evens in reversed(levels):
        evens_then_odds = xp.concat([states, scan.advance(xp, states, evens)], axis=axis)
        states = take(evens_then_odds, places // 2 + places % 2 * states.shape[axis])
    return states
