"""Dask: laziness, blocks, and a cluster. The conformance kit checks the numbers."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import arrayops as ao
from arrayops._definition import OPS

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

close = partial(np.testing.assert_allclose, rtol=1e-12, atol=1e-14)


@pytest.fixture(autouse=True)
def _portable():
    with ao.use("portable"):
        yield


def refuse_to_compute(*args, **options):
    raise AssertionError("it computed")


@pytest.mark.parametrize("op", OPS)
def test_every_op_and_vjp_is_lazy_and_right_across_blocks(op):
    from arrayops.conformance._cases.catalogue import OPS_UNDER_TEST
    from arrayops.conformance._reference.formats import FLOAT32

    op_under_test = OPS_UNDER_TEST[op]
    with np.errstate(all="ignore"):
        case = next(op_under_test.inputs.samples(FLOAT32))

    def both(wrap):
        given = {k: wrap(v) if isinstance(v, np.ndarray) else v for k, v in case.arguments.items()}
        data = [given.pop(name) for name in op_under_test.positional_names if name in given]
        value, pullback = ao.vjp(op_under_test.function, *data, wrt=case.wrt, **given)
        value = value[0] if isinstance(value, tuple) else value
        return value, *pullback(value)

    with dask.config.set(scheduler=refuse_to_compute):
        lazy = both(lambda x: da.from_array(x, chunks=3))
    assert all(isinstance(x, da.Array) for x in lazy)
    for x, got, wanted in zip(lazy, dask.compute(*lazy), both(np.copy), strict=True):
        assert (x.shape, x.dtype) == (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "op", [ao.log_softmax, ao.logcumsumexp, partial(ao.logcumsumexp, reverse=True), ao.layer_norm]
)
def test_a_row_stays_in_its_blocks_however_uneven(op, rng):
    x = 30 * rng.standard_normal((2, 12))
    result = op(da.from_array(x, chunks=(1, (1, 0, 5, 1, 1, 4))))
    assert result.chunks == ((1, 1), (1, 5, 1, 1, 4))
    close(result.compute(), op(x))


def test_more_blocks_than_one_merge_takes(rng):
    x = rng.standard_normal(40)
    with dask.config.set({"array.chunk-size": 24}):
        for op in (ao.logsumexp, ao.logmeanexp, ao.vector_norm):
            close(op(da.from_array(x, chunks=2)).compute(), op(x))


def test_a_kernel_matrix_of_one_block_of_points_is_cut_to_size():
    with dask.config.set({"array.chunk-size": "8MiB"}):
        kernel = ao.matern(da.zeros((10_000, 3), chunks=-1))
    assert 2**18 <= np.prod(kernel.chunksize) <= 2**20
    assert (kernel.blocks[1, 2].compute() == 1).all()


def test_blocks_use_the_choice_of_the_forward_call(monkeypatch):
    pytest.importorskip("numba")
    from arrayops_fused.cpu import _launch

    launches, run = [], _launch.run_together
    monkeypatch.setattr(_launch, "run_together", lambda *call: launches.append(run(*call)))
    x = da.ones((2, 4), chunks=2)
    portable = ao.softmax(x)
    with ao.use("fused-cpu"):
        explanation, fused = ao.explain(ao.softmax, x), ao.softmax(x)
        assert (explanation.library, explanation.backend) == ("dask", "fused-cpu")
        assert (portable.compute() == 0.25).all()
    assert not launches
    assert (fused.compute() == 0.25).all()
    assert launches


def test_an_override_for_numpy_runs_on_blocks_of_whole_rows():
    class Sevens:
        @ao.hookimpl
        def arrayops_implementation(self, request):
            return getattr(self, request.direction) if request.library == "numpy" else None

        def value(self, x, *, axis, **rest):
            return np.full(len(x), 7.0) if len(x) == 2 else ao.Decline("only two rows")

        def vjp(self, grad, x, *, axis, **rest):
            return (-grad[:, None] * np.ones_like(x),)

    ao.register_backend(Sevens(), name="sevens")
    try:
        with ao.use("sevens"):
            value, pullback = ao.vjp(ao.logsumexp, da.zeros((3, 2), chunks=2), axis=1)
            split = ao.explain(ao.logsumexp, da.zeros((3, 2), chunks=1), axis=1)
    finally:
        ao.unregister_backend("sevens")
    assert value.compute().tolist() == [7, 7, np.log(2)]
    assert pullback(3.0)[0].compute().tolist() == [[-3, -3]] * 3
    assert "not sevens: a row, or a gradient's sum, lies across blocks" in str(split)


def test_persisted_blocks_are_neither_written_nor_shared():
    x = da.arange(4.0, chunks=1).persist()
    blocks = list(x.dask.values())
    results = ao.logsumexp(x, axis=()).persist().dask.values()
    assert not any(np.shares_memory(result, block) for result in results for block in blocks)
    assert x.compute().tolist() == [0, 1, 2, 3]


def test_a_label_out_of_range_gives_nan():
    losses = ao.cross_entropy(da.zeros((2, 4), chunks=2), [4, 3], reduction="none")
    close(losses.compute(), [np.nan, np.log(4)])


@pytest.mark.parametrize("op", [ao.softplus, ao.softmax, ao.cdist])
@pytest.mark.parametrize(
    ("actual", "declared"), [("float32", "float64"), ("int64", "float32"), (">f8", ">f8")]
)
def test_blocks_need_not_have_the_declared_dtype(op, actual, declared, implementation):
    x = np.array([[1, 2], [3, 50]], declared)
    lazy = da.from_array(x, chunks=1).map_blocks(lambda block: block.astype(actual), dtype=declared)
    np.testing.assert_allclose(op(lazy).compute(), op(x), rtol=1e-6, strict=True)


def test_query_planning(python):
    pytest.importorskip("dask", "2025.2", "Dask 2025.1 needs another package for query planning")
    source = f"""
        import sys, dask, numpy as np, arrayops as ao
        dask.config.set({{"array.query-planning": True, "scheduler": "sync"}})
        import dask.array as da
        sys.path.append({str(Path(__file__).parents[1] / "traced")!r})
        from every_call import CALLS, arguments

        with ao.use("portable"):
            for name, (function, *_) in CALLS.items():
                args = arguments(name, np.random.default_rng(0), 3, 4, 2)
                lazy = function(*(da.from_array(x, chunks=2) for x in args))
                assert np.allclose(lazy.compute(), function(*args), 2e-5, 2e-6), name
        print(hasattr(lazy, "expr"))
    """
    assert python(source) == "True"


def test_refusals():
    x = da.ones(4)
    with pytest.raises(TypeError, match=r"softmax: x is of unknown size; call its compute_chunk"):
        ao.softmax(x[x > 0])
    with pytest.raises(TypeError, match="a masked array"):
        ao.softmax(da.ma.masked_array(x))


def test_a_kernel_matrix_larger_than_a_clusters_memory(python):
    """Nothing may spill, and a worker that passes its limit is killed."""
    pytest.importorskip("distributed")
    printed = python(
        """
        import dask, dask.array as da, numpy as np, arrayops as ao
        from distributed import Client, LocalCluster

        dask.config.set({"array.chunk-size": "16MiB", "distributed.scheduler.allowed-failures": 0})
        dask.config.set({f"distributed.worker.memory.{key}": False for key in ("target", "spill")})
        n, limit = 24_000, 700_000_000
        # On a grid, a kernel matrix has one value on each diagonal.
        gaps = np.arange(1 - n, n)
        diagonals = ao.matern(gaps, 0, feature_ndims=0, length_scale=2000, paired=True)
        wanted = ao.logsumexp(diagonals, b=n - abs(gaps))
        options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with LocalCluster(memory_limit=limit, **options) as cluster, Client(cluster):
            points = da.arange(n, dtype="float32")
            kernel = ao.matern(points, feature_ndims=0, length_scale=2000)
            print(kernel.nbytes / (2 * limit), ao.logsumexp(kernel).compute() / wanted)

            # Each row's sum is a difference of the diagonals' running sums.
            running = np.r_[0, np.cumsum(diagonals)]
            sums = (running[n:] - running[:n])[::-1]
            options = {"kernel": ao.matern, "feature_ndims": 0, "length_scale": 2000}
            points, ones = points.rechunk(n // 4), da.ones(n, dtype="float32", chunks=n // 3)
            products = ao.kernel_matmul(points, None, ones, **options)
            logs = ao.kernel_logsumexp(points, **options)
            np.testing.assert_allclose(products.compute(), sums, 1e-6)
            np.testing.assert_allclose(logs.compute(), np.log(sums), 1e-6)
        """
    )
    oversize, ratio = map(float, printed.split())
    assert oversize > 1.5
    assert ratio == pytest.approx(1, abs=3e-7)
