"""A user's row op, beside the same formula in torch."""

import inspect
import math
from types import SimpleNamespace

import numpy as np
import pytest

import arrayops as ao
from arrayops.extend import elementwise, rowwise

torch = pytest.importorskip("torch")


def along(function):
    return lambda x: function(x, -1, keepdim=True)


TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in ("exp", "sqrt", "log", "where")},
    **{name: along(getattr(torch, name)) for name in ("sum", "mean", "logsumexp")},
    max=along(torch.amax),
    min=along(torch.amin),
    softmax=lambda x, where=True: x.where(torch.as_tensor(where), -math.inf).softmax(-1),
    log_softmax=lambda x: x.log_softmax(-1),
    logcumsumexp=lambda x: x.logcumsumexp(-1),
    vector_norm=lambda x: x.norm(dim=-1, keepdim=True),
    layer_norm=lambda x, w, eps: torch.nn.functional.layer_norm(x, x.shape[-1:], eps=eps) * w,
    sigmoid=torch.sigmoid,
)
FORMULAS = {
    "surprise": lambda xp, ops, x, w: xp.sum(ops.softmax(x) * ops.log_softmax(x * w) ** 2),
    "range": lambda xp, ops, x, w: (x - xp.min(x)) / (xp.max(x * w) - xp.mean(w)),
    "sum": lambda xp, ops, x, w: xp.sum(x + w),
    "of row values": lambda xp, ops, x, w: x * ops.sigmoid(ops.logsumexp(x) * ops.vector_norm(w)),
    "scan": lambda xp, ops, x, w: ops.logcumsumexp(x) * w,
    "masked": lambda xp, ops, x, w: ops.softmax(x * w, where=x > xp.mean(x)),
    "affine": lambda xp, ops, x, w: ops.layer_norm(x, xp.sum(w), eps=0.5),
}


def pair(name):
    formula = FORMULAS[name]
    ours = rowwise(lambda xp, x, w: formula(xp, ao, x, w))
    return ours, lambda x, w: formula(TORCH, TORCH, *torch.broadcast_tensors(x, w)).squeeze(-1)


def outcomes(function, x, w):
    def gradients(x, w):
        return torch.func.grad(lambda *arrays: function(*arrays).sin().sum(), (0, 1))(x, w)

    leaves = x.clone().requires_grad_(), w.clone().requires_grad_()
    first = torch.autograd.grad((value := function(*leaves)).sin().sum(), leaves)
    tangent = torch.func.jvp(function, (x, w), (x.cos(), w.cos()))[1]
    return value, *first, tangent, *torch.func.jvp(gradients, (x, w), (x.cos(), w.cos()))[1]


@pytest.mark.parametrize("shapes", [[(3, 70), (70,)], [(3, 4), (3, 1)]], ids=str)
@pytest.mark.parametrize("name", FORMULAS)
def test_it_agrees_with_torch_to_second_order(name, shapes, rng):
    x, w = (torch.tensor(rng.standard_normal(shape)) for shape in shapes)
    ours, peer = pair(name)
    torch.testing.assert_close(outcomes(ours, x, w), outcomes(peer, x, w), rtol=1e-9, atol=1e-11)


def test_axes_and_keepdims(library, implementation, rng):
    ours, peer = pair("surprise")
    x = rng.standard_normal((4, 2, 3))
    got = ours(library.array(x, "float32"), 2.0, 0, keepdims=True)
    wanted = peer(torch.tensor(x).movedim(0, -1), torch.tensor(2.0))[None]
    np.testing.assert_allclose(library.read(got), wanted, rtol=1e-5)
    assert ours(x, x, axis=None) == pytest.approx(peer(*[torch.tensor(x).ravel()] * 2).item())
    assert str(inspect.signature(ours)) == "(x, w, axis=-1, *, keepdims=False, dtype=None)"
    with pytest.raises(ValueError, match="names 2 axes; name one"):
        pair("scan")[0](x, x, axis=(0, 1))


def test_a_discarded_row_or_entry_spoils_no_derivative(implementation):
    @rowwise
    def guarded(xp, x):
        total = xp.sum(xp.where(x > 0, xp.sqrt(x), 0))
        return xp.where(total > 0, x / total + ao.logsumexp(xp.log(abs(x))), x * x)

    x = torch.tensor([[0.0, -2.0], [4.0, -1.0]], dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(guarded(x).sum(), x, create_graph=True)
    np.testing.assert_allclose(gradient.detach(), [[0, -4], [0.5 - 3 / 16 + 0.4, 0.5 - 0.4]])
    (second,) = torch.autograd.grad(gradient.sum(), x)
    assert second[0].tolist() == [2, 2]
    assert second.isfinite().all()


def test_a_maximum_shares_its_gradient_and_keeps_a_nan(implementation):
    peak = rowwise(lambda xp, x: xp.max(x))
    value, pullback = ao.vjp(peak, np.array([[1.0, 3.0, 3.0], [1.0, np.nan, 2.0]]))
    np.testing.assert_array_equal(value, [3, np.nan])
    np.testing.assert_array_equal(pullback(1.0)[0][0], [0, 0.5, 0.5])


def test_a_gradient_is_a_new_array(implementation):
    grad = np.ones(2)
    (gradient,) = ao.vjp(rowwise(lambda xp, x: xp.sum(x)), np.ones((2, 3)))[1](grad)
    assert gradient.flags.writeable
    assert not np.shares_memory(gradient, grad)


@pytest.mark.parametrize("reduces", [False, True])
def test_a_given_vjp_serves_both_modes(reduces, rng):
    def formula(xp, x, w):
        return xp.sum(x * x * w) if reduces else x * xp.sum(x * w)

    def vjp(xp, grad, x, w):
        if reduces:
            return 2 * grad * x * w, grad * x * x
        return grad * xp.sum(x * w) + w * xp.sum(grad * x), x * xp.sum(grad * x)

    x, w = torch.tensor(rng.standard_normal((2, 3, 4)))
    wanted = outcomes(lambda x, w: formula(TORCH, x, w).squeeze(-1), x, w)
    torch.testing.assert_close(outcomes(rowwise(formula, vjp=vjp), x, w), wanted)
    doubled = rowwise(formula, vjp=lambda xp, grad, x, w: vjp(xp, 2 * grad, x, w))
    torch.testing.assert_close(outcomes(doubled, x, w)[3], 2 * wanted[3])


def test_it_calls_other_users_ops():
    square = elementwise(lambda xp, x: x * x)
    mean = rowwise(lambda xp, x, *, scale=1.0: scale * xp.mean(x))
    variance = rowwise(lambda xp, x, *, scale=1.0: mean(square(x - mean(x)), scale=scale))
    value, pullback = ao.vjp(variance, np.array([1.0, 2.0, 6.0]), scale=3.0)
    assert value == pytest.approx(14)
    np.testing.assert_allclose(pullback(1.0)[0], [-4, -2, 6])


def test_a_masked_entry_spoils_no_derivative(implementation):
    op = rowwise(lambda xp, x: ao.logsumexp(xp.log(x), where=x > 0))
    assert ao.vjp(op, np.array([0.0, 4.0]))[1](1.0)[0].tolist() == [0, 0.25]
