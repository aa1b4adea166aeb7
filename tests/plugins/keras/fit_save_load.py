"""Keras fixes its backend when it is imported, so test_keras.py runs this once for each."""

import keras
import numpy as np
import pytest

import arrayops as ao
import arrayops_keras

rng = np.random.default_rng(0)
X = rng.normal(size=(96, 4)).astype("float32")
LABELS = (X[:, 0] > 0).astype("int32") + (X[:, 1] > 0)


@keras.saving.register_keras_serializable("tests")
class Norm(keras.Layer):
    def build(self, shape):
        self.scale = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return ao.rms_norm(x, self.scale)


def as_numpy(x):
    return np.array(keras.ops.convert_to_numpy(x))


def fit_and_save():
    keras.utils.set_random_seed(0)
    arrayops_keras.register()
    norm = Norm()
    layers = [keras.layers.Dense(16, activation=ao.gelu), norm, keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.compile(
        keras.optimizers.Adam(0.05), arrayops_keras.loss(ao.cross_entropy, label_smoothing=0.1)
    )
    losses = model.fit(X, LABELS, batch_size=40, epochs=12, verbose=0).history["loss"]
    assert losses[-1] < 0.6 * losses[0], losses
    assert abs(as_numpy(norm.scale) - 1).max() > 0.01  # the Variable got a gradient
    wanted = ao.cross_entropy(model.predict(X, verbose=0), LABELS, label_smoothing=0.1)
    np.testing.assert_allclose(model.evaluate(X, LABELS, verbose=0), wanted, rtol=1e-5)
    model.save("model.keras")
    np.save("loss.npy", wanted)


def load():
    arrayops_keras.register()
    model = keras.saving.load_model("model.keras")
    assert model.layers[0].activation is ao.gelu
    np.testing.assert_allclose(model.evaluate(X, LABELS, verbose=0), np.load("loss.npy"), 1e-5)


def check_variables_and_losses():
    variable = keras.Variable(np.array([-200, 0, 30], "float32"))
    np.testing.assert_allclose(
        as_numpy(ao.log_sigmoid(variable)), [-200, -np.log(2), -np.exp(-30)], 1e-6
    )
    np.testing.assert_allclose(as_numpy(ao.vjp(ao.softplus, variable)[1](1.0)[0]), [0, 0.5, 1])
    kernel = ao.matern(variable, nu=keras.Variable(0.5), feature_ndims=0)
    np.testing.assert_allclose(as_numpy(kernel)[1, 2], np.exp(-30), 1e-4)
    with pytest.raises(TypeError, match="out is a Variable"):
        ao.gelu(variable, out=variable)
    with pytest.raises(TypeError, match=r"KerasTensor.*keras.layers.Activation"):
        ao.gelu(keras.Input((2,)))
    with pytest.raises(TypeError, match="pass arrayops' cross_entropy"):
        arrayops_keras.loss(ao.gelu)
    with pytest.raises(TypeError, match="smoothing"):
        arrayops_keras.loss(ao.cross_entropy, smoothing=0.1)

    even = np.full((2, 2, 3), 1 / 6, "float32")
    over_two = arrayops_keras.loss(ao.cross_entropy, axis=(1, 2))
    np.testing.assert_allclose(as_numpy(over_two(even, even)), np.log(6), 1e-6)

    logits, weights, theirs = X[:, :3], abs(X[:, 3]), keras.losses
    one_hot = np.eye(3, dtype="float32")[LABELS]
    for op, peer, target, prediction in [
        (ao.cross_entropy, theirs.SparseCategoricalCrossentropy, LABELS, logits),
        (ao.cross_entropy, theirs.SparseCategoricalCrossentropy, LABELS[:, None], logits),
        (ao.cross_entropy, theirs.CategoricalCrossentropy, one_hot, logits),
        (ao.binary_cross_entropy_with_logits, theirs.BinaryCrossentropy, one_hot, logits),
        (ao.binary_cross_entropy_with_logits, theirs.BinaryCrossentropy, LABELS % 2, X[:, :1]),
        (ao.sigmoid_focal_loss, theirs.BinaryFocalCrossentropy, one_hot, logits),
    ]:
        got, wanted = (
            as_numpy(loss(target, prediction, weights))
            for loss in (arrayops_keras.loss(op), peer(from_logits=True))
        )
        np.testing.assert_allclose(got, wanted, rtol=1e-5)
