"""The portable path takes a large NumPy job in tiles, with a `where` of its own."""

import numpy as np
import pytest

import arrayops as ao
from arrayops_numpy import _execution

CALLS = {
    "softplus": lambda x, w: (ao.softplus, x),
    "leaky_relu": lambda x, w: (ao.leaky_relu, abs(x)),
    "logaddexp": lambda x, w: (ao.logaddexp, x, w),
    "log_softmax": lambda x, w: (ao.log_softmax, np.where(x > 2.8, -np.inf, x)),
    "logsumexp": lambda x, w: (ao.logsumexp, x),
    "logcumsumexp": lambda x, w: (ao.logcumsumexp, x, 0),
    "layer_norm": lambda x, w: (ao.layer_norm, x, w),
    "cross_entropy": lambda x, w: (ao.cross_entropy, x, np.ones(x.shape[:-1], int)),
}
WRT = {"logaddexp": ("x1", "x2"), "layer_norm": ("x", "weight")}


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("shape", [(3000,), (67, 45), (3, 29, 45)], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_tiles_give_what_the_whole_does_in_arrays_of_their_own(
    name, shape, dtype, rng, monkeypatch
):
    def outcomes(call):
        with ao.use("portable"):
            value, pullback = ao.vjp(*call, wrt=WRT.get(name))
            return value, *pullback(value)

    x = rng.standard_normal(shape).astype(dtype)
    calls = [CALLS[name](each, x[(0,) * (x.ndim - 1)]) for each in (x, np.asfortranarray(x))]
    wholes = [outcomes(call) for call in calls]
    monkeypatch.setattr(_execution, "TILE_SIZE", 200)
    monkeypatch.setattr(_execution, "_SHORTEST_RUN", 4)
    for call, whole in zip(calls, wholes, strict=True):
        for got, wanted in zip(outcomes(call), whole, strict=True):
            tolerance = (
                4 * np.finfo(dtype).eps * np.max(abs(wanted), where=wanted > -np.inf, initial=0)
            )
            np.testing.assert_allclose(got, wanted, 0, tolerance, strict=True)
            assert not np.shares_memory(got, call[1])
            assert np.isscalar(got) or (got.flags.writeable and 0 not in got.strides)


def test_numpys_buffer_size_is_left_as_it_was():
    before = np.getbufsize()
    with ao.use("portable"):
        ao.tanh(np.zeros(_execution.TILE_SIZE))
    assert np.getbufsize() == before


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_where_gives_numpys_bits(share, dtype, rng):
    values = np.frombuffer(rng.bytes(3000 * np.dtype(dtype).itemsize), dtype).reshape(-1, 3)
    operands = [values, values[::-1], values[0], values[:, :1], values[0, 0], values[0, 0, ...]]
    for condition in (rng.random(shape) < share for shape in [(1000, 3), (1000, 1), ()]):
        for x, y in ((x, y) for x in operands for y in operands):
            got, wanted = _execution.NAMESPACE.where(condition, x, y), np.where(condition, x, y)
            assert (got.shape, got.tobytes()) == (wanted.shape, wanted.tobytes())


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("order", "CF")
def test_a_long_sum_is_accurate_along_either_axis(axis, order):
    x = np.full((2**20, 2) if axis == 0 else (2, 2**20), 0.1, np.float32, order)
    with ao.use("portable"):
        np.testing.assert_allclose(ao.vector_norm(x, axis=axis), 1024 * x[0, 0], 3e-7)
