"""A backward pass starts from the row statistics that the forward pass saved."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrayops as ao
from arrayops._definition import OPS
from arrayops.plugin import ArraySpec, Tracer

pytest.importorskip("numba")

ROW = {"axis": (-1,), "where": None}
LOSS = ROW | {"weight": None, "ignore_index": None, "label_smoothing": 0.0, "reduced_ndim": 2}
CALLS = {
    "softmax": lambda x: ao.softmax(x),
    "layer_norm": lambda x: ao.layer_norm(x, x[0]),
    "signed": lambda x: ao.logsumexp(x, -1, b=x, return_sign=True)[0],
    "cross_entropy": lambda x: ao.cross_entropy(x, [3, -1, 99], ignore_index=-1),
}


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("logsumexp", ROW | {"b": None, "keepdims": False, "return_sign": False}),
        ("cross_entropy", LOSS | {"reduction": "none"}),
    ],
)
def test_a_gradient_then_takes_one_pass(op, options):
    def reductions(direction):
        specs = {OPS[op].data[0]: ArraySpec((3, 100), "float32")}
        specs |= dict.fromkeys(OPS[op].labels, ArraySpec((3, 1), "int64"))
        ((job, views),) = OPS[op].lower(specs, options, direction, OPS[op].data).steps
        dtypes = [specs[source].dtype if source in specs else "float32" for source, _ in views]
        graph = job.graph(dtypes, [shape[-1] > 1 for _, shape in views])
        return [i for i in graph.needed(graph.outputs) if graph.nodes[i].op in Tracer.reductions]

    assert reductions("vjp")
    assert not reductions("backward")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_torch_frees_them_and_a_second_backward_pass_gives_the_same_bits(call, rng):
    torch = pytest.importorskip("torch")
    x = torch.tensor(rng.standard_normal((3, 100), np.float32), requires_grad=True)
    y = call(x)
    assert y.grad_fn.statistics
    first = torch.autograd.grad(y, x, y.detach(), retain_graph=True)[0]
    assert not y.grad_fn.statistics
    assert_array_equal(torch.autograd.grad(y, x, y.detach())[0], first)
    assert not ao.softmax(x[:, :8]).grad_fn.statistics


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_second_derivative_does_not_take_them_for_constants(call, rng):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    x = rng.uniform(0.5, 2, (3, 100)).astype(np.float32)

    def loss(x):
        return (call(x) ** 2).sum()

    def on_torch():
        return torch.autograd.functional.vhp(loss, torch.tensor(x), torch.tensor(x[::-1].copy()))[1]

    with ao.use("portable"):
        wanted = on_torch()
    on_jax = jax.jit(lambda x, v: jax.jvp(jax.grad(loss), (x,), (v,))[1])(x, x[::-1])
    for got in (on_torch(), on_jax):
        assert_allclose(got, wanted, atol=1e-4 * float(abs(wanted).max()))


def test_they_pass_through_jit_and_vmap(rng):
    jax = pytest.importorskip("jax")
    x, grads = rng.standard_normal((2, 2, 3, 100), np.float32)

    def gradient(x, grad):
        return jax.vjp(ao.softmax, x)[1](grad)[0]

    assert "backward of softmax" in str(jax.make_jaxpr(gradient)(x, grads))
    assert_array_equal(jax.jit(jax.vmap(gradient))(x, grads), ao.vjp(ao.softmax, x)[1](grads)[0])
    wanted = [ao.vjp(ao.softmax, x[0])[1](grad)[0] for grad in grads]
    assert_array_equal(jax.jit(jax.vmap(gradient, (None, 0)))(x[0], grads), wanted)


def test_a_compiled_graph_gets_them_even_from_a_backend_that_has_none(rng):
    torch = pytest.importorskip("torch")

    class OnlyValues:
        @ao.hookimpl
        def arrayops_implementation(self, request):
            is_served = (request.op, request.direction) == ("softmax", "value")
            return (lambda x, **options: torch.softmax(x, -1)) if is_served else None

    x = torch.tensor(rng.standard_normal((3, 100), np.float32), requires_grad=True)
    (wanted,) = torch.autograd.grad(ao.softmax(x), x, x)
    compiled = torch.compile(lambda x: ao.softmax(x), backend="aot_eager", fullgraph=True)
    assert_array_equal(torch.autograd.grad(compiled(x), x, x)[0], wanted)
    ao.register_backend(OnlyValues(), name="only values")
    try:
        assert_allclose(torch.autograd.grad(compiled(x), x, x)[0], wanted, atol=1e-7)
    finally:
        ao.unregister_backend("only values")
