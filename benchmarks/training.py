"""Times one training step of a small transformer, with our ops and with torch's or JAX's.

A ratio is the peer's time over ours. Exits with 1 if a target is missed.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import torch
from tables import judge, print_verdicts, ratio
from timing import race
from torch.nn import functional

import arrayops as ao

BATCH, LENGTH, WIDTH, HEADS, LAYERS, VOCABULARY = 4, 128, 128, 4, 2, 4096
IGNORED, SMOOTHING = -100, 0.1
LOSS_OPTIONS = {"ignore_index": IGNORED, "label_smoothing": SMOOTHING}


def jax_loss(logits, labels):
    log_p, counts = jax.nn.log_softmax(logits.astype("float32")), labels != IGNORED
    chosen = jnp.take_along_axis(log_p, jnp.where(counts, labels, 0)[..., None], -1)[..., 0]
    return -jnp.mean((1 - SMOOTHING) * chosen + SMOOTHING * log_p.mean(-1), where=counts)


OURS = SimpleNamespace(
    norm=ao.layer_norm,
    gelu=ao.gelu,
    softmax=lambda x, mask: ao.softmax(x, where=mask),
    loss=lambda logits, labels: ao.cross_entropy(logits, labels, **LOSS_OPTIONS),
)
TORCH = SimpleNamespace(
    norm=lambda x, weight, bias: functional.layer_norm(x, (WIDTH,), weight, bias),
    gelu=functional.gelu,
    softmax=lambda x, mask: x.masked_fill(~mask, -torch.inf).softmax(-1),
    loss=lambda x, y: functional.cross_entropy(x.flatten(0, 1), y.flatten(), **LOSS_OPTIONS),
)
JAX = SimpleNamespace(
    norm=lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
    gelu=partial(jax.nn.gelu, approximate=False),
    softmax=lambda x, mask: jax.nn.softmax(x, where=mask),
    loss=jax_loss,
)


def initial_weights():
    shapes = {"tokens": (VOCABULARY, WIDTH), "places": (LENGTH, WIDTH), "head": (WIDTH, VOCABULARY)}
    for layer in range(LAYERS):
        shapes |= {f"qkv {layer}": (WIDTH, 3 * WIDTH), f"mix {layer}": (WIDTH, WIDTH)}
        shapes |= {f"up {layer}": (WIDTH, 4 * WIDTH), f"down {layer}": (4 * WIDTH, WIDTH)}
    rng = np.random.default_rng(0)
    weights = {name: 0.05 * rng.standard_normal(each, np.float32) for name, each in shapes.items()}
    for norm in range(2 * LAYERS + 1):
        weights |= {f"gain {norm}": np.ones(WIDTH, "f4"), f"bias {norm}": np.zeros(WIDTH, "f4")}
    return weights


def batch(length):
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(BATCH, length + 1))
    labels = tokens[:, 1:].copy()
    labels[0, length // 2 :] = IGNORED
    return tokens[:, :-1].copy(), labels, np.tri(length, dtype=bool)


def loss_of(ops, weights, tokens, labels, mask):
    def norm(x, index):
        return ops.norm(x, weights[f"gain {index}"], weights[f"bias {index}"])

    x = weights["tokens"][tokens] + weights["places"][: tokens.shape[1]]
    for layer in range(LAYERS):
        qkv = norm(x, 2 * layer) @ weights[f"qkv {layer}"]
        qkv = qkv.reshape(BATCH, -1, 3, HEADS, WIDTH // HEADS)
        query, key, value = (qkv[:, :, index].swapaxes(1, 2) for index in range(3))
        attention = ops.softmax(query @ key.mT * (HEADS / WIDTH) ** 0.5, mask)
        x = x + (attention @ value).swapaxes(1, 2).reshape(x.shape) @ weights[f"mix {layer}"]
        hidden = ops.gelu(norm(x, 2 * layer + 1) @ weights[f"up {layer}"])
        x = x + hidden @ weights[f"down {layer}"]
    return ops.loss(norm(x, 2 * LAYERS) @ weights["head"], labels)


def torch_step(mode, ops):
    dtype = torch.bfloat16 if mode == "bfloat16" else torch.float32
    weights = {
        n: torch.tensor(x, dtype=dtype).requires_grad_() for n, x in initial_weights().items()
    }
    forward = partial(loss_of, ops, weights)
    forward = torch.compile(forward, fullgraph=True) if mode == "compiled" else forward
    lengths = range(LENGTH, 37, -1) if mode == "new lengths" else [LENGTH]
    batches = itertools.cycle([[*map(torch.from_numpy, batch(length))] for length in lengths])

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=mode == "autocast"):
            loss = forward(*next(batches))
        gradients = torch.autograd.grad(loss, [*weights.values()])
        with torch.no_grad():
            for weight, gradient in zip(weights.values(), gradients, strict=True):
                weight.sub_(gradient, alpha=1e-3)
        return loss

    return step


def jax_step(mode, ops):
    @jax.jit
    def update(weights, *data):
        loss, gradients = jax.value_and_grad(partial(loss_of, ops))(weights, *data)
        return loss, jax.tree.map(lambda weight, each: weight - 1e-3 * each, weights, gradients)

    operands = jax.device_put((initial_weights(), *batch(LENGTH)))
    return lambda: jax.block_until_ready(update(*operands))[0]


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


MODES = ("eager", "autocast", "bfloat16", "new lengths", "compiled", "JAX")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", action="append", choices=MODES, help="run only these")
    for mode in parser.parse_args().mode or MODES:
        make, peer = (jax_step, JAX) if mode == "JAX" else (torch_step, TORCH)
        steps = {"peer": make(mode, peer), "ours": make(mode, OURS)}
        # Each compiler's own start-up is paid before the timing, and so is the loading of Numba.
        if mode == "compiled":
            torch.compile(lambda x: ao.tanh(x) + 1)(
                torch.ones(9, requires_grad=True)
            ).sum().backward()
        if mode == "JAX":
            jax.jit(jax.grad(ao.tanh))(1.0)
        first = {name: seconds_of(step) for name, step in steps.items()}
        judge(f"A step, {mode}", ratio(race(steps)), 1)
        if mode in ("compiled", "JAX"):
            label = f"Time to compile it, ours over the peer's, {mode}"
            judge(label, first["ours"] / first["peer"], 1.2, is_most=True)
    return print_verdicts()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = empty
        sys.exit(main())
