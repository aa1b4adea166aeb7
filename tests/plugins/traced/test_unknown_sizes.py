"""A graph whose sizes are None gives the eager result at any size, or names the size it needs."""

import numpy as np
import pytest
from every_call import CALLS, arguments
from test_traced import sampled

import arrayops as ao

# By call, the axes whose sizes it needs.
NEEDED = {"logcumsumexp": "d", "reversed scan": "n", "linear_cross_entropy": "dm"}
SIZES = {"n": 3, "d": 7, "m": 5}


def in_tensorflow(function, examples, shapes):
    tf = pytest.importorskip("tensorflow")
    specs = [tf.TensorSpec(shape, x.dtype) for x, shape in zip(examples, shapes, strict=True)]
    return tf.function(lambda *args: function(*args), autograph=False).get_concrete_function(*specs)


def in_onnx(function, examples, shapes):
    ndx, runtime = pytest.importorskip("ndonnx"), pytest.importorskip("onnxruntime")
    inputs = {
        f"x{index}": ndx.argument(shape=shape, dtype=ndx.asarray(x).dtype)
        for index, (x, shape) in enumerate(zip(examples, shapes, strict=True))
    }
    model = ndx.build(inputs, {"y": function(*inputs.values())})
    session = runtime.InferenceSession(model.SerializeToString())
    return lambda *args: session.run(None, dict(zip(inputs, args, strict=True)))[0]


each_library = pytest.mark.parametrize("build", [in_tensorflow, in_onnx])


def shapes_of(name, known=""):
    axes = [each.rstrip("?#+") for each in CALLS[name][1:]]
    return [tuple(SIZES[axis] if axis in known else None for axis in each) for each in axes]


def trials(name):
    """Sizes to try. In the second, an axis turns out to be 1 and is broadcast."""
    every = [SIZES, {"n": 4, "d": 2, "m": 3, "j": 1, "k": 1}, {"n": 1, "d": 1, "m": 1}]
    return [sizes | {axis: SIZES[axis] for axis in NEEDED.get(name, "")} for sizes in every]


@each_library
@sampled(3, seed=3, always=["logsumexp", "matern", "pullback", "logcumsumexp", "cross_entropy"])
def test_values(build, name, rng):
    function = CALLS[name][0]
    graph = build(function, arguments(name, rng, **SIZES), shapes_of(name, NEEDED.get(name, "")))
    for sizes in trials(name):
        args = arguments(name, rng, **sizes)
        with ao.use("portable"):
            wanted = function(*args)
        np.testing.assert_allclose(np.asarray(graph(*args)), wanted, 2e-5, 2e-6, strict=True)


@sampled(1, seed=4, always=["broadcast", "linear_cross_entropy"])
def test_tensorflows_gradients(name, rng):
    tf = pytest.importorskip("tensorflow")

    def gradients(*args):
        floats = [x for x in args if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            total = tf.sin(CALLS[name][0](*args))
        return tape.gradient(total, floats, unconnected_gradients="zero")

    known = NEEDED.get(name, "")
    graph = in_tensorflow(gradients, arguments(name, rng, **SIZES), shapes_of(name, known))
    for sizes in trials(name):
        args = [*map(tf.constant, arguments(name, rng, **sizes))]
        for got, wanted in zip(graph(*args), gradients(*args), strict=True):
            got, wanted = (tf.convert_to_tensor(each).numpy() for each in (got, wanted))
            np.testing.assert_allclose(got, wanted, 1e-3, 2e-5, strict=True)


def test_a_head_over_an_unknown_batch_of_an_unknown_length(rng):
    def function(hidden, weight, labels):
        op, wrt = ao.linear_cross_entropy, ("hidden", "weight")
        value, pullback = ao.vjp(op, hidden, weight, labels, reduction="none", wrt=wrt)
        return value, *pullback(value)

    args = rng.normal(size=(2, 3, 4)), rng.normal(size=(5, 4)), rng.integers(0, 5, (2, 3))
    graph = in_tensorflow(function, args, [(None, None, 4), (5, 4), (None, None)])
    for got, wanted in zip(graph(*args), function(*args), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-11, strict=True)


@each_library
@pytest.mark.parametrize("name", NEEDED)
def test_a_size_that_is_needed_is_named(build, name, rng):
    with pytest.raises(ValueError, match=r"^l\w+: the size of (axis|the classes).* is None"):
        build(CALLS[name][0], arguments(name, rng, **SIZES), shapes_of(name))


def test_known_sizes_are_still_checked():
    with pytest.raises(ValueError, match=r"x1 \(None, 3\), x2 \(None, 4\) do not broadcast"):
        in_tensorflow(ao.logaddexp, [np.ones(1)] * 2, [(None, 3), (None, 4)])
