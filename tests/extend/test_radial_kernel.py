"""A user's kernel, alone and in the sums over pairs."""

import inspect

import numpy as np
import pytest

import arrayops as ao
from arrayops.extend import radial_kernel

torch = pytest.importorskip("torch")


@radial_kernel
def rational_quadratic(xp, s, *, alpha=1.0):
    return xp.exp(-alpha * xp.log1p(s / (2 * alpha)))


def dense(x, y, scale, amplitude):
    return amplitude**2 * (1 + ((x[:, None] - y) / scale).square().sum(-1) / 3) ** -1.5


def options(scale, amplitude):
    return {"alpha": 1.5, "length_scale": scale, "amplitude": amplitude}


CALLS = {
    "matrix": (lambda x, y, v, **o: rational_quadratic(x, y, **o), lambda k, v: k),
    "vector": (
        lambda x, y, v, **o: ao.kernel_matmul(x, y, v[:, 0], kernel=rational_quadratic, **o),
        lambda k, v: k @ v[:, 0],
    ),
    "columns": (
        lambda x, y, v, **o: ao.kernel_matmul(x, y, v, kernel=rational_quadratic, **o),
        lambda k, v: k @ v,
    ),
    "log": (
        lambda x, y, v, **o: ao.kernel_logsumexp(x, y, v[:, 0], kernel=rational_quadratic, **o),
        lambda k, v: (k @ v[:, 0].exp()).log(),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_agrees_with_torch_to_second_order(name, implementation, rng):
    ours, of_matrix = CALLS[name]
    x, y, v = (torch.tensor(rng.standard_normal(shape)) for shape in [(3, 2), (4, 2), (4, 2)])
    y[0] = x[0]
    leaves = [each.requires_grad_() for each in (x, y, x.new_tensor([0.5, 2]), x.new_tensor(1.5))]

    def outcomes(value):
        first = torch.autograd.grad(value.sin().sum(), leaves, retain_graph=True)
        again = torch.autograd.grad(value.sin().sum(), leaves, create_graph=True)
        return value, *first, *torch.autograd.grad(sum(each.sum() for each in again), leaves)

    got = outcomes(ours(x, y, v, **options(*leaves[2:])))
    torch.testing.assert_close(got, outcomes(of_matrix(dense(*leaves), v)))


def test_it_has_the_signature_of_rbf_and_its_own_options(library):
    parameters = [*inspect.signature(rational_quadratic).parameters]
    assert [name for name in parameters if name != "alpha"] == [
        *inspect.signature(ao.rbf).parameters
    ]
    x, v = library.array([[0], [2]], "float32"), library.array([1, 1], "float32")
    value, pullback = ao.vjp(ao.kernel_matmul, x, None, v, kernel=rational_quadratic, alpha=2.0)
    np.testing.assert_allclose(library.read(value), [1.25, 1.25], rtol=1e-6)
    np.testing.assert_allclose(library.read(pullback(1.0)[0]), [[0.5], [-0.5]], rtol=1e-6)


def test_a_heavy_tail_is_kept_and_large_integers_are_subtracted_exactly(implementation):
    assert rational_quadratic([[0.0]], [[1e9]]).item() == pytest.approx(2e-18, rel=1e-12, abs=0)
    assert rational_quadratic(np.array([[2**60]]), np.array([[2**60 + 2]])) == pytest.approx(1 / 3)


def matern(xp, s, *, nu=3.0):
    return (1 + xp.sqrt(nu * s)) * xp.exp(-xp.sqrt(nu * s))


def test_a_square_root_gives_equal_points_the_gradient_0(implementation):
    x = np.array([[0.0], [0.0], [1.0]])
    got, wanted = ao.vjp(radial_kernel(matern), x), ao.vjp(ao.matern, x, nu=1.5)
    np.testing.assert_allclose(got[1](1.0), wanted[1](1.0), rtol=1e-12)


def test_a_given_derivative_gives_equal_points_their_curvature():
    def slope(xp, s, *, nu=3.0):
        return -nu / 2 * xp.exp(-xp.sqrt(nu * s))

    kernel, y = radial_kernel(matern, derivative=slope), torch.zeros(1, 1)
    assert torch.func.hessian(lambda x: kernel(x, y).sum())(y).item() == pytest.approx(-3)
    hessian = torch.func.hessian(lambda x: ao.kernel_logsumexp(x, y, kernel=kernel).sum())
    assert hessian(y).item() == pytest.approx(-3)


def test_a_power_of_0_is_1_in_the_log_sum():
    kernel = radial_kernel(lambda xp, s, *, p=0.0: xp.maximum(1 - s, 0) ** p)
    assert ao.kernel_logsumexp([[0.0], [2.0]], kernel=kernel) == pytest.approx(np.log(2))


def test_the_log_sum_is_finite_where_the_kernel_underflows(implementation):
    x, y = np.float32([[0.0]]), np.float32([[500.0], [501.0]])
    got = ao.vjp(ao.kernel_logsumexp, x, y, kernel=radial_kernel(matern))
    wanted = ao.vjp(ao.kernel_logsumexp, x, y, kernel=ao.matern, nu=1.5)
    np.testing.assert_allclose(got[0], wanted[0], rtol=1e-6)
    np.testing.assert_allclose(got[1](1.0), wanted[1](1.0), rtol=1e-5)


def test_a_point_outside_the_support_drops_out_of_the_log_sum(implementation):
    kernel = radial_kernel(lambda xp, s: xp.maximum(1 - s, 0) ** 2)
    value, pullback = ao.vjp(ao.kernel_logsumexp, [[0.0]], [[0.5], [3.0]], kernel=kernel)
    np.testing.assert_allclose([value[0], pullback(1.0)[0].item()], [2 * np.log(0.75), 2 / 0.75])


def test_a_sum_refuses_a_missing_or_unknown_option():
    kernel, x = radial_kernel(lambda xp, s, *, rate: xp.exp(-rate * s)), np.zeros((1, 1))
    with pytest.raises(TypeError, match="kernel_matmul: <lambda> needs rate"):
        ao.kernel_matmul(x, x, x, kernel=kernel)
    with pytest.raises(TypeError, match="nu is no option here; with <lambda>, pass rate"):
        ao.kernel_logsumexp(x, kernel=kernel, rate=1.0, nu=2.5)
