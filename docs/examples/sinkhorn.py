"""Optimal transport between two clouds of points, by Sinkhorn's iteration in log space.

At ε = 0.001, most of e^(-cost/ε) is 0 in float32, and the usual iteration divides by it.
"""

import math

import numpy as np

import arrayops as ao

SCHEDULE = {0.01: 300, 0.001: 2000}  # ε, and its steps; a larger one finds a good start


def clouds(dtype):
    rng = np.random.default_rng(0)
    return rng.random((60, 2)).astype(dtype), (rng.random((80, 2)) + 0.5).astype(dtype)


def transport(x, y):
    """The plan that takes equal masses at `x` to equal masses at `y`, and its cost."""
    cost = ao.cdist(x, y, "sqeuclidean")
    in_y = np.zeros_like(cost[0])  # with `in_x`, the dual potentials
    for epsilon, steps in SCHEDULE.items():
        log_kernel = -cost / epsilon
        for _ in range(steps):
            in_x = -epsilon * (ao.logmatmulexp(log_kernel, in_y / epsilon) + math.log(len(x)))
            in_y = -epsilon * (ao.logmatmulexp(in_x / epsilon, log_kernel) + math.log(len(y)))
    plan = ao.softmax(in_x[:, None] / epsilon + log_kernel, axis=0) / len(y)
    return plan, (plan * cost).sum()


if __name__ == "__main__":
    for dtype in ("float64", "float32"):
        plan, cost = transport(*clouds(dtype))
        print(f"{dtype}: cost {cost:.5f}, mass {plan.sum():.5f}")
