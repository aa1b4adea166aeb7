"""Optimal transport between two clouds of points, by Sinkhorn's iteration in log space.

The cost matrix of 20,000 points would take 1.6 GB, and is never stored. At the last ε, most of
e^(-cost/ε) is 0 in float32, and the usual iteration divides by it. An argument sets the size.
"""

import math
import sys

import numpy as np

import arrayops as ao

SCHEDULE = {0.1: 10, 0.03: 20, 0.01: 70}  # ε, and its steps; a larger one finds a good start


def clouds(size, dtype):
    rng = np.random.default_rng(0)
    return rng.random((size, 2)).astype(dtype), (rng.random((size, 2)) + 0.5).astype(dtype)


def transport(x, y, schedule=SCHEDULE):
    """The cost of moving equal masses from `x` to `y`, and how much of the mass goes astray."""
    in_y = np.zeros_like(y[:, 0])  # with `in_x`, the dual potentials
    for epsilon, steps in schedule.items():
        scale = math.sqrt(epsilon / 2)  # with this length scale, `rbf` is e^(-‖x - y‖²/ε)
        for _ in range(steps):
            logs = ao.kernel_logsumexp(x, y, in_y / epsilon, length_scale=scale)
            in_x = -epsilon * (logs + math.log(len(x)))
            logs = ao.kernel_logsumexp(y, x, in_x / epsilon, length_scale=scale)
            in_y = -epsilon * (logs + math.log(len(y)))

    # The derivative in the length scale is the mean of ‖x - y‖²/scale³ under each point's plan.
    logs, pullback = ao.vjp(
        ao.kernel_logsumexp, x, y, in_y / epsilon, length_scale=scale, wrt="length_scale"
    )
    masses = np.exp(logs + in_x / epsilon)
    return pullback(masses)[0] * scale**3, abs(masses - 1 / len(x)).sum()


if __name__ == "__main__":
    cost, astray = transport(*clouds(int(sys.argv[1]) if sys.argv[1:] else 20_000, "float32"))
    print(f"cost {cost:.4f}, with {astray:.2%} of the mass astray")
