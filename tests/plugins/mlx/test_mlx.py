"""MLX's transformations keep an op's own rules, however they are nested."""

import numpy as np
import pytest

import arrayops as ao

mx = pytest.importorskip("mlx.core")

# The formula's own derivative would be NaN at the ends, and lose its digits near 0.
X = np.array([[-np.inf, -3e38, -1e-30], [0, 0.5, np.inf]], "float32")


def gradient(function):
    return mx.grad(lambda x: function(x).sum())


def tangent(function):
    return lambda x: mx.jvp(function, [x], [mx.ones_like(x)])[1][0]


@pytest.mark.parametrize("derivative", [gradient, tangent])
@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize(
    "transform", [mx.vmap, lambda f: mx.vmap(mx.vmap(f), 1, 1), mx.compile, mx.checkpoint]
)
def test_a_derivative_around_or_inside_a_transformation(derivative, is_inside, transform):
    op = lambda x: ao.log_cosh(x)  # noqa: E731 (mx.compile caches by function)
    function = transform(derivative(op)) if is_inside else derivative(transform(op))
    np.testing.assert_allclose(function(mx.array(X)), np.tanh(X), rtol=3e-7)


@pytest.mark.parametrize("inner", [gradient, tangent])
@pytest.mark.parametrize("outer", [gradient, tangent])
def test_second_derivatives_under_vmap(outer, inner):
    got = mx.vmap(outer(inner(ao.softplus)))(mx.array(X))
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(got, 0.25 / np.cosh(X / 2) ** 2, rtol=1e-6)


def test_a_mapped_loss_gives_a_shared_parameter_its_whole_gradient(rng):
    logits, weight = rng.normal(size=(3, 4, 5)).astype("f4"), rng.uniform(1, 2, 5).astype("f4")
    labels = rng.integers(0, 5, (3, 4))

    def total(weight):
        losses = mx.vmap(lambda x, y: ao.cross_entropy(x, y, weight=weight))
        return losses(mx.array(logits), mx.array(labels)).sum()

    wanted = sum(
        ao.vjp(ao.cross_entropy, x, y, weight=weight, wrt="weight")[1](1.0)[0]
        for x, y in zip(logits, labels, strict=True)
    )
    np.testing.assert_allclose(mx.grad(total)(mx.array(weight)), wanted, rtol=1e-4, atol=1e-6)


def test_a_sign_has_no_derivative():
    def both(x):
        return ao.logsumexp(x, -1, b=mx.array([1.0, -2.0]), return_sign=True)

    (_, sign), (dot, sign_dot) = mx.jvp(mx.vmap(both), [mx.zeros((1, 2))], [mx.ones((1, 2))])
    assert (sign.item(), dot.item(), sign_dot.item()) == (-1, pytest.approx(1), 0)
    np.testing.assert_allclose(gradient(lambda x: both(x)[0])(mx.zeros(2)), [-1, 2], rtol=1e-6)


def test_a_compiled_formula_keeps_every_digit_of_its_constants():
    x = np.linspace(-87, 20, 1001, dtype="float32")
    got = mx.compile(lambda x: ao.sigmoid(x))(mx.array(x))
    np.testing.assert_allclose(got, 1 / (1 + np.exp(-x.astype(float))), rtol=4e-7)


def test_float64_and_bfloat16_keep_their_dtypes():
    wide = ao.logaddexp(mx.array([0.1], mx.float64), [0.3])
    assert wide.item() == pytest.approx(np.logaddexp(0.1, 0.3), rel=1e-15)
    x, cotangent = (mx.array([each], mx.bfloat16) for each in (-0.00112915, -14.6875))
    (got,) = mx.vjp(ao.selu, [x], [cotangent])[1]
    assert (got.dtype, got.item()) == (mx.bfloat16, -25.75)


def test_a_sum_over_pairs_does_not_store_the_matrix(rng):
    x = rng.normal(size=(5000, 2)).astype("f4")
    points, v = mx.array(x), mx.ones(5000)
    mx.reset_peak_memory()
    got = np.array(ao.kernel_matmul(points, None, v, kernel=ao.rbf))
    assert mx.get_peak_memory() < 64 * 2**20 < 5000**2 * 4
    np.testing.assert_allclose(got[:9], ao.rbf(x[:9], x).sum(-1), rtol=1e-5)


def test_a_label_out_of_range_gives_nan_and_out_is_refused():
    assert np.isnan(ao.cross_entropy(mx.zeros((1, 2)), mx.array([2])).item())
    with pytest.raises(ValueError, match="out cannot be written"):
        ao.selu(mx.zeros(1), out=mx.zeros(1))
