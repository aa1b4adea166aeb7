"""Bins errors by input value for plotting. The bins cover every float, finest from 0.1 to 10."""

import math
from typing import NamedTuple

import numpy as np

from arrayops.conformance._cases.case import Case
from arrayops.conformance._reference.arithmetic import floats
from arrayops.conformance._reference.formats import Array

LAST_BIN = 120
_MOST_LUCK = 25


def bin_of(x: Array) -> Array:
    """The bin of each x, from -`LAST_BIN` for -inf to `LAST_BIN` for inf."""
    decades = np.log10(np.clip(np.abs(x), 5e-324, 1e308))
    return np.asarray(np.sign(x) * np.rint(LAST_BIN / 2 + 8.25 * np.arcsinh(2 * decades)))


def matching_inputs(case: Case, shape: tuple[int, ...]) -> Array | None:
    """For each entry of a result, the matching input, or the largest one in a reduced row."""
    if case.sweep:
        return np.broadcast_to(case.sweep.values.reshape(-1, *[1] * (len(shape) - 1)), shape)
    names = [name for name in case.wrt if name != "grad"]
    if not names or case.arguments[names[0]].shape[: len(shape)] != shape:
        return None
    rows = floats(case.laid_out(case.arguments[names[0]])).reshape(*shape, -1)
    if not rows.size:
        return None
    return np.take_along_axis(rows, np.abs(rows).argmax(-1, keepdims=True), -1)[..., 0]


def worst_by_bin(inputs: Array, errors: Array) -> dict[int, float]:
    worst, is_number = np.full(2 * LAST_BIN + 1, -1.0), ~np.isnan(inputs)
    bins = bin_of(inputs[is_number]).astype(int)
    np.maximum.at(worst, bins + LAST_BIN, np.asarray(errors)[is_number])
    return {index: error for index, error in enumerate(worst.tolist(), -LAST_BIN) if error >= 0}


class Range(NamedTuple):
    least: float
    most: float
    worst: float
    """The largest error within it."""
    passed: tuple[float, ...]
    """The samples beside it that passed, if they are so far off that its true ends are unclear."""


def failing_ranges(inputs: Array, errors: Array, bound: float) -> tuple[Range, ...]:
    """Each range of the inputs where the errors pass the bound. An unknown error is NaN."""
    order = np.argsort(inputs)
    inputs, errors = inputs[order], errors[order]
    wrong = np.flatnonzero((errors > bound) & ~np.isnan(inputs))
    if not wrong.size:
        return ()
    # Rounding errors are sometimes small by luck, so a few right results do not end a range.
    steps, crosses_zero = np.diff(wrong), np.diff(np.sign(inputs[wrong])) != 0
    luck = max(_MOST_LUCK, inputs.size // 50)
    runs = np.split(wrong, np.flatnonzero(steps > np.where(crosses_zero, 2, luck)) + 1)
    ranges = []
    for run in runs:
        beside = [(run[0], max(run[0] - 1, 0)), (run[-1], min(run[-1] + 1, inputs.size - 1))]
        passed = [(inputs[i], float(inputs[j])) for i, j in beside if errors[j] <= bound]
        far = [x for end, x in passed if _are_far_apart(end, x)]
        least, most = float(inputs[run[0]]), float(inputs[run[-1]])
        ranges.append(Range(least, most, float(errors[run].max()), tuple(far)))
    return tuple(ranges)


def _are_far_apart(x: float, y: float) -> bool:
    return math.isfinite(y) and not math.isclose(x, y, rel_tol=0.1)
