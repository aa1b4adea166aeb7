"""Times the sums over pairs beside KeOps, GPyTorch, POT and torch, and measures their memory.

A ratio is the peer's time over ours. Exits with 1 if a target is missed. KeOps needs g++.
"""

import argparse
import ctypes
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import gpytorch
import numpy as np
import ot
import torch
from memory import peak_growth
from pykeops.torch import LazyTensor
from tables import judge, print_verdicts, ratio
from timing import race
from torch.nn import functional

import arrayops as ao

POINTS, MANY_POINTS, SCALE = 10_000, 100_000, 1.5
TOKENS, CLASSES, FEATURES = 2048, 50_257, 768


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def versus(label, target, ours, peer, is_checked=True):
    judge(label, ratio(race({"ours": ours, "peer": peer}, is_checked)), target)


def cost(label, most, ours, other):
    judge(label, 1 / ratio(race({"ours": ours, "other": other}, False)), most, is_most=True)


def with_keops(x, y, v):
    z = (LazyTensor(x[:, None]) - LazyTensor(y[None])).sqnorm2().sqrt() * (5**0.5 / SCALE)
    return ((1 + z + z * z / 3) * (-z).exp()) @ v


def kernel_products():
    v, columns = draw(POINTS), draw(POINTS, 16)
    for features in (3, 8):
        x, y = draw(2, POINTS, features)
        ours = partial(ao.kernel_matmul, x, y, v, length_scale=SCALE)
        versus(
            f"Matérn 5/2 times a vector, d={features}, over KeOps",
            15,
            ours,
            partial(with_keops, x, y, v),
        )

    kernel = gpytorch.kernels.MaternKernel(nu=2.5, ard_num_dims=features)
    kernel.lengthscale = SCALE

    def gradients(product):
        leaves = x.detach().requires_grad_(), y.detach().requires_grad_()
        return torch.autograd.grad(product(*leaves), (*leaves, kernel.raw_lengthscale), v)[0]

    def dense(x, y):
        return kernel(x, y).to_dense() @ v

    with torch.no_grad():
        versus("The same at d=8, over GPyTorch", 20, ours, partial(dense, x, y))
    versus(
        "With gradients in points and scales, over GPyTorch",
        10,
        partial(gradients, lambda x, y: ao.kernel_matmul(x, y, v, length_scale=kernel.lengthscale)),
        partial(gradients, dense),
    )
    x, y, columns = x.numpy(), y.numpy(), columns.numpy()
    ours = partial(ao.kernel_matmul, x, y, columns)
    versus(
        "Times 16 columns, over our dense kernel and BLAS",
        1,
        ours,
        lambda: ao.matern(x, y) @ columns,
    )


def sinkhorn():
    (x, y), epsilon = draw(2, POINTS, 3).numpy(), 0.1
    masses, scale = np.full(POINTS, 1 / POINTS, np.float32), (epsilon / 2) ** 0.5

    def ours():
        log_u = np.log(masses) - ao.kernel_logsumexp(x, y, 0 * masses, length_scale=scale)
        return np.log(masses) - ao.kernel_logsumexp(y, x, log_u, length_scale=scale)

    def peer():
        options = {"numIterMax": 1, "isLazy": True, "warn": False}
        return ot.bregman.empirical_sinkhorn(x, y, epsilon, masses, masses, **options)[1]

    versus("A Sinkhorn iteration, over POT's lazy solver", 15, ours, peer)


def dense_kernels():
    (x, y), grad = draw(2, 2048, 8), draw(2048, 2048)
    kernel = gpytorch.kernels.MaternKernel(nu=2.5)
    kernel.lengthscale = SCALE

    def gradient(matrix):
        return torch.autograd.grad(matrix(), kernel.raw_lengthscale, grad)[0]

    versus(
        "Dense Matérn with the scale's gradient, over GPyTorch",
        8,
        partial(gradient, lambda: ao.matern(x, y, length_scale=kernel.lengthscale)),
        partial(gradient, lambda: kernel(x, y).to_dense()),
    )
    tangent = partial(ao.jvp, ao.matern, (x, y), (y,), length_scale=SCALE)
    value = partial(ao.matern, x, y, length_scale=SCALE)
    cost("Its `jvp`, in times the value's time", 4, lambda: tangent()[1], value)
    wide = draw(3000, 256).numpy()
    label = "`cdist(x)` at d=256, over `cdist(x, x)`"
    versus(label, 1, partial(ao.cdist, wide), partial(ao.cdist, wide, wide))


