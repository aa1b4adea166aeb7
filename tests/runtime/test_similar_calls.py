"""A seeded property: a call after similar calls equals the same call made first."""

import inspect
import random

import numpy as np
import pytest

import arrayops as ao
from arrayops._definition import OPS

# For each option, values that a cache might confuse. An int also comes as a 0-d array.
OPTIONS = {
    "axis": [0, 1, -1, (0,), (0, 1), None, True],
    "dtype": [None, "float16", "float32", "float64"],
    "ignore_index": [None, 0, 1],
    "feature_ndims": [0, 1],
    "keepdims": [False, True],
    "return_sign": [False, True],
    "reverse": [False, True],
    "kernel": [ao.matern, ao.rbf],
    "paired": [False, True],
    "approximate": ["none", "tanh"],
    "metric": ["euclidean", "sqeuclidean", "cosine"],
    "reduction": ["mean", "sum", "none"],
    "nu": [0.5, 0.7, 2.5],
    "label_smoothing": [0, 0.0, 0.1],
    **dict.fromkeys(["alpha", "beta", "eps", "negative_slope"], (1, 2, 2.0, 0.0, -0.0)),
}


def draw(op, name, xp, choose, rng):
    """A random value of one argument."""
    if name in OPTIONS:
        value = choose(OPTIONS[name])
        return xp.asarray(value) if type(value) is int and choose([0, 1]) else value
    if name in op.masks:
        return choose([None, xp.asarray(rng.random((3, 3)) < 0.7), xp.asarray(rng.random(3) < 0.7)])
    if name in op.labels:
        return xp.asarray(rng.integers(3, size=3))
    values = rng.uniform(0.1, 0.9, (3, 3) if name in op.data else 3)
    if name in op.data:
        whole = 2**30 * choose([0, 1]) + (9 * values).astype(int)
        return xp.asarray(choose([values, values.T, *[values.astype("float32")] * 3, whole]))
    return choose([2.0, values.tolist(), xp.asarray(values), xp.asarray(1e-50 * values)])


def outcome(function, arguments):
    parameters = inspect.signature(function).parameters
    by_position = [arguments[n] for n, p in parameters.items() if p.kind is p.POSITIONAL_ONLY]
    try:
        result = function(*by_position, **dict([*arguments.items()][len(by_position) :]))
    except (TypeError, ValueError) as error:
        return str(error)
    results = map(np.asarray, result if isinstance(result, tuple) else [result])
    return [(x.dtype, x.shape, x.tobytes()) for x in results]


@pytest.mark.parametrize("name", OPS)
def test_a_call_after_similar_ones_equals_a_first_call(name, library, rng, forget_calls):
    function, choose = getattr(ao, name), random.Random(name).choice
    names = [
        each for each in inspect.signature(function).parameters if each not in ("out", "options")
    ]
    defaults = {n: inspect.signature(function).parameters[n].default for n in names}
    calls = [
        {
            n: draw(OPS[name], n, library.xp, choose, rng) if x is inspect.Parameter.empty else x
            for n, x in defaults.items()
        }
    ]
    with ao.use("portable"):
        outcomes = [outcome(function, calls[0])]
        for _ in range(30):  # each call differs in one argument from the last that worked
            last = [c for c, got in zip(calls, outcomes, strict=True) if type(got) is list][-1]
            changed = choose(names)
            calls.append(last | {changed: draw(OPS[name], changed, library.xp, choose, rng)})
            outcomes.append(outcome(function, calls[-1]))
        for call, got in zip(calls, outcomes, strict=True):
            forget_calls()
            assert got == outcome(function, call), call
