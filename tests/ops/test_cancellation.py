"""Results that are far smaller than their terms, held to their own last digits against mpmath."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrayops as ao

mpmath = pytest.importorskip("mpmath")
exact = np.vectorize(lambda x: mpmath.mpf(float(x)), otypes=[object])
exp, log = (np.vectorize(each, otypes=[object]) for each in (mpmath.exp, mpmath.log))


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with mpmath.workprec(400):
        yield request.param


def assert_ulps(got, wanted, most, size=None):
    wanted = np.asarray(wanted).astype(np.float64)
    size = np.abs(wanted if size is None else np.asarray(size).astype(np.float64))
    errors = np.abs(np.float64(got) - wanted) / np.spacing(size.astype(got.dtype))
    assert errors.max() <= most


def shares(x):
    e = exp(exact(x))
    return e / e.sum(1, keepdims=True)


def test_softmax_has_no_error_from_subtracting_the_peak(dtype, implementation, rng):
    depth = -0.9 * np.log(np.finfo(dtype).tiny)
    peaks = rng.choice([-1, 1], (150, 1)) * np.geomspace(1e-3, 40 * depth, 150)[:, None]
    x = (peaks - rng.uniform(0, depth, (150, 3)) * [0, 1, 1]).astype(dtype)
    p = shares(x)
    assert_ulps(ao.softmax(x), p, 5)
    assert_ulps(ao.vjp(ao.logsumexp, x, 1)[1](1.0)[0], p, 5)
    assert_ulps(ao.vjp(ao.logsumexp, x, 1, b=np.ones(3, dtype))[1](1.0)[0], p, 8)
    small = (p[:, 1] + p[:, 2]) / p[:, 0]
    loss = np.array([mpmath.log1p(each) for each in small])
    assert_ulps(ao.log_softmax(x)[:, 0], -loss, 5)
    assert_ulps(ao.cross_entropy(x, np.zeros(150, int), reduction="none"), loss, 5)
    entropy = p[:, 0] * loss - (p * log(p))[:, 1:].sum(1)
    assert_ulps(ao.entropy_with_logits(x), entropy, 6)


@pytest.mark.parametrize("spread", [1e-3, 3, 20])
def test_kl_of_nearly_equal_logits(dtype, spread, implementation, rng):
    p_logits = (spread * rng.normal(size=(60, 7))).astype(dtype)
    steps = np.geomspace(30 * spread * np.finfo(dtype).eps, 3, 60)[:, None]
    offsets = rng.choice([0, 0, 5 * spread], (60, 1))
    q_logits = (p_logits + offsets + steps * rng.normal(size=(60, 7))).astype(dtype)
    p, q = shares(p_logits), shares(q_logits)
    kl = (p * log(p / q)).sum(1)
    value, pullback = ao.vjp(
        ao.kl_div_with_logits, p_logits, q_logits, wrt=("p_logits", "q_logits")
    )
    assert_ulps(value, kl, 16)
    for got, wanted in zip(pullback(1.0), [p * (log(p / q) - kl[:, None]), q - p], strict=True):
        assert_ulps(got, wanted, 16, np.abs(wanted).max(1, keepdims=True))


def test_close_terms_of_opposite_sign(dtype, implementation, rng):
    first = rng.choice([0, 1e-9, -0.3, 5, -70], 80)
    gaps = np.geomspace(1e-4, 0.5, 80) * np.where(first == 0, 1e-9, np.abs(first) / 70)
    x = np.stack([first, first - gaps], 1).astype(dtype)
    b = (rng.choice([1, 0.3, 1e20], (80, 1)) * [1, -1]).astype(dtype)
    terms = exact(b) * exp(exact(x))
    total = terms.sum(1)
    value, pullback = ao.vjp(ao.logsumexp, x, 1, b=b)
    assert_ulps(value, log(total), 4, np.maximum(np.abs(log(total)), np.abs(first) + 1))
    assert_ulps(pullback(1.0)[0], terms / total[:, None], 8)
    assert_array_equal(ao.logsumexp(x, 1, b=-b, return_sign=True)[1], -1)


@pytest.mark.parametrize("length", [3, 10, 200])
def test_a_weighted_mean_near_zero(dtype, length, implementation, rng):
    b = rng.dirichlet(np.ones(length), 20).astype(dtype)
    sizes = np.geomspace(1e-20, 0.1, 20)[:, None] * rng.choice([-1, 1], (20, 1))
    x = (sizes * rng.uniform(0.1, 1, b.shape)).astype(dtype)
    wanted = log((exact(b) * exp(exact(x))).sum(1))
    size = np.maximum(np.abs(wanted), np.abs(sizes[:, 0]) / 2)
    assert_ulps(ao.logsumexp(x, 1, b=b), wanted, 6, size)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_a_weighted_mean_loss_does_not_depend_on_the_scale_of_its_weights(
    dtype, smoothing, implementation, rng
):
    logits, labels = rng.normal(0, 9, (40, 3)).astype(dtype), rng.integers(3, size=40)

    def run(scale):
        weight = np.array([0.5, 0.75, 1], dtype) * scale
        options = {"weight": weight, "label_smoothing": smoothing, "wrt": ("logits", "weight")}
        value, pullback = ao.vjp(ao.cross_entropy, logits, labels, **options)
        return value, *pullback(1.0)

    value, d_logits, d_weight = run(1)
    for scale in (np.finfo(dtype).max, 256 * np.finfo(dtype).tiny):
        got = run(scale)
        assert_allclose(got[0], value, 1e-6)
        assert_allclose(got[1], d_logits, 1e-5, 1e-9)
        assert_allclose(got[2] * scale, d_weight, 1e-4, 1e-4)
    assert_allclose(
        ao.cross_entropy(logits, labels, weight=float(np.finfo(dtype).max)),
        ao.cross_entropy(logits, labels),
        1e-6,
    )


@pytest.mark.parametrize("name", ["gelu", "silu", "mish", "tanh", "selu"])
def test_a_tiny_activation_survives_where_subnormal_numbers_are_flushed(name):
    x = np.geomspace(1.2e-38, 1e-30, 100, dtype=np.float32)
    x, op = np.concatenate([x, -x]), getattr(ao, name)
    with ao.use("portable"):  # a kernel does not flush
        got = op(pytest.importorskip("jax.numpy").asarray(x))
    wanted = op(np.float64(x))
    is_flushed = (got == 0) & (np.abs(wanted) < np.finfo(np.float32).tiny)
    assert_allclose(got, np.where(is_flushed, 0, wanted), 1e-6)


def test_a_dominant_weighted_term_has_a_share_of_exactly_1(implementation, rng):
    """Second derivatives need 1 - share, which one ULP would swamp."""
    x = np.stack([rng.uniform(-0.7, 0, 200), np.full(200, 3.0)], 1).astype(np.float32)
    (shares,) = ao.vjp(ao.logsumexp, x, 1, b=np.float32([1.7e9, 1e-3]))[1](1.0)
    assert (shares[:, 0] == 1).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_cosine_distance_is_0_for_parallel_points_alone(dtype, implementation, rng):
    points = rng.normal(size=(200, 5)).astype("float16").astype(dtype)  # multiples stay exact
    distance = ao.cdist(points * 7, points * 3, "cosine", paired=True)
    assert distance.tolist() == [0] * 200
    tilted = ao.cdist(np.array([[1, 2.0**-60]], dtype), np.array([[1, 0]], dtype), "cosine")
    assert tilted.item() == 2.0**-121
