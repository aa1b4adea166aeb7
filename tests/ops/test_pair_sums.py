"""Sums over pairs at sizes that take several tiles, against the ops that store the matrix."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrayops as ao
from arrayops._backends import execution


@pytest.fixture
def small_tiles(monkeypatch, forget_calls):
    monkeypatch.setattr(execution, "_MOST_TILE_BYTES", 4000)


def log_of_product(x, y, log_v, **options):
    return ao.logsumexp(log_v[..., None, :], -1, b=ao.rbf(x, y, **options))


LABELS = (np.arange(60).reshape(3, 20) % 41 - 1).tolist()
# Each is our call, the same through the whole matrix, and the shapes of the arrays.
CALLS = {
    "vector": (ao.kernel_matmul, lambda x, y, v: ao.matern(x, y) @ v, (30, 2), (70, 2), (70,)),
    "columns": (
        lambda x, v, scale: ao.kernel_matmul(x, None, v, kernel=ao.rbf, length_scale=scale**2 + 1),
        lambda x, v, scale: ao.rbf(x, length_scale=scale**2 + 1) @ v,
        *[(40, 2), (2, 40, 19), (2,)],
    ),
    "logarithm": (ao.kernel_logsumexp, log_of_product, (30, 2), (70, 2), (2, 70)),
    **{
        reduction: (
            lambda h, w, b, r=reduction: ao.linear_cross_entropy(
                h, w, LABELS, bias=b, ignore_index=-1, reduction=r
            ),
            lambda h, w, b, r=reduction: ao.cross_entropy(
                h @ w.mT + b, LABELS, ignore_index=-1, reduction=r
            ),
            *[(3, 20, 4), (40, 4), (40,)],
        )
        for reduction in ("mean", "none")
    },
}


def close(got, wanted, tolerance=1e-11):
    for first, second in zip(got, wanted, strict=True):
        first, second = (
            np.asarray(x.detach() if hasattr(x, "detach") else x) for x in (first, second)
        )
        assert_allclose(first, second, 0, tolerance * abs(second).max(), strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_torch_differentiates_tiles_to_second_order(name, rng, implementation, small_tiles):
    torch = pytest.importorskip("torch")
    ours, whole, *shapes = CALLS[name]
    leaves = [torch.tensor(rng.standard_normal(shape), requires_grad=True) for shape in shapes]

    def outcomes(function):
        plain = tuple(x.detach() for x in leaves)
        first = torch.autograd.grad(function(*leaves).square().sum(), leaves)
        again = torch.autograd.grad(function(*leaves).square().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum(x.square().sum() for x in again), leaves)
        return function(*plain), *first, *second, torch.func.jvp(function, plain, plain)[1]

    close(outcomes(ours), outcomes(whole))


@pytest.mark.parametrize("name", CALLS)
def test_tiles_under_torch_compile_and_vmap(name, rng, small_tiles):
    torch = pytest.importorskip("torch")
    ours, whole, *shapes = CALLS[name]
    leaves = [torch.tensor(rng.standard_normal(shape), requires_grad=True) for shape in shapes]
    batch = torch.stack([leaves[1].detach(), 2 * leaves[1].detach()])

    def outcomes(function, compiled):
        value = compiled(*leaves)
        gradient = torch.func.grad(lambda *x: function(*x).square().sum(), (0, 1))
        mapped = torch.vmap(gradient, (None, 0, None))(
            leaves[0].detach(), batch, leaves[2].detach()
        )
        return value, *torch.autograd.grad(value, leaves, value.detach()), *mapped

    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    close(outcomes(ours, compiled), outcomes(whole, whole))


@pytest.mark.parametrize("name", ["columns", "logarithm", "mean"])
def test_tiles_under_jax_jit(name, rng, small_tiles):
    jax = pytest.importorskip("jax")
    ours, whole, *shapes = CALLS[name]
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]

    def with_gradients(function):
        return jax.jit(jax.value_and_grad(lambda *x: (function(*x) ** 2).sum(), (0, 1, 2)))

    assert "while" in with_gradients(ours).lower(*arrays).as_text()
    close(*(jax.tree.leaves(with_gradients(f)(*arrays)) for f in (ours, whole)), 1e-5)


@pytest.mark.parametrize(
    "implementation", [pytest.param("portable", marks=pytest.mark.slow), "fused-cpu"], indirect=True
)
def test_the_matrix_is_never_stored(rng, implementation):
    x, v = rng.standard_normal((2, 4500, 2), np.float32)
    calls = [(ao.kernel_matmul, x, x, v), (ao.kernel_logsumexp, x, x, v[:, 0])]
    for op, *args in [*calls, (ao.linear_cross_entropy, x, v, np.arange(len(x)))]:
        ao.vjp(op, *[each[:99] for each in args])[1](1.0)
        tracemalloc.start()
        ao.vjp(op, *args)[1](1.0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 64e6 < 4 * len(x) ** 2


def test_a_reduced_linear_loss_makes_three_products_and_a_frozen_weight_two(rng, monkeypatch):
    products, matmul = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *args: products.append(args) or matmul(*args))
    hidden, weight = rng.standard_normal((2, 5, 3))
    for wrt, count in [(("hidden", "weight"), 3), ("hidden", 2)]:
        products.clear()
        ao.vjp(ao.linear_cross_entropy, hidden, weight, np.arange(5), wrt=wrt)[1](1.0)
        assert len(products) == count


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
@pytest.mark.parametrize("name", ["mean", "none"])
def test_a_linear_losses_vectorised_jacobian(name, strategy, rng):
    torch = pytest.importorskip("torch")
    ours, whole, *shapes = CALLS[name]
    arrays = tuple(torch.tensor(rng.standard_normal(shape)) for shape in shapes)
    options = {"vectorize": True, "strategy": strategy}
    close(*(torch.autograd.functional.jacobian(f, arrays, **options) for f in (ours, whole)))


def test_a_weight_is_widened_in_pieces(library, rng, monkeypatch):
    monkeypatch.setattr("arrayops._ops.losses.linear_cross_entropy._PIECE", 24)
    hidden, weight = (library.array(rng.standard_normal((n, 4)), "float16") for n in (5, 20))

    def outcomes(*arrays):
        options = {"dtype": "float32", "wrt": ("hidden", "weight")}
        value, pullback = ao.vjp(ao.linear_cross_entropy, *arrays, [0, 5, 6, 18, 19], **options)
        return [*map(library.read, (value, *pullback(1.0)))]

    got = outcomes(hidden, weight)
    monkeypatch.undo()
    close(got, outcomes(hidden, weight), 1e-3)


def test_16_bit_logits_are_not_rounded(library):
    hidden, weight = (
        library.array([[256, 1]], "bfloat16"),
        library.array([[1, 0], [1, 1]], "bfloat16"),
    )
    loss = ao.linear_cross_entropy(hidden, weight, [0], dtype="float32")  # 257 would round to 256
    assert float(loss) == pytest.approx(np.log1p(np.e))


def test_large_integer_points_are_subtracted_exactly():
    x, v = np.array([[2**60], [2**60 + 1]]), np.eye(2)
    assert_allclose(ao.kernel_matmul(x, None, v, kernel=ao.rbf)[0], [1, np.exp(-0.5)])
    assert_allclose(ao.kernel_matmul(x, None, v[1], kernel=ao.rbf), [np.exp(-0.5), 1])
    assert_allclose(ao.kernel_logsumexp(x[:1], x[1:]), [-0.5])
    assert_allclose(ao.cdist(x * [1, 0], x * [1, 1], "cosine"), np.full((2, 2), 1 - 0.5**0.5))


X = np.zeros((3, 2))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("kernel is", lambda: ao.kernel_matmul(X, X, X, kernel=ao.cdist)),
        ("paired is no option", lambda: ao.kernel_matmul(X, X, X, paired=True)),
        (r"wrt is \('nu',\)", lambda: ao.vjp(ao.kernel_logsumexp, X, wrt="nu")),
        ("nu is no option", lambda: ao.vjp(ao.kernel_logsumexp, X, nu=2)),
        (r"v has shape \(2,\); for 3 points", lambda: ao.kernel_matmul(X, X, X[0])),
        (r"log_v has shape \(3, 2\)", lambda: ao.kernel_logsumexp(X, X, X)),
        ("batch axes", lambda: ao.kernel_logsumexp(np.zeros((4, 3, 2)), X, X.T)),
        (r"nu has shape \(2,\)", lambda: ao.matern(X, nu=X[0])),
        (r"and weight \(2, 3\)", lambda: ao.linear_cross_entropy(X, X.T, [0, 0, 0])),
        ("target holds no integers", lambda: ao.linear_cross_entropy(X, X, X[:, 0])),
        (r"target has shape \(2,\)", lambda: ao.linear_cross_entropy(X, X, [0, 0])),
        ("bias has shape", lambda: ao.linear_cross_entropy(X, X, [0, 0, 0], bias=X[0])),
        (
            "linear_cross_entropy: target has the label 3",
            lambda: ao.linear_cross_entropy(X, X, [0, 3, 0]),
        ),
    ],
)
def test_refusals(message, call):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


# Shortcuts


def test_a_large_logmatmulexp_is_right_where_the_plain_product_is_not(library, implementation, rng):
    a, b = rng.standard_normal((2, 128, 128)).astype(np.float32)
    a[0, 0], a[0, 1:], b[0, 0], b[1, 0] = 0, -1000, -1000, 1  # the peaks do not meet
    a[1], b[:, 1] = -50 * (np.arange(128) > 0), 0  # the result is far nearer 0 than its error
    a[2], a[3, 5], b[7, 4] = -np.inf, np.nan, np.inf
    wanted = ao.logmatmulexp(a.astype(float), b.astype(float))
    assert 0 < wanted[1, 1] < 1e-19
    got = library.read(ao.logmatmulexp(library.array(a), library.array(b)))
    assert_allclose(got, wanted, 5e-7)


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_half_the_pairs_give_the_whole_matrix(dtype, library, implementation, rng):
    x = library.array(rng.standard_normal((1100, 2)))
    assert_array_equal(
        ao.cdist(x, None, "cosine", dtype=dtype), ao.cdist(x, x, "cosine", dtype=dtype)
    )


@pytest.mark.parametrize(("dtype", "angle"), [("float32", 1e-4), ("float64", 1e-8)])
def test_cosine_distance_of_nearly_parallel_points(dtype, angle, implementation, rng):
    x = rng.standard_normal((50, 3)).astype(dtype)
    y = (3.7 * x + angle * rng.standard_normal(x.shape)).astype(dtype)
    a, b = (np.vectorize(Fraction)(each.astype(float)) for each in (x, y))
    aa, ab, bb = ((first * second).sum(1) for first, second in [(a, a), (a, b), (b, b)])
    sines = (1 - ab * ab / (aa * bb)).astype(float)
    slopes = ((ab / aa)[:, None] * a - b).astype(float) / np.sqrt((aa * bb).astype(float))[:, None]
    value, pullback = ao.vjp(ao.cdist, x, y, "cosine", paired=True)
    tolerance = 200 * np.finfo(dtype).eps
    assert_allclose(value, sines / (1 + np.sqrt(1 - sines)), tolerance)
    assert_allclose(pullback(1.0)[0], slopes, 0, tolerance * angle)
