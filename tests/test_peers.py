"""On ordinary input we agree with SciPy, torch and scikit-learn, over random shapes and options."""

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


# For each op: the intervals of its arguments, its options, and its counterpart's module.
ELEMENTWISE = [
    *((name, [(-8, 8)], {}, "torch.nn.functional") for name in ("selu", "silu", "mish", "tanh")),
    *(("gelu", [(-4, 8)], {"approximate": a}, "torch.nn.functional") for a in ("none", "tanh")),
    ("elu", [(-8, 8)], {"alpha": 0.7}, "torch.nn.functional"),
    ("celu", [(-8, 8)], {"alpha": 0.5}, "torch.nn.functional"),  # torch rounds 1/alpha to float32
    ("softplus", [(-8, 8)], {"beta": 1.7}, "torch.nn.functional"),
    ("leaky_relu", [(-8, 8)], {"negative_slope": 0.3}, "torch.nn.functional"),
    ("sigmoid", [(-8, 8)], {}, "torch"),
    ("logit", [(0, 1)], {}, "torch"),
    ("logaddexp", [(-8, 8), (-8, 8)], {}, "torch"),
    ("xlogy", [(-8, 8), (0, 8)], {}, "torch.special"),
    ("xlog1py", [(-8, 8), (-1, 8)], {}, "torch.special"),
]


@pytest.mark.parametrize(("name", "intervals", "options", "module"), ELEMENTWISE)
def test_elementwise_values_and_gradients(name, intervals, options, module, rng):
    torch, peer = pytest.importorskip("torch"), getattr(pytest.importorskip(module), name)
    args = [torch.tensor(rng.uniform(*each, 200), requires_grad=True) for each in intervals]
    results = [function(*args, **options) for function in (getattr(ao, name), peer)]
    got, wanted = ([y, *torch.autograd.grad(y.sum(), args)] for y in results)
    torch.testing.assert_close(got, wanted, rtol=1e-10, atol=1e-14)


def test_elementwise_ops_that_scipy_has_or_composes(rng):
    x, y = rng.uniform(0.01, 8, (2, 200))
    for got, wanted in [
        (ao.log_sigmoid(x - y), special.log_expit(x - y)),
        (ao.softplus_inverse(special.softplus(x - y)), x - y),
        (ao.log1mexp(-x), special.log1p(-np.exp(-x))),
        (ao.log_cosh(x - y), special.logsumexp([x - y, y - x], 0, b=0.5)),
        (ao.logsubexp(x + y, y), special.logsumexp([x + y, y], 0, b=[[1], [-1]])),
    ]:
        np.testing.assert_allclose(got, wanted, rtol=1e-11, atol=1e-14)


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
