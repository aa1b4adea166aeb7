"""What the fused kernels promise beyond conformance: same bits, safe threads, a sound cache."""

import ctypes
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import arrayops as ao

pytest.importorskip("numba")

from arrayops_fused.cpu import _compile, _launch, _threads

LARGE = (512, 1024)  # enough for two threads


def same_bits(x, y):
    assert (x.shape, x.dtype, x.tobytes()) == (y.shape, y.dtype, y.tobytes())


def test_it_is_the_default():
    assert ao.explain(ao.softmax, np.ones(3)).backend == "fused-cpu"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [7, 32, 33, 1000])
@pytest.mark.parametrize("op", [ao.log_softmax, ao.logcumsumexp])
def test_a_row_gets_the_same_bits_in_any_company_and_layout(op, dtype, length, rng):
    x, grad = (3 * rng.standard_normal((2, 50, length))).astype(dtype)

    def both(x, grad, axis):
        y, pullback = ao.vjp(op, x, axis)
        return np.stack([y, *pullback(grad)])

    together = both(x, grad, 1)
    same_bits(both(x[21], grad[21], 0), together[:, 21])
    same_bits(both(x.T.copy(), grad.T.copy(), 0).mT, together)
    same_bits(both(x[::-3], grad[::-3], 1), together[:, ::-3])


@pytest.mark.parametrize("length", [32, 1000])
def test_a_peak_does_not_absorb_the_terms_that_follow_it(length):
    tails = np.linspace(-17.5, -13, 900, dtype=np.float32)  # about half an ULP of the peak's 1
    peaks = ao.softmax(np.outer(tails, np.arange(length) > 0))[:, 0]
    exact = 1 / (1 + (length - 1) * np.exp(tails.astype(float)))
    assert np.max(abs(peaks - exact) / np.spacing(exact.astype(np.float32))) < 2


@pytest.mark.parametrize("features", [3, 100])
def test_a_pair_gets_the_same_bits_in_any_company(features, rng):
    x, y = rng.standard_normal((2, 40, features), np.float32)
    matrix = ao.matern(x, y, length_scale=5)
    same_bits(ao.matern(x[7:8], y, length_scale=5), matrix[7:8])
    same_bits(ao.matern(x, y, length_scale=5, paired=True), matrix.diagonal())


def test_the_thread_count_changes_no_bit(rng, monkeypatch):
    x, points = rng.standard_normal(LARGE, np.float32), rng.standard_normal((512, 4), np.float32)
    results = []
    for count in ("1", "5"):
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        pullback = ao.vjp(ao.matern, points, length_scale=2.0, wrt=("x", "length_scale"))[1]
        results.append([ao.softplus(x), ao.softmax(x, 0), *pullback(x[:, :512])])
    for first, second in zip(*results, strict=True):
        same_bits(first, second)


def test_the_thread_count_follows_the_library(library, monkeypatch):
    counts = []
    monkeypatch.setattr(_launch, "run_together", lambda count, *call: counts.append(count))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(library.xp, "get_num_threads", lambda: 4, raising=False)
    ao.sigmoid(library.array(np.zeros(LARGE)))
    assert counts == [{"numpy": 3, "torch": 4}[library.name]]


def test_helpers_really_run_beside_the_caller():
    meeting, arrivals = threading.Barrier(2, timeout=30), []

    @ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
    def kernel(layout, addresses, numbers, scratch):
        meeting.wait()
        arrivals.append(scratch)

    call = np.array([ctypes.cast(kernel, ctypes.c_void_p).value, 0, 0, 1000, 64], np.uint64)
    _threads.run_together(2, None, call.ctypes.data)
    assert sorted(arrivals) == [1000, 1064]


