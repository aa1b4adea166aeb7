"""Fits a Matérn Gaussian process by gradient, with one source for NumPy and torch.

It predicts an iris's petal width from its other three measurements. Some flowers share all three,
and at such equal points a kernel built on a square root has a NaN gradient.
"""

import math
from importlib import import_module
from importlib.util import find_spec

from array_api_compat import array_namespace
from sklearn.datasets import load_iris

import arrayops as ao

NU, STEPS, RATE = 2.5, 100, 0.2


def load(xp):
    table = xp.asarray(load_iris().data)
    return table[:, :3], table[:, 3] - table[:, 3].mean()


def likelihood(x, y, logs):
    """The log marginal likelihood and its gradient.

    `logs` holds the logarithms of three length scales, the amplitude and the noise's variance.
    """
    xp = array_namespace(x, y, logs)
    values = xp.exp(logs)
    parameters = {"length_scale": values[:3], "amplitude": values[3]}
    kernel, pullback = ao.vjp(ao.matern, x, nu=NU, wrt=tuple(parameters), **parameters)
    covariance = kernel + values[4] * xp.eye(len(y), dtype=y.dtype)
    precision = xp.linalg.inv(covariance)
    alpha = precision @ y
    value = -(y @ alpha + xp.linalg.slogdet(covariance)[1] + len(y) * math.log(2 * math.pi)) / 2

    in_covariance = (alpha[:, None] * alpha - precision) / 2
    in_scales, in_amplitude = pullback(in_covariance)
    gradient = xp.concat([in_scales, xp.stack([in_amplitude, xp.linalg.trace(in_covariance)])])
    return value, gradient * values


def fit(x, y):
    """Climb the likelihood by Rprop: a step grows while its gradient keeps its sign."""
    xp = array_namespace(x, y)
    logs = previous = xp.zeros(5, dtype=y.dtype)
    steps = logs + RATE
    for _ in range(STEPS):
        value, gradient = likelihood(x, y, logs)
        steps = xp.clip(xp.where(gradient * previous < 0, steps / 2, steps * 1.2), max=RATE)
        logs, previous = logs + steps * xp.sign(gradient), gradient
    return value, logs


if __name__ == "__main__":
    for library in filter(find_spec, ("numpy", "torch")):
        x, y = load(import_module(library))
        value, logs = fit(x, y)
        scales = ", ".join(f"{math.exp(each):.2f}" for each in logs[:3])
        backend = ao.explain(ao.matern, x, nu=NU).backend
        print(f"{library}: log likelihood {value:.3f}, length scales {scales}, on {backend}")
