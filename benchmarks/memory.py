"""Measures the temporaries of a pairwise op on each path, beside a plain broadcast in torch.

Each path runs in a process of its own, which reads its peak resident size from Linux's /proc. Exits
with 1 if a path is over the limit: four times inputs plus result, or 64 MB.
"""

import multiprocessing
import os
import re
import sys
from functools import partial
from pathlib import Path

import torch

import arrayops as ao

POINTS, FEATURES = 1024, 128
LIMIT = max(4 * 4 * (2 * POINTS * FEATURES + POINTS**2), 64e6)
PEER = "torch: broadcast, autograd"


def matern(x, y, scale):
    return ao.matern(x, y, length_scale=scale)


def broadcast_matern(x, y, scale):
    z = 5**0.5 * ((x[:, None] - y) / scale).square().sum(-1).sqrt()
    return (1 + z + z * z / 3) * torch.exp(-z)


def on_numpy(*tensors):
    x, y, scale = (each.detach().numpy() for each in tensors)
    kernel, pullback = ao.vjp(ao.matern, x, y, length_scale=scale, wrt=("x", "y", "length_scale"))
    return kernel, *pullback(kernel)


def autograd(function, *tensors):
    kernel = function(*tensors)
    return kernel, *torch.autograd.grad(kernel, tensors, kernel.detach())


def double_backward(*tensors):
    kernel = matern(*tensors)
    gradients = torch.autograd.grad(kernel, tensors, kernel.detach(), create_graph=True)
    return kernel, *gradients, *torch.autograd.grad(gradients, tensors, tensors)


def forward_mode(*tensors):
    tensors = tuple(each.detach() for each in tensors)
    return torch.func.jvp(matern, tensors, tensors)


def mapped_gradient(x, y, scale):
    gradient = torch.func.grad(lambda x: matern(x, y.detach(), scale.detach()).sum())
    return (torch.vmap(gradient)(x.detach().reshape(32, -1, FEATURES)),)


# name: the implementation to prefer, and a function that makes the call
PATHS = {
    PEER: ("portable", lambda: partial(autograd, broadcast_matern)),
    "NumPy, fused: `vjp`": ("fused-cpu", lambda: on_numpy),
    "NumPy, portable: `vjp`": ("portable", lambda: on_numpy),
    "torch, fused: autograd": ("fused-cpu", lambda: partial(autograd, matern)),
    "torch, portable: autograd": ("portable", lambda: partial(autograd, matern)),
    "torch: double backward": ("fused-cpu", lambda: double_backward),
    "torch: `func.jvp`": ("fused-cpu", lambda: forward_mode),
    "torch: `vmap` of `func.grad`": ("fused-cpu", lambda: mapped_gradient),
    "torch: `compile`, autograd": (
        "portable",
        lambda: partial(autograd, torch.compile(matern, fullgraph=True)),
    ),
}


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def temporaries(name):
    implementation, make = PATHS[name]
    call = make()
    x, y = torch.randn(2, POINTS, FEATURES, generator=torch.Generator().manual_seed(0))
    tensors = [each.requires_grad_() for each in (x, y, torch.full((FEATURES,), 16.0))]
    with ao.use(implementation):
        call(*tensors)  # compiling is no temporary
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = resident("VmRSS")
        results = call(*tensors)
    return max(resident("VmHWM") - before - sum(each.nbytes for each in results), 0)


def main():
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # so that a freed array leaves the process
    print(
        f"Matérn 5/2, {POINTS}×{POINTS}, d={FEATURES}, float32; the limit is {LIMIT / 1e6:.0f} MB."
    )
    print("\n| path | temporaries, MB | of the broadcast's |\n|---|---|---|")
    sizes = {}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in PATHS:
            size = sizes[name] = pool.apply(temporaries, (name,))
            print(f"| {name} | {size / 1e6:.0f} | {size / sizes[PEER]:.3f} |", flush=True)
    return any(size > LIMIT for name, size in sizes.items() if name != PEER)


if __name__ == "__main__":
    sys.exit(main())
