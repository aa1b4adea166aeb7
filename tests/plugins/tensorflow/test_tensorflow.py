"""TensorFlow: tapes, graphs, saved models, and the faults that were first met there."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import arrayops as ao

tf = pytest.importorskip("tensorflow")

FAR = np.array([-100.0, -20.0, 0.0, 20.0, 100.0])


def gradient(function, x, cotangent=None):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x, cotangent)


def tangent(function, x):
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
        y = function(x)
    return accumulator.jvp(y)


def in_a_graph(function):
    def run(x):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            given = tf.compat.v1.placeholder(x.dtype, [None, *x.shape[1:]])
            return session.run(function(given), {given: np.asarray(x)})

    return run


MODES = {
    "eager": lambda function: function,
    "tf.function": tf.function,
    "XLA": lambda function: tf.function(function, jit_compile=True),
    "tf.Graph": in_a_graph,
}
in_each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


# The founding faults


def plain_graph():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None])
        tf.gradients(ao.softplus(x), x)
    return graph


def function_graph():
    function = tf.function(lambda x: gradient(ao.softplus, x), autograph=False)
    return function.get_concrete_function(tf.TensorSpec([None])).graph


@pytest.mark.parametrize("build", [plain_graph, function_graph])
def test_a_graph_that_used_softplus_and_its_gradient_is_freed(build):
    graphs = [weakref.ref(build()) for _ in range(3)]
    gc.collect()
    assert [each() for each in graphs] == [None] * 3


@pytest.mark.parametrize("count", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_memory_is_flat_over_many_graphs(count):
    plain_graph()
    tracemalloc.start()
    try:
        kept = plain_graph()
        gc.collect()
        one_graph = tracemalloc.get_traced_memory()[0]
        for _ in range(count):
            plain_graph()
        gc.collect()
        growth = tracemalloc.get_traced_memory()[0] - one_graph
    finally:
        tracemalloc.stop()
    # TensorFlow never forgets the name of a custom gradient, which costs a few kilobytes.
    assert growth / count < min(8000, one_graph / 10), (growth, one_graph, kept)


@in_each_mode
def test_materns_derivatives_at_equal_points(mode):
    def kernel(x):
        return ao.matern(x, tf.constant([[0.3]], tf.float64), nu=2.5, length_scale=2.0)

    def both(x):
        return tf.stack([gradient(kernel, x), gradient(lambda x: gradient(kernel, x), x)])

    first, second = np.ravel(mode(both)(tf.constant([[0.3]], tf.float64)))
    assert first == 0
    assert second == pytest.approx(-5 / 3 / 2.0**2, rel=1e-14)


@in_each_mode
@pytest.mark.parametrize(
    ("op", "wanted"),
    [(ao.selu, -25.75), (ao.leaky_relu, -0.146484375), (ao.softplus, -7.34375)],
)
def test_bfloat16_gradients_are_correctly_rounded(mode, op, wanted):
    def function(x):
        return gradient(op, x, tf.constant([-14.6875], tf.bfloat16))

    got = np.asarray(mode(function)(tf.constant([-0.00112915], tf.bfloat16)))
    assert (got.dtype.name, float(got[0])) == ("bfloat16", wanted)


# Autodiff


@pytest.mark.parametrize("derivative", [gradient, tangent])
@pytest.mark.parametrize("place", ["eager", "inside", "outside"])
def test_both_modes_use_the_ops_own_rule(derivative, place):
    op = tf.function(ao.log_cosh) if place == "outside" else ao.log_cosh
    function = lambda x: derivative(op, x)  # noqa: E731
    x = np.array([-1e300, -1e-200, 0, 0.5, 800])
    got = (tf.function(function) if place == "inside" else function)(tf.constant(x))
    np.testing.assert_allclose(got, np.tanh(x), rtol=1e-15)


@pytest.mark.parametrize("outer", [gradient, tangent])
@pytest.mark.parametrize("place", ["eager", "inside", "outside"])
def test_second_derivatives(outer, place):
    op = tf.function(ao.softplus) if place == "outside" else ao.softplus
    function = lambda x: outer(lambda x: gradient(op, x), x)  # noqa: E731
    got = (tf.function(function) if place == "inside" else function)(tf.constant(FAR))
    np.testing.assert_allclose(got, 0.25 / np.cosh(FAR / 2) ** 2, rtol=1e-14)


@pytest.mark.parametrize("mode", ["eager", "tf.function"])
def test_variables_are_read_and_get_gradients(mode, rng):
    x, weight = rng.normal(size=(3, 4)), rng.normal(size=4)
    variables = tf.Variable(x), tf.Variable(weight)

    def gradients():
        with tf.GradientTape() as tape:
            y = tf.gather(ao.layer_norm(*variables), [0, 2])  # its gradient is sparse
        return tape.gradient(y, variables)

    cotangent = np.ones((3, 4)) * [[1], [0], [1]]
    wanted = ao.vjp(ao.layer_norm, x, weight, wrt=("x", "weight"))[1](cotangent)
    for got, each in zip(MODES[mode](gradients)(), wanted, strict=True):
        np.testing.assert_allclose(got, each, rtol=1e-12, atol=1e-15)


def test_changing_a_variable_does_not_change_a_recorded_gradient():
    x = tf.Variable([0.0])
    with tf.GradientTape() as tape:
        y = ao.softplus(x)
    x.assign_add([5.0])
    assert tape.gradient(y, x).numpy().tolist() == [0.5]


def test_a_jacobian_and_a_vectorized_map(rng):
    x = tf.constant(rng.normal(size=4))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = ao.softmax(x)
    np.testing.assert_allclose(tape.jacobian(y, x), np.diag(y) - np.outer(y, y), rtol=1e-12)
    np.testing.assert_allclose(tf.vectorized_map(ao.softmax, tf.stack([x, x]))[1], y, rtol=1e-14)


def test_a_gradient_inside_a_vectorized_map_keeps_the_rule():
    got = tf.vectorized_map(lambda x: gradient(ao.tanh, x), tf.constant([[-1e10, 0.0]]))
    assert got.numpy().tolist() == [[0, 1]]


def test_a_gradient_through_a_while_loop():
    def thrice(x):
        for _ in tf.range(3):
            x = ao.softplus(x)
        return x

    got = tf.function(lambda x: gradient(thrice, x))(tf.constant(FAR))
    np.testing.assert_allclose(got, 1 / (1 + 3 * np.exp(-FAR)), rtol=1e-13)


# Kernels and graphs


def test_eager_calls_and_their_gradients_use_the_fused_kernels():
    pytest.importorskip("numba")
    from arrayops._runtime.choice import logging_decisions

    with logging_decisions() as log:
        gradient(ao.softmax, tf.zeros([2, 100]))
    assert [*map(tuple, log)] == [("value", "fused-cpu", None), ("vjp", "fused-cpu", None)]


def test_a_kernel_may_write_its_result_in_another_order(rng):
    x = rng.normal(size=(2, 3, 4))
    np.testing.assert_allclose(ao.softmax(tf.constant(x), (0, 2)), ao.softmax(x, (0, 2)), 1e-14)


@in_each_mode
def test_the_optimiser_does_not_regroup_a_formula(mode):
    weights = tf.constant(np.full(3, 3e38, "f4")).numpy().tolist()
    x = np.array([[0.5, 1, 2]], "f4")
    got = mode(lambda x: ao.logsumexp(x, -1, b=x * 0 + weights))(tf.constant(x))
    np.testing.assert_allclose(got, ao.logsumexp(x, -1, b=np.array(weights, "f4")), rtol=3e-7)


def test_autograph_leaves_our_code_alone(monkeypatch):
    from tensorflow.python.autograph.impl import api

    converted, convert = [], api._convert_actual
    monkeypatch.setattr(api, "_convert_actual", lambda f, *a: converted.append(f) or convert(f, *a))
    tf.function(lambda x: ao.vjp(ao.mish, ao.celu(x))[1](x))(tf.ones(2))
    assert converted
    assert {each.__name__ for each in converted} <= {"<lambda>", "celu"}


def test_a_saved_model_runs_and_trains_without_us(tmp_path, python):
    class Model(tf.Module):
        def __init__(self):
            self.scale = tf.Variable(1.0, dtype=tf.float64)

        @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float64)])
        def __call__(self, x):
            return ao.logsumexp(ao.log_cosh(self.scale * x), -1)

    tf.saved_model.save(Model(), tmp_path / "model")
    printed = python("""
        import sys
        sys.modules["arrayops"] = None
        import tensorflow as tf
        model = tf.saved_model.load("model")
        with tf.GradientTape() as tape:
            y = model(tf.constant([[1000, 0], [0, 0], [1e-30, 2000]], tf.float64))
        print(*y.numpy(), float(tape.gradient(y, model.scale)))
    """)
    wanted = [1000 - np.log(2), np.log(2), 2000 - np.log(2), 3000]
    np.testing.assert_allclose([*map(float, printed.split())], wanted, rtol=1e-14)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "x is a sparse", lambda: ao.selu(tf.sparse.from_dense([1.0]))),
        (TypeError, "x is a sparse or ragged", lambda: ao.selu(tf.ragged.constant([[1.0], []]))),
        (TypeError, "dtype string", lambda: ao.selu(tf.constant("a"))),
        (TypeError, "dtype complex", lambda: ao.selu(tf.constant(1j))),
        (TypeError, "one library", lambda: ao.logaddexp(tf.ones(1), np.ones(1))),
        (ValueError, "out cannot be written", lambda: ao.selu(tf.ones(1), out=tf.Variable([1.0]))),
        (ValueError, "the label 2", lambda: ao.cross_entropy(tf.ones([1, 2]), tf.constant([2]))),
        (
            TypeError,
            "x is of unknown rank",
            lambda: tf.function(ao.selu).get_concrete_function(tf.TensorSpec(None)),
        ),
    ],
)
def test_refusals(error, message, call):
    with pytest.raises(error, match=message):
        call()
