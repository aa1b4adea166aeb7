"""Temporaries. A pairwise op keeps them under four times inputs plus result, or 64 MB."""

import tracemalloc
import weakref
from functools import partial

import numpy as np
import pytest

import arrayops as ao

# All offsets at once would take 200 MB or more in each of these.
SHAPES = {
    "square": ((500, 200), (500, 200)),
    "one-sided": ((20_000, 64), (40, 64)),
    "batched": ((200, 300), (30, 30, 300)),
}


KERNELS = {
    "matern": partial(ao.matern, length_scale=9.0),
    "logmatmulexp": lambda x: ao.logmatmulexp(x, x.T),
}


def limit(*arrays):
    return max(4 * sum(each.nbytes for each in arrays), 64e6)


def temporaries(op, *args, **options):
    """The most bytes that a call and its pullback hold besides their results; and the value."""

    if ao.explain(ao.sigmoid, 0.0).backend == "fused-cpu":
        ao.vjp(op, *args, **options)[1](1.0)  # compiling is no temporary
    tracemalloc.start()
    try:
        value, pullback = ao.vjp(op, *args, **options)
        forward = tracemalloc.get_traced_memory()[1] - value.nbytes
        gradients = pullback(value)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept >= gradients[0].nbytes
    return max(forward, peak - kept), value


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_matern(shapes, implementation, rng):
    x, y = (rng.standard_normal(shape, np.float32) for shape in shapes)
    options = {"length_scale": np.full(x.shape[-1], 9.0), "wrt": ("x", "y", "length_scale")}
    size, value = temporaries(ao.matern, x, y, nu=0.5, **options)
    assert size < limit(x, y, value)


@pytest.mark.parametrize("shapes", [*SHAPES.values(), ((1, 4_000_000), (1, 4_000_000))], ids=str)
def test_logmatmulexp(shapes, implementation, rng):
    a, b = (rng.standard_normal(shape, np.float32) for shape in shapes)
    size, value = temporaries(ao.logmatmulexp, a, b.mT, wrt=("a", "b"))
    assert size < limit(a, b, value)


@pytest.mark.parametrize("shape", [(1000, 1000), (1, 1_000_000)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_fused_cross_entropy_allocates_only_the_gradient(shape, dtype, rng):
    pytest.importorskip("numba")
    logits, labels = rng.standard_normal(shape).astype(dtype), rng.integers(1000, size=shape[0])
    options = {"weight": np.ones(shape[1], np.float32), "label_smoothing": 0.1, "ignore_index": 0}
    for given in ({}, options):
        assert temporaries(ao.cross_entropy, logits, labels, **given)[0] < logits.nbytes / 10


@pytest.mark.parametrize("name", ["gelu", "softmax", "logsumexp", "logcumsumexp", "layer_norm"])
def test_a_fused_op_allocates_its_results_and_a_few_rows(name, rng, monkeypatch):
    pytest.importorskip("numba")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    x = rng.standard_normal((4096, 2048), np.float32)
    options = {} if name == "gelu" else {"axis": 1}
    rows = 16
    if name == "layer_norm":  # each parameter's gradient has 64 partial sums
        options |= {"weight": x[0], "bias": x[1], "wrt": ("x", "weight", "bias")}
        rows += 2 * 64
    assert temporaries(getattr(ao, name), x, **options)[0] < rows * x[0].nbytes


@pytest.mark.parametrize("path", ["backward", "func.grad", "create_graph", "jvp", "vmap"])
@pytest.mark.parametrize("op", KERNELS)
def test_torch(op, path):
    torch = pytest.importorskip("torch")
    from torch.utils._python_dispatch import TorchDispatchMode

    class Meter(TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.peak, self.storages = 0, weakref.WeakSet()

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and not result._is_zerotensor():
                self.storages.add(result.untyped_storage())
                self.peak = max(self.peak, sum(each.nbytes() for each in self.storages))
            return result

    def loss(x):
        return KERNELS[op](x).sum()

    x = torch.linspace(0, 1, 300 * 200).reshape(300, 200).requires_grad_(path != "jvp")
    with Meter() as meter:
        if path == "func.grad":
            torch.func.grad(loss)(x)
        elif path == "vmap":
            torch.vmap(torch.func.grad(loss))(x.detach().reshape(25, 100, 24))
        elif path == "jvp":
            torch.func.jvp(loss, (x,), (x,))
        else:
            torch.autograd.grad(loss(x), x, create_graph=path == "create_graph")
    assert 1e6 < meter.peak < limit(x)


@pytest.mark.parametrize("op", [ao.cdist, ao.matern, lambda x: ao.logmatmulexp(x, x.T)])
def test_a_result_that_cannot_fit_is_refused_whole(op, library):
    x = library.xp.broadcast_to(library.array([[1.0]]), (2**25, 1))
    whole_size = rf"allocate (4\.00 PiB|{4 * 2**50} bytes)"
    with ao.use("portable"), pytest.raises((MemoryError, RuntimeError), match=whole_size):
        op(x)
