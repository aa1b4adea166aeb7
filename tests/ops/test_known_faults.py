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


def test_a_left_to_right_hmm_expects_one_transition_a_step(library, implementation, rng):
    steps, ahead = 12, np.eye(5) + np.eye(5, k=1)
    transitions = library.array(np.where(ahead, -np.log(ahead.sum(1, keepdims=True)), -np.inf))
    state, pullbacks = library.array([0] + [-np.inf] * 4), []
    for emissions in library.array(30 * rng.standard_normal((steps, 5))):
        state, pullback = ao.vjp(ao.logmatmulexp, state, transitions, wrt=("a", "b"))
        state, pullbacks = state + emissions, [pullback, *pullbacks]
    (grad,), counts = ao.vjp(ao.logsumexp, state)[1](1.0), 0
    for pullback in pullbacks:
        grad, taken = pullback(grad)
        counts = counts + library.read(taken)
    assert counts.sum() == pytest.approx(steps, rel=1e-6)
    assert not counts[ahead == 0].any()


@pytest.mark.parametrize("library", ["torch"], indirect=True)
def test_a_tie_of_large_logits_keeps_its_derivatives(library, implementation):
    x, functional = library.array([1e8, 1e8]), library.xp.autograd.functional
    assert functional.jacobian(ao.logsumexp, x).tolist() == [0.5, 0.5]
    assert functional.hessian(ao.logsumexp, x).tolist() == [[0.25, -0.25], [-0.25, 0.25]]


def test_a_product_whose_peaks_do_not_meet(library, implementation):
    product = ao.logmatmulexp(library.array([[0, -120]]), library.array([[-120], [0]]))
    assert library.read(product).item() == pytest.approx(np.log(2) - 120, rel=1e-7)


def test_a_running_sum_with_a_deep_start_has_its_tangent(library, implementation):
    _, tangent = ao.jvp(ao.logcumsumexp, [library.array([-900, 0, 1])], [library.array([1, 1, 1])])
    assert library.read(tangent).tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_running_sum_does_not_drift(dtype, implementation):
    counts = np.arange(1, 2**20)
    got = ao.logcumsumexp(np.full(len(counts), 0.25, dtype))
    np.testing.assert_allclose(got, 0.25 + np.log(counts), rtol=2 * np.finfo(dtype).eps)


def test_a_confident_bfloat16_loss(library, implementation):
    loss, pullback = ao.vjp(ao.cross_entropy, library.array([[7, 0]], "bfloat16"), [0])
    assert library.read(loss) == pytest.approx(9.1147e-4, rel=2**-8)
    assert library.read(*pullback(1.0)).tolist() == [[-library.read(loss), library.read(loss)]]


def test_a_float16_mean_over_many_rows_is_finite(library, implementation):
    logits = library.array(np.tile([0, -16], (70_000, 1)), "float16")
    assert library.read(ao.cross_entropy(logits, library.array(np.ones(70_000), "int64"))) == 16


def test_a_label_beyond_the_whole_numbers_of_float32(implementation):
    logits = np.full(2**24 + 3, -np.inf, np.float32)
    logits[-2] = 0
    assert ao.cross_entropy(logits, 2**24 + 1) == 0
