"""A Gaussian process on 20,000 heights of a landscape, which learns how rough the ground is.

It first learns Matérn's ν, with the scales, from one patch. Then it fits all the heights by
conjugate gradients, and predicts the rest of the map. The covariance matrix would take 1.6 GB, and
that with the map 11 GB. Neither is stored. It writes terrain.png.

The data are the elevation model of the Jacksboro fault, as Matplotlib ships it.
"""

from functools import partial

import numpy as np
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from scipy.sparse.linalg import LinearOperator, cg

import arrayops as ao

SIZE, PATCH, STRIP, STEPS, RATE = 20_000, 600, 64, 60, 0.2
NAMES = ("nu", "length_scale", "amplitude")
START = [1.0, 10.0, 10.0, 100.0, 5.0]  # ν, two length scales, the amplitude and the noise


def load():
    """Each cell's row and column, and the map of their heights in metres."""
    heights = get_sample_data("jacksboro_fault_dem.npz")["elevation"].astype(np.float32)
    return np.indices(heights.shape, np.float32).reshape(2, -1).T, heights


def as_options(values):
    return dict(zip(NAMES, (values[0], values[1:3], values[3]), strict=True))


def likelihood(x, y, values):
    """The log marginal likelihood, and its gradient."""
    kernel, pullback = ao.vjp(ao.matern, x, wrt=NAMES, **as_options(values))
    covariance = kernel + values[4] ** 2 * np.eye(len(y))
    precision = np.linalg.inv(covariance)
    alpha = precision @ y
    value = -(y @ alpha + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    in_covariance = (alpha[:, None] * alpha - precision) / 2
    return value, np.r_[*pullback(in_covariance), 2 * values[4] * np.trace(in_covariance)]


def learn(x, y):
    """Climb the likelihood by Rprop: a step grows while its gradient keeps its sign."""
    values, previous, steps = np.array(START), 0, np.full(len(START), RATE)
    for _ in range(STEPS):
        signs = np.sign(likelihood(x.astype(float), y.astype(float), values)[1])
        steps = np.minimum(np.where(signs * previous < 0, steps / 2, steps * 1.2), RATE)
        values, previous = values * np.exp(steps * signs), signs
    return values


def predict(x, y, values, others, tolerance=0.01):
    """The posterior mean at `others`."""
    options, variance = as_options(values), float(values[4]) ** 2

    def covariance_times(v):
        return ao.kernel_matmul(x, None, v, **options) + variance * v

    # The inverse covariances of small patches precondition the solver, which saves most steps.
    patches = np.array_split(np.lexsort((x[:, 1], x[:, 0] // STRIP)), len(y) // PATCH + 1)
    kernels = (ao.matern(x[patch], **options, dtype="float64") for patch in patches)
    inverses = [np.linalg.inv(kernel + variance * np.eye(len(kernel))) for kernel in kernels]

    def patchwise(v):
        result = np.empty_like(v)
        for patch, inverse in zip(patches, inverses, strict=True):
            result[patch] = inverse @ v[patch]
        return result

    operator = partial(LinearOperator, (len(y), len(y)), dtype=y.dtype)
    weights, _ = cg(operator(covariance_times), y, rtol=tolerance, M=operator(patchwise))
    return ao.kernel_matmul(others, x, weights, **options)


def main(size=SIZE):
    cells, heights = load()
    known = np.random.default_rng(0).choice(len(cells), size, replace=False)
    x, y = cells[known], heights.ravel()[known] - heights.mean()
    patch = np.argsort(ao.cdist(x, x.mean(0, keepdims=True))[:, 0])[:PATCH]
    values = learn(x[patch], y[patch])
    fit = predict(x, y, values, cells).reshape(heights.shape) + heights.mean()
    print("ν {:.2f}, length scales {:.1f} and {:.1f} cells,".format(*values), end=" ")
    print(f"error {np.std(fit - heights):.1f} m, where the heights vary by {heights.std():.0f} m")

    figure, row = Figure((10, 4), layout="constrained"), len(heights) // 2
    left, right = figure.subplots(1, 2)
    figure.colorbar(left.imshow(fit, cmap="terrain"), label="height, m")
    left.axhline(row, color="k", linewidth=0.8)
    left.set(
        title=f"The fit from {size:,} heights, with ν = {values[0]:.2f}",
        xlabel="column",
        ylabel="row",
    )
    right.plot(heights[row], "k", linewidth=0.8, label="true height")
    right.plot(fit[row], label="Gaussian process")
    right.set(title="Along the line", xlabel="column", ylabel="height, m")
    right.legend()
    figure.savefig("terrain.png", dpi=80)


if __name__ == "__main__":
    main()
