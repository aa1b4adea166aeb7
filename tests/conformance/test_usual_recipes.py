"""The recipes that people write by hand are caught by the kit, each on the input made for it."""

import numpy as np
import pytest

import arrayops as ao
from arrayops.conformance._run.runner import run
from arrayops.conformance._run.tasks import Target, Task


def total(x, axis):
    """A sum that is no source of error itself."""
    return np.sum(x, axis, np.float64, keepdims=True).astype(x.dtype)


def norm(x, axis):
    return np.sqrt(total(x * x, axis))


def variance_from_moments(x, axis, eps, **rest):
    count = total(np.ones_like(x), axis)
    mean = total(x, axis) / count
    return (x - mean) / np.sqrt(total(x * x, axis) / count - mean * mean + eps)


def centred_twice(x, axis, eps, **rest):
    count = total(np.ones_like(x), axis)
    for _ in range(2):
        x = x - (total(x, axis) / count) * (1 + np.finfo(x.dtype).eps)  # as a float32 sum is off
    return x / np.sqrt(total(x * x, axis) / count + eps)


def shifted_matmul(a, b):
    if b.ndim > 2:
        return ao.Decline("only matrices")
    rows, columns = a.max(-1, keepdims=True), b.max(-2, keepdims=True)
    return np.log(np.exp(a - rows) @ np.exp(b - columns)) + rows + columns


def logsumexp_less_the_label(logits, target, axis, reduction, **rest):
    if target.dtype.kind != "i" or reduction != "none":
        return ao.Decline("only labels, row by row")
    picked = np.take_along_axis(logits, target.clip(0), *axis).squeeze(axis)
    return np.logaddexp.reduce(logits, *axis) - picked


def entropy_of_probabilities(logits, axis, **rest):
    p = np.exp(logits - np.logaddexp.reduce(logits, axis, keepdims=True))
    return -total(p * np.log(p), axis).squeeze(axis)


def logsumexp_less_log_n(x, axis, keepdims, **rest):
    count = total(np.ones_like(x), axis)
    value = np.logaddexp.reduce(x, axis, keepdims=True) - np.log(count)
    return value if keepdims else value.squeeze(axis)


# An op, a recipe for it, and the name of a case that must fail.
RECIPES = [
    ("vector_norm", lambda x, axis, **rest: norm(x, axis).squeeze(axis), "sizes, all"),
    ("normalize", lambda x, axis: x / np.maximum(norm(x, axis), 1e-12), "sizes"),
    ("layer_norm", variance_from_moments, "offset"),
    ("layer_norm", centred_twice, "offset, one entry apart, with eps=0"),
    ("logcumsumexp", lambda x, axis, **rest: np.logaddexp.accumulate(x, *axis), "10007 long"),
    ("logmatmulexp", shifted_matmul, "peaks that do not meet"),
    ("logmeanexp", logsumexp_less_log_n, "small, so that log n would cancel"),
    ("cross_entropy", logsumexp_less_the_label, "large offsets, labels"),
    ("entropy_with_logits", entropy_of_probabilities, "-inf logits"),
    (
        "binary_cross_entropy_with_logits",
        lambda logits, target, **rest: np.logaddexp(0, logits) - logits * target,
        "hard targets",
    ),
]


@pytest.mark.parametrize(("op", "recipe", "case"), RECIPES, ids=[each[2] for each in RECIPES])
def test_it_fails_where_it_should(op, recipe, case):
    class Plugin:
        @ao.hookimpl
        def arrayops_implementation(self, request):
            return np.errstate(all="ignore")(recipe) if request.op == op else None

    ao.register_backend(Plugin(), name="recipe")
    try:
        result = run(Task(Target("numpy", "recipe"), "values", op, "float32"))
    finally:
        ao.unregister_backend("recipe")
    assert any(failure.startswith(f"{case}: value at") for failure in result.failures)
