"""Pairwise ops keep their temporaries under four times inputs plus result, or 64 MB."""

import tracemalloc
import weakref

import numpy as np
import pytest

import arrayops as ao

# All offsets at once would take 200 MB or more in each of these.
SHAPES = {
    "square": ((500, 200), (500, 200)),
    "one-sided": ((20_000, 64), (40, 64)),
    "batched": ((200, 300), (30, 30, 300)),
}


def limit(*arrays):
    return max(4 * sum(each.nbytes for each in arrays), 64e6)


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_numpy(shapes, implementation, rng):
    x, y = (rng.standard_normal(shape, np.float32) for shape in shapes)
    options = {"length_scale": np.full(x.shape[-1], 9.0), "wrt": ("x", "y", "length_scale")}

    def run():
        value, pullback = ao.vjp(ao.matern, x, y, nu=0.5, **options)
        return value, *pullback(value)

    if implementation == "fused-cpu":
        run()  # compiling is no temporary
    tracemalloc.start()
    try:
        results = run()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept >= results[0].nbytes
    assert peak - kept < limit(x, y, results[0])


@pytest.mark.parametrize("path", ["backward", "func.grad", "create_graph", "jvp", "vmap"])
def test_torch(path):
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
        return ao.matern(x, length_scale=9.0).sum()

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