def test_many_threads_may_call_at_once(rng):
    inputs = rng.standard_normal((8, *LARGE), np.float32)
    wanted = [ao.softmax(x) for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        for index, got in enumerate(pool.map(ao.softmax, [*inputs] * 5)):
            same_bits(got, wanted[index % 8])


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_works_while_the_parent_computes_and_compiles(python, tmp_path):
    source = """
        import multiprocessing, threading, numpy as np, arrayops as ao
        x = np.zeros((512, 1024), np.float32)
        ao.sigmoid(x)
        busy = threading.Thread(target=lambda: [op(x) for op in (ao.softmax, ao.log_softmax) * 50])
        busy.start()

        def child(_):
            return ao.explain(ao.selu, x).backend, float(ao.sigmoid(x).mean())

        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(set(pool.map_async(child, range(4)).get(120)))
    """
    assert python(source, NUMBA_CACHE_DIR=tmp_path) == "{('fused-cpu', 0.5)}"


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_data_loaders_workers_after_the_parent_has_used_threads(python):
    pytest.importorskip("torch")
    source = """
        import torch, arrayops as ao
        torch.set_num_threads(2)
        x = torch.zeros(2, 512, 1024)
        ao.sigmoid(x.exp())

        def collate(batch):
            return ao.explain(ao.sigmoid, *batch).backend, ao.sigmoid(*batch).mean().item()

        options = dict(num_workers=1, multiprocessing_context="fork", timeout=120)
        print(set(torch.utils.data.DataLoader(x, collate_fn=collate, **options)))
    """
    assert python(source) == "{('fused-cpu', 0.5)}"


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_fork_while_numba_is_being_imported(python):
    source = """
        import os, signal, sys, threading, time, arrayops as ao
        first = threading.Thread(target=ao.sigmoid, args=(0.0,))
        first.start()
        while "numba.core" not in sys.modules or "logging" not in sys.modules:
            time.sleep(0.001)
        if os.fork() == 0:
            signal.alarm(100)
            print(ao.sigmoid(0.0), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(source) == "0.5"


def test_helpers_flush_subnormal_numbers_if_the_caller_does(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    x = np.full(2**22, -95, np.float32)
    assert ao.sigmoid(x).all()
    assert torch.set_flush_denormal(True)
    try:
        flushed = [ao.sigmoid(x) for _ in range(5)]
    finally:
        torch.set_flush_denormal(False)
    assert not np.any(flushed)
    assert ao.sigmoid(x).all()


def test_it_works_while_python_shuts_down(python):
    source = """
        import atexit, numpy as np, arrayops as ao
        x = np.zeros((512, 1024), np.float32)
        ao.sigmoid(x)
        atexit.register(lambda: print(ao.sigmoid(x).mean()))
    """
    assert python(source) == "0.5"


def test_a_first_call_after_the_main_thread_has_ended(python):
    source = """
        import threading, numpy as np, arrayops as ao

        def call():
            threading.main_thread().join()
            print(ao.explain(ao.sigmoid, np.zeros((512, 1024), np.float32)).backend)

        threading.Thread(target=call).start()
    """
    assert python(source, OMP_NUM_THREADS=2) == "fused-cpu"


def test_new_sizes_and_option_values_compile_nothing():
    def call(size, number):
        x = np.ones((size, size + 1), np.float32)
        ao.softplus(x, beta=number), ao.softmax(x), ao.rbf(x, length_scale=number, amplitude=number)
        ao.vjp(ao.matern, x, nu=number**3)[1](1.0), ao.layer_norm(x, eps=number - 1)
        ao.cross_entropy(x, [3] * size, ignore_index=size, label_smoothing=(number - 1) / 9)

    call(40, 1)
    before = _compile._compiled.cache_info().misses
    for size in range(41, 70):
        call(size, size / 7)
    assert _compile._compiled.cache_info().misses == before


@pytest.mark.parametrize("count", [5_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_ever_new_shapes_and_option_values_leave_memory_flat(count, python):
    source = f"""
        import gc, sys, numpy as np, arrayops as ao
        from arrayops_fused.cpu._compile import _compiled
        x = np.ones(2**17, np.float32)

        def call(numbers):
            for n in numbers:
                rows = x[: (2 + n % 101) * (2 + n % 997)].reshape(2 + n % 101, -1)
                ao.softplus(rows, beta=1 + n) if n % 2 else ao.layer_norm(rows, eps=1 / (1 + n))
            gc.collect()
            return _compiled.cache_info().misses, sys.getallocatedblocks()

        # Caches empty when they are full, so look at the peak over a cycle.
        def peaks(start):
            return np.max([call(range(n, n + 128)) for n in range(start, start + 1024, 128)], 0)

        call(range(2048))
        early = peaks(2048)
        call(range(3072, {count}))
        print(*peaks({count}) - early)
    """
    compiled, blocks = map(int, python(source).split())
    assert compiled == 0
    assert blocks < 4000


def test_helpers_that_have_left_are_woken_again(monkeypatch):
    helpers = _threads._Helpers()
    monkeypatch.setattr(_threads, "start_thread", lambda *args, **options: True)
    helpers.wake(1), helpers.wake(1)
    assert helpers._wakeups.qsize() == 1
    _threads._help_while_needed(helpers.board)  # it finds no work, and leaves
    helpers.wake(1)
    assert helpers._wakeups.qsize() == 2


def test_the_disk_cache_is_used_never_stale_and_heals(python, tmp_path):
    def run(scale):
        source = f"""
            import arrayops as ao
            from arrayops._ops.activations import rectifiers
            from arrayops_fused.cpu import _compile
            rectifiers._SELU_SCALE = {scale}
            emit, compiled = _compile.emit, []
            _compile.emit = lambda *args: compiled.append(emit(*args))
            print(ao.selu(1.0), "compiled" if compiled else "loaded")
        """
        return python(source, NUMBA_CACHE_DIR=tmp_path / "cache")

    assert [run(2.0), run(2.0), run(3.0)] == ["2.0 compiled", "2.0 loaded", "3.0 compiled"]
    for path in (tmp_path / "cache").glob("*/kernel_*"):
        path.write_bytes(
            path.read_bytes().replace(np.float64(2).tobytes(), np.float64(4).tobytes())
        )
    assert [run(2.0), run(2.0)] == ["2.0 compiled", "2.0 loaded"]


def test_two_processes_fill_one_cache(python, tmp_path):
    def run(_):
        source = """
            import arrayops as ao
            from arrayops_fused.cpu import _compile
            emit, compiled = _compile.emit, []
            _compile.emit = lambda *args: compiled.append(emit(*args))
            print(ao.sigmoid(0.0), ao.tanh(0.0), *ao.softmax([1, 1]), len(compiled))
        """
        return python(source, NUMBA_CACHE_DIR=tmp_path / "cache").rpartition(" ")

    with ThreadPoolExecutor(2) as pool:
        assert [values for values, _, _ in pool.map(run, range(2))] == ["0.5 0.0 0.5 0.5"] * 2
    assert run(None) == ("0.5 0.0 0.5 0.5", " ", "0")


def test_it_compiles_with_no_folder_for_the_cache(monkeypatch):
    def refuse(locator):
        raise PermissionError  # which a folder's mode would not do for root

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert _compile.c_function(lambda word: None).ctypes(0) is None


def test_a_row_that_ends_where_memory_does_is_not_read_past(python):
    if sys.platform != "linux":
        pytest.skip("needs mprotect")
    source = """
        import ctypes, mmap, numpy as np, arrayops as ao
        pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
        guard = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
        x, keep = (pages[: mmap.PAGESIZE].view(dtype)[-40:] for dtype in ("float32", "bool"))
        print(ao.sigmoid(x).sum(), ao.softmax(x, where=keep).sum())
    """
    assert python(source) == "20.0 0.0"


def test_a_trace_does_not_depend_on_the_hash_seed(python, tmp_path):
    source = "import arrayops as ao; ao.vjp(ao.logsumexp, [1], b=[2], wrt=('x', 'b'))[1](1.0)"
    counts = set()
    for seed in (1, 2, 3):
        python(source, NUMBA_CACHE_DIR=tmp_path, PYTHONHASHSEED=seed)
        counts.add(len([*tmp_path.glob("*/kernel_*")]))
    assert counts == {4}  # two kernels, and the two functions that share one among threads


def test_a_cpu_with_no_extensions(python, tmp_path):
    source = """
        import numpy as np, arrayops as ao
        x = np.linspace(-80, 80, 1001)
        for dtype in ("float32", "float16"):
            exact = np.logaddexp(0, x.astype(dtype), dtype="float64")
            got, limits = ao.softplus(x.astype(dtype)), np.finfo(dtype)
            np.testing.assert_allclose(got, exact, 3 * limits.eps, limits.smallest_subnormal)
            print(ao.explain(ao.softplus, got).backend)
        tail = np.float32(-12.1)  # the rounding error of its square must be found exactly
        np.testing.assert_allclose(ao.gelu(tail), ao.gelu(float(tail)), 6e-7)
        for dtype, reach in (("float32", 12), ("float64", 37)):
            tail = np.linspace(-reach, -5, 1001).astype(dtype)  # here x² must not be rounded
            with ao.use("portable"):
                expected = ao.gelu(tail.astype("float64"))
            np.testing.assert_allclose(ao.gelu(tail), expected, 8 * np.finfo(dtype).eps)
        rows = np.outer([1, 2], x).astype("float32")
        np.testing.assert_allclose(ao.softmax(rows).sum(1), 1, 1e-6)
    """
    printed = python(source, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=tmp_path)
    assert printed.split() == ["fused-cpu", "portable"]


def elementary(xp, x):
    below_zero = xp.nonpositive(-abs(x))
    general = xp.exp(x), xp.expm1(x), xp.log(x), xp.log1p(x), xp.round(x)
    return *general, xp.exp(below_zero), xp.expm1(below_zero), xp.log1p(xp.exp(below_zero))


class ExtendedMath:
    exp, expm1, log, log1p, nonpositive = np.exp, np.expm1, np.log, np.log1p, np.positive
    round = np.round


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementary_functions_over_the_whole_range(dtype, rng, run_formula):
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("needs a wider float")
    every_size = np.frombuffer(rng.bytes(2**19), dtype)
    ordinary = [rng.uniform(-reach, reach, 2**16).astype(dtype) for reach in (1, 110, 750)]
    x = np.concatenate([every_size, *ordinary, np.array([0, 1, -1, np.inf, -np.inf], dtype)])
    results = run_formula(elementary, 8, x=x)
    with np.errstate(all="ignore"):
        exacts = elementary(ExtendedMath, x.astype(np.longdouble))
        for got, exact in zip(results, exacts, strict=True):
            rounded = exact.astype(dtype)
            finite = np.isfinite(rounded)
            np.testing.assert_array_equal(got[~finite], rounded[~finite])
            ulps = np.max((abs(got - exact) / np.spacing(abs(rounded)))[finite])
            assert ulps < 2.5
