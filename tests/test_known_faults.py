"""Inputs on which other libraries have failed.

Each entry of cases.json was made after a public bug report, and has the exact answer from mpmath.
Its tolerance only tells right from wrong; the conformance kit holds the tight bounds.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import arrayops as ao

CASES = json.loads(Path(__file__).with_name("cases.json").read_text("utf-8"))


def decode(value):
    return np.full(*value["full"]) if isinstance(value, dict) else np.array(value, np.float64)


def cases(check):
    return pytest.mark.parametrize(
        "case", [pytest.param(case, id=case["id"]) for case in CASES if case["check"] == check]
    )


def arguments(case, library):
    first, *others = map(decode, case["args"])
    if case.get("layout") == "transposed":
        x = library.array(first.T.copy(), case["dtype"]).T
    else:
        x = library.array(first, case["dtype"])
    return [x, *(library.array(each, case["dtype"]) for each in others)]


def assert_expected(got, case, library):
    assert library.dtype(got) == case["dtype"]
    if "bounds" in case:
        np.testing.assert_array_equal(library.read(got), library.read(got).clip(*case["bounds"]))
    np.testing.assert_allclose(
        library.read(got), decode(case["expected"]), case["rtol"], case["atol"], strict=True
    )


@cases("value")
def test_value(case, library, implementation):
    op, args = getattr(ao, case["op"]), arguments(case, library)
    before = library.read(args[0]).copy()
    assert ao.explain(op, *args, **case["kwargs"]).backend == implementation
    assert_expected(op(*args, **case["kwargs"]), case, library)
    np.testing.assert_array_equal(library.read(args[0]), before)


@cases("grad")
def test_gradient(case, library, implementation):
    op, (x, *others) = getattr(ao, case["op"]), arguments(case, library)
    y, pullback = ao.vjp(op, x, *others, **case["kwargs"])
    cotangent = library.array(case.get("cotangent", np.ones(y.shape)), case["dtype"])
    assert_expected(*pullback(cotangent), case, library)
    if library.name == "torch":
        op(x.requires_grad_(), *others, **case["kwargs"]).backward(cotangent)
        assert_expected(x.grad, case, library)


@cases("grad2")
@pytest.mark.parametrize("library", ["torch"], indirect=True)
def test_second_derivative(case, library, implementation):
    x, *others = arguments(case, library)
    y = getattr(ao, case["op"])(x.requires_grad_(), *others, **case["kwargs"])
    (gradient,) = library.xp.autograd.grad(y.sum(), x, create_graph=True)
    assert_expected(*library.xp.autograd.grad(gradient.sum(), x), case, library)


def test_selu_gradient_is_rounded_once(library, implementation):
    x, grad = library.array([-0.00112915], "bfloat16"), library.array([-14.6875], "bfloat16")
    assert library.read(ao.selu_backward(grad, x)) == [-25.75]
    assert library.read(*ao.vjp(ao.selu, x)[1](grad)) == [-25.75]


def test_timestamps_a_second_apart_are_a_second_apart(library, implementation):
    seconds = np.arange(50.0)
    distances = ao.cdist(library.array(1_700_000_000 + seconds[:, None], "float64"))
    np.testing.assert_array_equal(library.read(distances), abs(seconds[:, None] - seconds))


def test_a_huge_amplitude_leaves_the_gradient_at_equal_points_zero(library, implementation):
    pullback = ao.vjp(ao.matern, library.array([[0], [1e4]]), amplitude=1.5e19)[1]
    assert not library.read(*pullback(1.0)).any()
