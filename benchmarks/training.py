"""Times one training step of a small transformer, with our ops and with torch's or JAX's.

A ratio is the peer's time over ours. Exits with 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import torch
from tables import judge, print_verdicts, ratio
from timing import race
from transformer import (
    IGNORED,
    LENGTH,
    OURS,
    SMOOTHING,
    TORCH,
    batch,
    initial_weights,
    loss_of,
    torch_step,
)

import arrayops as ao


def jax_loss(logits, labels):
    log_p, counts = jax.nn.log_softmax(logits.astype("float32")), labels != IGNORED
    chosen = jnp.take_along_axis(log_p, jnp.where(counts, labels, 0)[..., None], -1)[..., 0]
    return -jnp.mean((1 - SMOOTHING) * chosen + SMOOTHING * log_p.mean(-1), where=counts)


JAX = SimpleNamespace(
    norm=lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
    gelu=partial(jax.nn.gelu, approximate=False),
    softmax=lambda x, mask: jax.nn.softmax(x, where=mask),
    loss=jax_loss,
)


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
