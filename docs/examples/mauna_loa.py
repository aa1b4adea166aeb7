"""A Gaussian process on the Mauna Loa CO₂ record, in float32, on NumPy, torch and JAX.

The years go in as they are. Their squares are 4 million, which float32 rounds to a quarter, so a
kernel that expands |x - y|² cannot tell one month from the next. Its arguments name the
libraries, as in `mauna_loa.py numpy torch jax`, and it writes mauna_loa.png.

The data are Keeling and Whorf's (2004), in the public domain, as statsmodels ships them.
"""

import math
import sys
from importlib import import_module

import numpy as np
from array_api_compat import array_namespace
from matplotlib.figure import Figure
from statsmodels.datasets import co2

import arrayops as ao

# The amplitude and length scale of the slow wander and of the seasons, and then the noise.
START = {"wander": 1.0, "years": 1.0, "season": 3.0, "smoothness": 1.0, "noise": 0.3}
STEPS, RATE = 30, 0.2
GRID = np.arange(1958, 2008, 1 / 24).astype(np.float32)


def load():
    """Each month as a year, its parts per million above a parabola, and that parabola."""
    monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
    years = np.array(monthly.index.year + (monthly.index.month - 0.5) / 12, np.float32)
    trend = np.polynomial.Polynomial.fit(years.astype(float), monthly, 2)
    return years, np.array(monthly - trend(years), np.float32), trend


def kernels(years, others, parameters):
    """The wander's covariance and the seasons', each with its pullback."""
    xp = array_namespace(years, others)

    def on_circle(t):
        angle = 2 * math.pi * (t % 1)
        return xp.stack([xp.cos(angle), xp.sin(angle)], axis=-1)

    wrt = "amplitude", "length_scale"
    wander, season = (dict(zip(wrt, parameters[i : i + 2], strict=True)) for i in (0, 2))
    return (
        ao.vjp(ao.matern, years, others, nu=1.5, feature_ndims=0, wrt=wrt, **wander),
        ao.vjp(ao.rbf, on_circle(years), on_circle(others), wrt=wrt, **season),
    )


def whitening(years, parameters):
    """The inverse of the covariance's Cholesky factor, and the kernels' pullbacks."""
    xp = array_namespace(years)
    parts, pullbacks = zip(*kernels(years, years, parameters), strict=True)
    noise = parameters[-1] ** 2 * xp.eye(len(years), dtype=years.dtype)
    return xp.linalg.inv(xp.linalg.cholesky(sum(parts) + noise)), pullbacks


def fit(years, ppm):
    """Climb the marginal likelihood by Rprop: a step grows while its gradient keeps its sign."""
    xp = array_namespace(years, ppm)
    parameters = xp.asarray([*START.values()], dtype=ppm.dtype)
    previous, steps = 0 * parameters, xp.full_like(parameters, RATE)
    for _ in range(STEPS):
        root, pullbacks = whitening(years, parameters)
        alpha = root.T @ (root @ ppm)
        in_covariance = alpha[:, None] * alpha - root.T @ root
        in_kernels = [each for pullback in pullbacks for each in pullback(in_covariance)]
        signs = xp.sign(xp.stack([*in_kernels, xp.linalg.trace(in_covariance)]))
        steps = xp.clip(xp.where(signs * previous < 0, steps / 2, steps * 1.2), max=RATE)
        parameters, previous = parameters * xp.exp(steps * signs), signs
    return parameters


def predict(years, ppm, parameters, others):
    """The mean and standard deviation of a measurement at each of `others`."""
    xp = array_namespace(years, ppm)
    root, _ = whitening(years, parameters)
    cross = root @ sum(part for part, _ in kernels(years, others, parameters))
    variance = xp.sum(parameters[::2] ** 2) - xp.sum(cross**2, axis=0)
    return cross.T @ (root @ ppm), xp.sqrt(variance)


def plot(years, ppm, others, mean, deviation):
    axes = Figure((8, 4), layout="constrained").subplots()
    axes.fill_between(others, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3, label="±2σ")
    axes.plot(others, mean, linewidth=0.8, label="Gaussian process, in float32")
    axes.plot(years, ppm, "k.", markersize=2, label="monthly mean")
    axes.set(xlabel="year", ylabel="CO₂ at Mauna Loa, ppm")
    axes.legend(loc="upper left")
    axes.figure.savefig("mauna_loa.png")


def run(library):
    """The fitted parameters, and the mean and deviation at `GRID`, as NumPy arrays."""
    xp = import_module("jax.numpy" if library == "jax" else library)
    years, ppm = map(xp.asarray, load()[:2])
    parameters = fit(years, ppm)
    return [*map(np.asarray, (parameters, *predict(years, ppm, parameters, xp.asarray(GRID))))]


if __name__ == "__main__":
    for library in sys.argv[1:] or ["numpy"]:
        parameters, mean, deviation = run(library)
        print(f"{library}:", *map("{} {:.3f}".format, START, parameters), sep="  ")
    years, ppm, trend = load()
    plot(years, ppm + trend(years), GRID, mean + trend(GRID), deviation)