def log_products():
    matrix, vector = draw(2048, 2048).numpy(), draw(2048).numpy()
    label = "`logmatmulexp` of a matrix and a vector, over `logsumexp`"
    versus(
        label,
        1,
        partial(ao.logmatmulexp, matrix, vector),
        lambda: ao.logsumexp(matrix + vector, -1),
    )
    a, b = draw(2, 512, 512).numpy()

    def shifted():
        rows, columns = a.max(1, keepdims=True), b.max(0)
        return np.log(np.exp(a - rows) @ np.exp(b - columns)) + rows + columns

    cost(
        "`logmatmulexp`, 512³, in times a shifted product's time",
        4,
        partial(ao.logmatmulexp, a, b),
        shifted,
    )


def layer(dtype, tokens=TOKENS):
    hidden = draw(tokens, FEATURES).to(dtype).requires_grad_()
    weight = torch.empty(CLASSES, FEATURES, dtype=dtype).normal_(0, 0.03).requires_grad_()
    return hidden, weight, torch.arange(tokens) * 7 % CLASSES


def with_backward(loss, hidden, weight, labels):
    return torch.autograd.grad(loss(hidden, weight, labels), (hidden, weight))[0]


def linear_losses():
    chunked = torch.nn.LinearCrossEntropyOptions()
    losses = {
        "ours": ao.linear_cross_entropy,
        "plain product and loss": lambda h, w, labels: functional.cross_entropy(h @ w.T, labels),
        "`linear_cross_entropy`": partial(functional.linear_cross_entropy, options=chunked),
    }
    for dtype in ("float32", "bfloat16"):
        arrays = layer(getattr(torch, dtype))
        seconds = race({name: partial(with_backward, f, *arrays) for name, f in losses.items()})
        for name in [*losses][1:]:
            label = f"`linear_cross_entropy`, {dtype}, over torch's {name}"
            judge(label, seconds[name] / seconds["ours"], 1)


def growth_of(call):
    ctypes.CDLL(None).malloc_trim(0)  # or the call could hide in memory that was freed before it
    return peak_growth(call)[0]


def megabytes(name):
    """What a forward and backward pass takes beyond its inputs. This runs in a new process."""
    if name in ("float32", "bfloat16"):
        dtype = getattr(torch, name)
        with_backward(ao.linear_cross_entropy, *layer(dtype, 300))  # compiles the kernels
        hidden, weight, labels = layer(dtype)
        growth = growth_of(partial(with_backward, ao.linear_cross_entropy, hidden, weight, labels))
        return (growth - hidden.nbytes - weight.nbytes - 4 * weight.numel()) / 1e6

    def both(count):
        (x, y), v = draw(2, MANY_POINTS, 3).numpy()[:, :count], draw(MANY_POINTS).numpy()[:count]
        call = partial(ao.vjp, getattr(ao, name), x, y, v, wrt=("x", "y"))
        return growth_of(lambda: call()[1](v))

    both(3000)
    return both(MANY_POINTS) / 1e6


def memory():
    for name in ("kernel_matmul", "kernel_logsumexp"):
        in_new_process(f"`{name}` on 100,000 points, with backward", name)
    # glibc would keep the freed tiles while the backward pass allocates the gradients.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    for name in ("float32", "bfloat16"):
        label = f"`linear_cross_entropy`, {name}, beyond its gradients and one float32 copy"
        in_new_process(label, name)


def in_new_process(label, name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        judge(label, pool.submit(megabytes, name).result(), 64, " MB", is_most=True)


PARTS = {
    each.__name__: each
    for each in (kernel_products, sinkhorn, dense_kernels, log_products, linear_losses, memory)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="run only these")
    for part in parser.parse_args().part or PARTS:
        PARTS[part]()
    sys.exit(print_verdicts())
