"""Learns where the stages of some noisy recordings begin, with a left-to-right hidden Markov model.

Each recording passes through the same stages in order, as speech passes through its sounds. A move
backwards is impossible, so its logarithm is -inf. The model is fitted twice in JAX. The two fits
differ in one line: the first sums probabilities with JAX's logsumexp, and the second with arrayops.

JAX's gradient is NaN wherever all the terms of a sum are -inf. People avoid that by writing a large
negative number in place of -inf, once they have found the cause.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

import arrayops as ao

RECORDINGS, LENGTH, STAGES, NOISE, ROUNDS = 64, 400, 32, 0.5, 10
ADVANCE = STAGES / LENGTH
MOVES = (1 - ADVANCE) * np.eye(STAGES) + ADVANCE * np.eye(STAGES, k=1)
MOVES[-1, -1] = 1


def usual_step(log_p, log_moves):
    return logsumexp(log_p[:, :, None] + log_moves, axis=1)


def our_step(log_p, log_moves):
    return ao.logmatmulexp(log_p, log_moves)


def simulate():
    """Each recording's true stages, its readings, and a rough guess of each stage's level."""
    rng = np.random.default_rng(0)
    advances = rng.random((LENGTH, RECORDINGS)) < ADVANCE
    stages = np.minimum(np.cumsum(advances, axis=0) - advances[0], STAGES - 1)
    levels = 2 * np.sin(2.0 * np.arange(STAGES))
    readings = levels[stages] + NOISE * rng.standard_normal(stages.shape)
    return stages, readings, levels + 0.5 * rng.standard_normal(STAGES)


def log_likelihood(evidence, step):
    """The forward algorithm. `evidence` is each reading's log density in each stage."""
    log_moves, log_start = jnp.log(MOVES), jnp.log(jnp.eye(STAGES)[0])

    def advance(log_p, seen):
        return step(log_p, log_moves) + seen, None

    log_p, _ = jax.lax.scan(advance, log_start + evidence[0], evidence[1:])
    return logsumexp(log_p, axis=1).sum()


def improve(levels, readings, step):
    """One round of expectation-maximisation. Each stage's probability is a gradient."""
    evidence = jax.scipy.stats.norm.logpdf(readings[..., None], levels, NOISE)
    chances = jax.grad(log_likelihood)(evidence, step)
    return (chances * readings[..., None]).sum((0, 1)) / chances.sum((0, 1)), chances


def fit(readings, levels, step):
    """The levels, each stage's probability at each time, and the seconds that a round takes."""
    run = jax.jit(improve, static_argnums=2)
    jax.block_until_ready(run(levels, readings, step))  # this compiles it
    start = time.perf_counter()
    for _ in range(ROUNDS):
        levels, chances = jax.block_until_ready(run(levels, readings, step))
    return np.asarray(levels), np.asarray(chances), (time.perf_counter() - start) / ROUNDS


if __name__ == "__main__":
    stages, readings, guess = simulate()
    print(f"{RECORDINGS} recordings of {LENGTH} readings, each with {STAGES} stages to find")
    print(f"{'':16}{'NaN gradients':>14}{'stages right':>14}{'time a round':>14}")
    for name, step in {"JAX's logsumexp": usual_step, "arrayops": our_step}.items():
        _, chances, seconds = fit(jnp.asarray(readings), jnp.asarray(guess), step)
        is_right = (chances.argmax(-1) == stages) & ~np.isnan(chances).any(-1)
        nans, right = np.isnan(chances).mean(), is_right.mean()
        print(f"{name:16}{nans:14.0%}{right:14.0%}{seconds * 1e3:11.0f} ms")
