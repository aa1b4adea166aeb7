"""Arrays of more than 2^31 elements. They take about 9 GB."""

import numpy as np
import pytest

import arrayops as ao

pytestmark = pytest.mark.slow

ROWS, LENGTH = 2**11 + 1, 2**20


@pytest.fixture
def zeros():
    with ao.use("fused-cpu"):
        yield np.zeros((ROWS, LENGTH), np.float16)


def test_elementwise(zeros):
    zeros[-1, -1] = np.inf
    y = ao.sigmoid(zeros)
    assert y[-1, -1] == 1
    assert sum(np.count_nonzero(row.view("u2") != y[0, 0].view("u2")) for row in y) == 1


@pytest.mark.parametrize("axis", [0, 1, None])
def test_rows(zeros, axis):
    zeros[-1, -1] = 100
    y = np.ravel(ao.logsumexp(zeros, axis))
    assert y[-1] == 100
    assert np.all(y[:-1] == np.float16(np.log(zeros.size / y.size)))


def test_pairs():
    x = np.zeros(2**15 + 1, np.float16)
    x[-1] = 3
    distances = ao.cdist(x, np.zeros(2**16, np.float16), feature_ndims=0)
    assert np.all(distances[-1] == 3)
    assert np.count_nonzero(distances.view("u2")) == 2**16
