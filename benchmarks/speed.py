"""Times arrayops beside torch, jitted JAX, SciPy and GPyTorch, and prints ratios.

The contenders take turns on the same data, so that a change in the machine's load reaches all of
them. Exits with 1 if a target is missed.
"""

import os
import platform
import statistics
import sys
import time
from functools import partial

import gpytorch
import jax
import ml_dtypes
import numpy as np
import scipy.spatial
import scipy.special
import torch

import arrayops as ao

ROUNDS = 15
TURN_SECONDS = 0.04
REST_SECONDS = 0.02  # lets the last contender's idle threads stop spinning

# name: torch's, JAX's and SciPy's function
PEERS = {
    "softplus": (torch.nn.functional.softplus, jax.nn.softplus, scipy.special.softplus),
    "selu": (torch.selu, jax.nn.selu, None),
    "softmax": (
        partial(torch.softmax, dim=-1),
        jax.nn.softmax,
        partial(scipy.special.softmax, axis=-1),
    ),
    "log_softmax": (
        partial(torch.log_softmax, dim=-1),
        jax.nn.log_softmax,
        partial(scipy.special.log_softmax, axis=-1),
    ),
}


def race(contenders):
    """Each contender's median seconds for a call, once all are shown to compute the same thing."""
    results = {name: as_float32(call()) for name, call in contenders.items()}
    for name, result in results.items():
        np.testing.assert_allclose(result, results["ours"], rtol=0.05, atol=0.02, err_msg=name)
    seconds = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            time.sleep(REST_SECONDS)
            call()
            turn, end = [], time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end:
                call()
                turn.append(time.perf_counter() - start)
            seconds[name].append(statistics.median(turn))
    return {name: statistics.median(each) for name, each in seconds.items()}


def as_float32(x):
    return x.float().numpy() if isinstance(x, torch.Tensor) else np.asarray(x, np.float32)


def fused(op, *args, **options):
    explanation = ao.explain(op, *args, **options)
    if explanation.backend != "fused-cpu":
        sys.exit(str(explanation))
    return partial(op, *args, **options)


def row(label, seconds, peers):
    ratios = [f"{seconds[p] / seconds['ours']:.2f}×" if p in seconds else "–" for p in peers]
    print(f"| {label} | {seconds['ours'] * 1e3:.2f} | {' | '.join(ratios)} |", flush=True)


def header(title, peers):
    print(f"\n| {title} | ours, ms | {' | '.join(peers)} |\n|{'---|' * (len(peers) + 2)}")


def activations(rng):
    """Our speed over the faster of torch and JAX, for each op and dtype."""
    peers, ratios = ("torch", "JAX", "SciPy"), []
    header("1024×1024", peers)
    for dtype in (np.float32, ml_dtypes.bfloat16):
        x = (3 * rng.standard_normal((1024, 1024))).astype(dtype)
        tensor = torch.from_numpy(as_float32(x)).to(getattr(torch, x.dtype.name))
        on_jax = jax.numpy.asarray(x)
        for name, (in_torch, in_jax, in_scipy) in PEERS.items():
            jitted = jax.jit(in_jax)
            contenders = {
                "ours": fused(getattr(ao, name), x),
                "torch": partial(in_torch, tensor),
                "JAX": lambda f=jitted, x=on_jax: f(x).block_until_ready(),
            }
            if in_scipy and dtype is np.float32:
                contenders["SciPy"] = partial(in_scipy, x)
            seconds = race(contenders)
            row(f"`{name}`, {x.dtype}", seconds, peers)
            ratios.append(min(seconds["torch"], seconds["JAX"]) / seconds["ours"])
    return ratios


@torch.no_grad()
def pairwise(rng):
    """Our Matérn's speed over GPyTorch's."""
    peers = ("GPyTorch", "torch", "SciPy")
    header("2048×2048, d=8, float32", peers)
    x, y = rng.standard_normal((2, 2048, 8), np.float32)
    tensors = torch.from_numpy(x), torch.from_numpy(y)
    kernel = gpytorch.kernels.MaternKernel(nu=2.5)
    kernel.lengthscale = 1.5
    matern = race(
        {
            "ours": fused(ao.matern, x, y, nu=2.5, length_scale=1.5),
            "GPyTorch": lambda: kernel(*tensors).to_dense(),
        }
    )
    row("`matern`, ν=5/2", matern, peers)
    cdist = {
        "ours": fused(ao.cdist, x, y),
        "torch": partial(torch.cdist, *tensors),
        "SciPy": partial(scipy.spatial.distance.cdist, x, y),
    }
    row("`cdist`", race(cdist), peers)
    return matern["GPyTorch"] / matern["ours"]


def main():
    versions = ", ".join(f"{m.__name__} {m.__version__}" for m in (torch, jax, scipy, gpytorch))
    print(f"{platform.machine()}, {os.cpu_count()} CPUs; {versions}")
    print("A ratio is the peer's time over ours.")
    rng = np.random.default_rng(0)
    ratios = activations(rng)
    targets = [
        ("Geometric mean over the faster of torch and JAX", statistics.geometric_mean(ratios), 1.3),
        ("Least of those ratios", min(ratios), 0.7),
        ("Matérn over GPyTorch", pairwise(rng), 5),
    ]
    print()
    for label, ratio, target in targets:
        print(f"{label}: {ratio:.2f}× (target {target}×: {'met' if ratio >= target else 'MISSED'})")
    return any(ratio < target for _, ratio, target in targets)


if __name__ == "__main__":
    sys.exit(main())
