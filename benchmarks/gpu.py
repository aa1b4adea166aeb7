"""Times fused-cuda beside a device copy, torch, CuPy and GPyTorch, and prints ratios.

An array has 256 MB or, to show the cost of a call, 1 MB. The contenders take turns on the same
data, and a time includes any wait for Python. Exits with 1 if a target is missed; the targets are
meant for an H100.
"""

import statistics
import sys
from functools import partial

import cupy
import cupyx.scipy.special
import gpytorch
import torch
from torch.nn import functional
from transformer import OURS, TORCH, torch_step

import arrayops as ao

DEVICE, BYTES, SMALL_BYTES, ROUNDS, CALLS = "cuda", 2**28, 2**20, 5, 10
ROW_LENGTHS = (128, 1001, 1024, 4096, 32768, 50257, 128256)

ELEMENTWISE = {
    "softplus": functional.softplus,
    "sigmoid": torch.sigmoid,
    "selu": torch.selu,
    "gelu": functional.gelu,
    "leaky_relu": functional.leaky_relu,
    "safe_sqrt": torch.sqrt,
}
ROWWISE = {"softmax": torch.softmax, "log_softmax": torch.log_softmax, "logsumexp": torch.logsumexp}


def milliseconds(call):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / CALLS


def race(label, ours, peers):
    """Print our time, and our speed over each peer's. `peers` has each one's call and target."""
    result = ours()
    for name, (call, _) in peers.items():
        if name != "copy":
            torch.testing.assert_close(torch.as_tensor(call()), result, rtol=0.05, atol=0.05)
    calls = [ours, *(call for call, _ in peers.values())]
    rounds = [[*map(milliseconds, calls)] for _ in range(ROUNDS)]
    our_time, *times = map(statistics.median, zip(*rounds, strict=True))
    cells, misses = [], 0
    for (name, (_, target)), time in zip(peers.items(), times, strict=True):
        is_missed = time / our_time < target
        cells.append(f"{name} {time / our_time:.2f}×" + f" (MISSED {target}×)" * is_missed)
        misses += is_missed
    print(f"| {label} | {our_time:.3f} | {', '.join(cells)} |", flush=True)
    return misses


def fused(op, *args, **options):
    explanation = ao.explain(op, *args, **options)
    if explanation.backend != "fused-cuda":
        sys.exit(str(explanation))
    return partial(op, *args, **options)


def gradient(function, x, *args):
    """A forward and a backward pass."""
    leaf = x.detach().requires_grad_()
    torch.manual_seed(1)  # the same cotangent for each contender
    grad = torch.rand_like(function(x, *args))
    return lambda: torch.autograd.grad(function(leaf, *args), leaf, grad)[0]


def rows_of(flat, length):
    return flat[: len(flat) // length * length].view(-1, length)


def losses(dtype):
    flat = torch.randn(BYTES // dtype.itemsize, dtype=dtype, device=DEVICE)
    for length in (50257, 128256):
        x = rows_of(flat, length)
        labels = torch.randint(length, x.shape[:1], device=DEVICE)
        fused(ao.cross_entropy, x, labels)
        peers = {"torch": (gradient(functional.cross_entropy, x, labels), 1)}
        label = f"`cross_entropy`, {name_of(dtype)}, rows of {length}, with backward"
        yield race(label, gradient(ao.cross_entropy, x, labels), peers)


def small_arrays(dtype):
    x = torch.randn(SMALL_BYTES // dtype.itemsize, dtype=dtype, device=DEVICE).view(-1, 1024)
    for name, args in (("gelu", ()), ("softmax", (-1,))):
        op, peer, label = (
            getattr(ao, name),
            (ELEMENTWISE | ROWWISE)[name],
            f"`{name}`, {name_of(dtype)}, 1 MB",
        )
        yield race(label, fused(op, x, *args), {"torch": (partial(peer, x, *args), 1)})
        peers = {"torch": (gradient(peer, x, *args), 1)}
        yield race(f"{label}, with backward", gradient(op, x, *args), peers)


def training_steps():
    for mode in ("eager", "autocast", "bfloat16", "compiled"):
        ours, peer = (torch_step(mode, ops, DEVICE) for ops in (OURS, TORCH))
        yield race(f"a training step, {mode}", ours, {"torch": (peer, 1)})


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def activations(dtype):
    flat = torch.randn(BYTES // dtype.itemsize, dtype=dtype, device=DEVICE)
    copy = partial(torch.empty_like(flat).copy_, flat)
    kind = name_of(dtype)
    for name, peer in ELEMENTWISE.items():
        op, x = getattr(ao, name), flat.abs() + 1 if name == "safe_sqrt" else flat
        peers = {"copy": (copy, 0.85), "torch": (partial(peer, x), 1)}
        yield race(f"`{name}`, {kind}", fused(op, x), peers)
        yield race(
            f"`{name}`, {kind}, with backward", gradient(op, x), {"torch": (gradient(peer, x), 1)}
        )
    for name, peer in ROWWISE.items():
        op = getattr(ao, name)
        for length in ROW_LENGTHS:
            x = rows_of(flat, length)
            peers = {"torch": (partial(peer, x, -1), 1)}
            if name == "softmax":
                peers["copy"] = copy, 0.85
            if name == "softmax" and dtype == torch.float32:
                peers["CuPy"] = partial(cupyx.scipy.special.softmax, cupy.asarray(x), axis=-1), 3
            yield race(f"`{name}`, {kind}, rows of {length}", fused(op, x, -1), peers)
        x = flat.view(-1, 4096)
        yield race(
            f"`{name}`, {kind}, axis 0", fused(op, x, 0), {"torch": (partial(peer, x, 0), 1)}
        )
        peers = {"torch": (gradient(peer, x, -1), 1)}
        yield race(f"`{name}`, {kind}, with backward", gradient(op, x, -1), peers)


@torch.no_grad()
def pairwise():
    x, y = torch.randn((2, int((BYTES // 4) ** 0.5), 8), device=DEVICE)
    kernel = gpytorch.kernels.MaternKernel(nu=2.5).to(DEVICE)
    kernel.lengthscale = 1.5
    peers = {"GPyTorch": (lambda: kernel(x, y).to_dense(), 5)}
    yield race("`matern`, ν=5/2, d=8", fused(ao.matern, x, y, length_scale=1.5), peers)
    yield race("`cdist`, d=8", fused(ao.cdist, x, y), {"torch": (partial(torch.cdist, x, y), 1)})


def main():
    versions = ", ".join(f"{each.__name__} {each.__version__}" for each in (torch, cupy, gpytorch))
    print(f"{torch.cuda.get_device_name()}; {versions}\n")
    print("| work | ours, ms | the peer's time over ours |\n|---|---|---|")
    torch.manual_seed(0)
    parts = [
        part(dtype)
        for dtype in (torch.float32, torch.bfloat16)
        for part in (activations, losses, small_arrays)
    ]
    misses = sum(sum(part) for part in (*parts, pairwise(), training_steps()))
    print(f"\n{misses} targets missed")
    return misses > 0


if __name__ == "__main__":
    sys.exit(main())
