"""Distances whose squares leave the range. Scaling by a power of two must scale them exactly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrayops as ao

POWERS = {"float32": [-120, -80, -60, 70, 120], "float64": [-1000, -600, -500, 520, 1000]}


@pytest.mark.parametrize("features", [2, 70])
@pytest.mark.parametrize("dtype", POWERS)
def test_pairs_of_any_size_beside_ordinary_ones(dtype, features, library, implementation, rng):
    x, y = (rng.integers(-9, 9, (70, features)) / 8 for _ in range(2))
    y[3] = x[3]
    scale = np.ones((70, 1))
    scale[[1, 17, 18, 40, 69], 0] = np.exp2(POWERS[dtype])

    def run(scale):
        points = (library.array(each * scale, dtype) for each in (x, y))
        value, pullback = ao.vjp(ao.cdist, *points, paired=True)
        return library.read(value), library.read(pullback(1.0)[0])

    (distances, directions), (scaled, scaled_directions) = run(1), run(scale)
    assert_array_equal(scaled, distances * scale[:, 0])
    assert_array_equal(scaled_directions, directions)


def test_a_matrix_with_tiny_and_huge_distances(library, implementation):
    x = library.array([[0, 0], [3e-25, 4e-25], [3e19, 4e19], [1e-44, 0], [3e38, 3e38]])
    wanted = np.linalg.norm(library.read(x)[:, None] - library.read(x), axis=-1)
    wanted[wanted > np.finfo(np.float32).max] = np.inf
    assert_allclose(library.read(ao.cdist(x)), wanted, 3e-7)
    _, pullback = ao.vjp(ao.cdist, x[4:], x[:1])
    assert_allclose(pullback(1.0)[0], [[0.5**0.5] * 2], 3e-7)


def test_one_very_long_pair(implementation):
    x = np.full((1, 2**18), 2.0**-90, np.float32)
    assert ao.cdist(x, 0 * x) == 2.0**-81


def test_the_exponential_kernel_has_a_slope_between_the_closest_points(implementation):
    x = np.float32([[3e-25, 4e-25]])
    assert_allclose(ao.vjp(ao.matern, x, 0 * x, nu=0.5)[1](1.0)[0], [[-0.6, -0.8]], 3e-7)
