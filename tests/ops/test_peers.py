"""On ordinary input we agree with SciPy, torch and scikit-learn, over random shapes and options."""

# ruff: noqa: B023  (each closure is called within its own turn of the loop)

from functools import partial

import numpy as np
import pytest

import arrayops as ao

special = pytest.importorskip("scipy.special")
distance = pytest.importorskip("scipy.spatial.distance")
kernels = pytest.importorskip("sklearn.gaussian_process.kernels")


@pytest.fixture(
    autouse=True, params=["portable", pytest.param("fused-cpu", marks=pytest.mark.slow)]
)
def _implementation(request):
    with ao.use(request.param):
        yield


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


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
def test_elementwise_values_and_gradients(name, intervals, options, module, rng, torch):
    peer = getattr(pytest.importorskip(module), name)
    args = [torch.tensor(rng.uniform(*each, 200), requires_grad=True) for each in intervals]
    results = [function(*args, **options) for function in (getattr(ao, name), peer)]
    got, wanted = ([y, *torch.autograd.grad(y.sum(), args)] for y in results)
    torch.testing.assert_close(got, wanted, rtol=1e-10, atol=1e-14)


def test_elementwise_ops_that_scipy_has_or_composes(rng):
    x, y = rng.uniform(0.01, 8, (2, 200))
    for got, wanted in [
        (ao.log_ndtr(x - y), special.log_ndtr(x - y)),
        (ao.log_ndtr_diff(-x, -x + y), np.log(special.ndtr(y - x) - special.ndtr(-x))),
        (ao.log_beta(x, y), special.betaln(x, y)),
        (ao.log_bessel_i(9 * x, nu=1.3, scaled=True), np.log(special.ive(1.3, 9 * x))),
        (ao.log1m_softmax(x), np.log1p(-special.softmax(x))),
        (ao.sigmoid_focal_loss(x, 1), -np.mean(special.expit(-x) ** 2 * special.log_expit(x))),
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


def assert_same_as_torch(ours, theirs, *arrays):
    """In value, and in the gradient in each array."""
    torch = pytest.importorskip("torch")
    args = [torch.tensor(each, requires_grad=True) for each in arrays]
    got, wanted = (
        [y, *torch.autograd.grad(y.sin().sum(), args)] for y in (ours(*args), theirs(*args))
    )
    torch.testing.assert_close(got, wanted, rtol=1e-9, atol=1e-11)


def test_masks_are_as_weights_of_0(rng):
    for x, axis in random_reductions(rng):
        kept = (rng.uniform(size=x.shape) < 0.6) | (x == x.max(axis, keepdims=True))
        total = special.logsumexp(x, axis, b=kept)
        np.testing.assert_allclose(ao.logsumexp(x, axis, where=kept), total, rtol=1e-12)
        mean = total - np.log(kept.sum(axis))
        np.testing.assert_allclose(ao.logmeanexp(x, axis, where=kept), mean, atol=1e-13)


def test_entropy_and_divergence(rng):
    for x, axis in random_reductions(rng):
        y = rng.standard_normal(x.shape)
        p, q = special.softmax(x, axis), special.softmax(y, axis)
        for got, wanted in [
            (ao.entropy_with_logits(x, axis), special.entr(p).sum(axis)),
            (ao.kl_div_with_logits(x, y, axis), special.rel_entr(p, q).sum(axis)),
        ]:
            np.testing.assert_allclose(got, wanted, rtol=1e-11, atol=1e-14, strict=True)


def test_scans_and_products(rng, torch):
    for x, (axis, *_) in random_reductions(rng):

        def backwards(x):
            return x.flip(axis).logcumsumexp(axis).flip(axis)

        assert_same_as_torch(
            partial(ao.logcumsumexp, axis=axis), partial(torch.logcumsumexp, dim=axis), x
        )
        assert_same_as_torch(partial(ao.logcumsumexp, axis=axis, reverse=True), backwards, x)
        b = rng.standard_normal((x.shape[-1], 3)[: rng.integers(1, 3)])
        assert_same_as_torch(ao.logmatmulexp, lambda a, b: (a.exp() @ b.exp()).log(), x, b)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("has_labels", [True, False])
def test_cross_entropy(has_labels, reduction, rng, torch):
    for _ in range(20):
        shape = (7, *rng.choice([2, 5, 40], rng.integers(1, 3)))
        options = {"reduction": reduction, "label_smoothing": rng.choice([0, 0.1, 1])}
        if rng.integers(2):
            options["weight"] = torch.tensor(rng.uniform(0.1, 3, shape[1]))
        arrays = [3 * rng.standard_normal(shape)]
        if has_labels:
            labels = rng.integers(shape[1], size=(7, *shape[2:]))
            options["ignore_index"] = labels[0] = int(rng.choice([-100, 0]))
            labels[1] = 1
            fixed = [torch.tensor(labels)]
        else:
            arrays, fixed = [*arrays, special.softmax(rng.standard_normal(shape), 1)], []
        assert_same_as_torch(
            lambda *args: ao.cross_entropy(*args, *fixed, axis=1, **options),
            lambda *args: torch.nn.functional.cross_entropy(*args, *fixed, **options),
            *arrays,
        )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_binary_cross_entropy(reduction, rng, torch):
    for x, _ in random_reductions(rng):
        options = {"reduction": reduction}
        for name in ("weight", "pos_weight"):
            if rng.integers(2):
                options[name] = torch.tensor(rng.uniform(0.1, 3, x.shape[rng.integers(x.ndim) :]))
        functions = (each.binary_cross_entropy_with_logits for each in (ao, torch.nn.functional))
        assert_same_as_torch(
            *(partial(f, **options) for f in functions), x, rng.uniform(size=x.shape)
        )


def test_norms(rng, torch):
    functional = torch.nn.functional
    for x, axis in random_reductions(rng):
        keep, other = bool(rng.integers(2)), rng.standard_normal(x.shape[rng.integers(x.ndim) :])
        assert_same_as_torch(
            partial(ao.vector_norm, axis=axis, keepdims=keep),
            partial(torch.linalg.vector_norm, dim=axis, keepdim=keep),
            x,
        )
        assert_same_as_torch(
            partial(ao.normalize, axis=axis), partial(functional.normalize, dim=axis), x
        )
        assert_same_as_torch(
            partial(ao.cosine_similarity, axis=axis[0]),
            partial(functional.cosine_similarity, dim=axis[0]),
            *(x, other),
        )


@pytest.mark.parametrize(("name", "most_parameters"), [("layer_norm", 2), ("rms_norm", 1)])
def test_normalised_layers(name, most_parameters, rng, torch):
    for x, axis in random_reductions(rng):
        last, eps = tuple(range(-len(axis), 0)), rng.choice([1e-5, 0.3])
        shape = x.shape[-len(axis) :]
        assert_same_as_torch(
            partial(getattr(ao, name), axis=last, eps=eps),
            lambda x, *rest: getattr(torch.nn.functional, name)(x, shape, *rest, eps=eps),
            *(x, *rng.standard_normal((rng.integers(most_parameters + 1), *shape))),
        )


def test_matern_of_any_order(rng):
    x, scale = rng.standard_normal((20, 3)), rng.uniform(1, 2, 3)
    for nu in (1, 2, 3.5, *np.exp(rng.uniform(np.log(0.01), np.log(15), 20))):
        wanted = kernels.Matern(scale, nu=nu)(x)
        np.testing.assert_allclose(ao.matern(x, nu=nu, length_scale=scale), wanted, rtol=1e-12)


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
