"""A row that is reduced in parts, as in tiles or Dask's blocks, gives what the whole row does."""

import tracemalloc

import numpy as np
import pytest

import arrayops as ao
from arrayops._backends import execution
from arrayops_numpy import _execution

SPECIAL = [np.inf, -np.inf, np.nan, 0.0, 3e38, -3e38, 1e-44, 88.0]
CALLS = {
    "logsumexp": lambda x: ao.logsumexp(x, 1),
    "logsumexp of all": lambda x: ao.logsumexp(x[6:9], where=x[6:9] != 0),
    "vector_norm": lambda x: ao.vector_norm(x, axis=1),
    "logmatmulexp": lambda x: ao.logmatmulexp(x, x[6:7].T * 0),
}


@pytest.fixture
def rows(rng):
    """Rows at very different scales, rows of one special number, and rows that hold a few."""
    x = rng.standard_normal((40, 150)) * 10.0 ** rng.choice([-42, -25, 0, 1, 25], (40, 1))
    x[: len(SPECIAL) - 2] = np.array(SPECIAL[:-2])[:, None]
    for row in x[12:]:
        row[rng.integers(150, size=2)] = rng.choice(SPECIAL, 2)
    x[10, :140], x[11, 1:] = -np.inf, -40 + x[11, 0]
    return x.astype(np.float32)


@pytest.mark.parametrize("parts", ["tiles", "blocks"])
@pytest.mark.parametrize("name", CALLS)
def test_parts_give_what_the_whole_does(name, parts, rows, monkeypatch):
    with ao.use("portable"), np.errstate(all="ignore"):
        wanted = CALLS[name](rows.astype(np.float64)).astype(np.float32)
        if parts == "blocks":
            rows = pytest.importorskip("dask.array").from_array(rows, (40, 32))
        monkeypatch.setattr(execution, "_TILE_SIZE", 16)
        monkeypatch.setattr(execution, "_TILE_FRACTION", 1000)
        monkeypatch.setattr(_execution, "TILE_SIZE", 16)
        monkeypatch.setattr(_execution, "_SHORTEST_RUN", 1)
        got = np.asarray(CALLS[name](rows))
    np.testing.assert_allclose(got, wanted, rtol=4e-7, atol=2e-45, strict=True)


def test_one_long_row_takes_little_memory_on_the_portable_path():
    x = np.zeros(2**23, np.float32)
    tracemalloc.start()
    with ao.use("portable"):
        assert ao.logsumexp(x) == pytest.approx(23 * np.log(2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
