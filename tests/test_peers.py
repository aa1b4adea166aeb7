"""On ordinary input we agree with SciPy and scikit-learn, over random shapes and options."""

import numpy as np
import pytest

import arrayops as ao

special = pytest.importorskip("scipy.special")
distance = pytest.importorskip("scipy.spatial.distance")
kernels = pytest.importorskip("sklearn.gaussian_process.kernels")

pytestmark = pytest.mark.usefixtures("implementation")


def random_reductions(rng):
    for _ in range(25):
        shape = tuple(rng.choice([1, 2, 5, 40], rng.integers(1, 4)))
        axes = rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)]
        x = np.transpose(3 * rng.standard_normal(shape), rng.permutation(len(shape)))
        yield x, tuple(axes.tolist())


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_rows(name, rng):
    for x, axis in random_reductions(rng):
        got, wanted = getattr(ao, name)(x, axis), getattr(special, name)(x, axis)
        np.testing.assert_allclose(got, wanted, rtol=1e-12, atol=1e-14, strict=True)


def test_signed_weights(rng):
    for x, axis in random_reductions(rng):
        options = {"b": rng.standard_normal(x.shape), "keepdims": True, "return_sign": True}
        got, wanted = ao.logsumexp(x, axis, **options), special.logsumexp(x, axis, **options)
        np.testing.assert_allclose(got, wanted, rtol=1e-10, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances(metric, rng):
    x, y = rng.standard_normal((37, 5)), rng.standard_normal((21, 5))
    np.testing.assert_allclose(ao.cdist(x, y, metric), distance.cdist(x, y, metric), rtol=1e-14)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, np.inf])
def test_kernels_and_their_gradient_in_the_scales(nu, rng):
    x, scale, grad = rng.standard_normal((20, 3)), rng.uniform(1, 2, 3), rng.normal(size=(20, 20))
    wanted, in_log_scale = kernels.Matern(scale, nu=nu)(x, eval_gradient=True)
    got, pullback = ao.vjp(ao.matern, x, nu=nu, length_scale=scale, wrt=("length_scale",))
    np.testing.assert_allclose(got, wanted, rtol=1e-13)
    np.testing.assert_allclose(
        pullback(grad)[0] * scale, np.einsum("ij,ijk->k", grad, in_log_scale), rtol=1e-11
    )
