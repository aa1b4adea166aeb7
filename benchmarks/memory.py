"""Measures the temporaries of the pairwise ops on each path, beside a plain broadcast in torch.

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


def broadcast_logmatmulexp(a, b):
    return (a[..., None] + b).logsumexp(1)


def draw(op):
    """The op's differentiable arguments, by name."""
    x, y = torch.randn(2, POINTS, FEATURES, generator=torch.Generator().manual_seed(0))
    if op == "logmatmulexp":
        return {"a": x, "b": y.T.contiguous()}
    return {"x": x, "y": y, "length_scale": torch.full((FEATURES,), 16.0)}


# name: ours, and the plain broadcast
OPS = {
    "matern": (matern, broadcast_matern),
    "logmatmulexp": (ao.logmatmulexp, broadcast_logmatmulexp),
}


def on_numpy(op, named):
    first, second, *scale = (each.detach().numpy() for each in named.values())
    options = dict(zip(["length_scale"], scale, strict=False))
    value, pullback = ao.vjp(getattr(ao, op), first, second, wrt=tuple(named), **options)
    return value, *pullback(value)


def autograd(function, *tensors):
    value = function(*tensors)
    return value, *torch.autograd.grad(value, tensors, value.detach())


def double_backward(function, *tensors):
    value = function(*tensors)
    gradients = torch.autograd.grad(value, tensors, value.detach(), create_graph=True)
    return value, *gradients, *torch.autograd.grad(gradients, tensors, tensors)


def forward_mode(function, *tensors):
    tensors = tuple(each.detach() for each in tensors)
    return torch.func.jvp(function, tensors, tensors)


def mapped_gradient(function, *tensors):
    first, *others = (each.detach() for each in tensors)
    gradient = torch.func.grad(lambda x: function(x, *others).sum())
    return (torch.vmap(gradient)(first.reshape(32, -1, FEATURES)),)


def compiled(function, *tensors):
    return autograd(torch.compile(function, fullgraph=True), *tensors)


# name: the implementation to prefer, and how to make the call
PATHS = {
    PEER: ("portable", autograd),
    "NumPy, fused: `vjp`": ("fused-cpu", on_numpy),
    "NumPy, portable: `vjp`": ("portable", on_numpy),
    "torch, fused: autograd": ("fused-cpu", autograd),
    "torch, portable: autograd": ("portable", autograd),
    "torch: double backward": ("fused-cpu", double_backward),
    "torch: `func.jvp`": ("fused-cpu", forward_mode),
    "torch: `vmap` of `func.grad`": ("fused-cpu", mapped_gradient),
    "torch: `compile`, autograd": ("portable", compiled),
}


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def temporaries(op, name):
    implementation, path = PATHS[name]
    named = {key: each.requires_grad_() for key, each in draw(op).items()}
    args = (op, named) if path is on_numpy else (OPS[op][name == PEER], *named.values())
    with ao.use(implementation):
        size, results = peak_of(path, *args)
    return max(size - sum(each.nbytes for each in results), 0)


def peak_of(function, *args):
    """How much memory a call adds at most, and its results."""
    function(*args)  # compiling is no temporary
    return peak_growth(partial(function, *args))


def peak_growth(function):
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    results = function()
    return resident("VmHWM") - before, results


def chosen_tokens():
    """The memory for float32 log-probabilities of bfloat16 logits, with the gradient."""
    logits = torch.randn(512, 50257).bfloat16().requires_grad_()
    options = {"reduction": "none", "dtype": torch.float32}
    return peak_of(autograd, lambda x: -ao.cross_entropy(x, torch.arange(512), **options), logits)[
        0
    ]


def main():
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # so that a freed array leaves the process
    print(f"{POINTS}×{POINTS} pairs of {FEATURES} float32; the limit is {LIMIT / 1e6:.0f} MB.")
    print("\n| temporaries, MB (of the broadcast's) |", *(f"`{op}` |" for op in OPS))
    print("|---" * (1 + len(OPS)) + "|")
    sizes = {}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in PATHS:
            sizes[name] = {op: pool.apply(temporaries, (op, name)) for op in OPS}
            cells = (
                f"{n / 1e6:.0f} ({n / sizes[PEER][op]:.3f}) |" for op, n in sizes[name].items()
            )
            print(f"| {name} |", *cells, flush=True)
        tokens = pool.apply(chosen_tokens)
    print(f"\nChosen-token log-probabilities, 512×50257: {tokens / 1e6:.0f} MB; the target is 60.")
    return tokens > 60e6 or any(
        max(row.values()) > LIMIT for name, row in sizes.items() if name != PEER
    )


if __name__ == "__main__":
    sys.exit(main())
