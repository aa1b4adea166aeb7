"""Ctrl-C ends a call during an import, a compilation or a kernel, and the next call works."""

import _thread
import ctypes
import signal
import threading
import time

import numpy as np
import pytest

import arrayops as ao

pytest.importorskip("numba")

from arrayops_fused.cpu import _compile, _launch, _team


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def interrupt(monkeypatch):
    """Sends Ctrl-C just after a long kernel has started. Lists the kernels that have not ended."""
    run, running = _launch.run_together, []

    def arm(after_kernel=lambda call: None):
        def interrupted(threads, openmp, call):
            if threading.current_thread() is not threading.main_thread():
                threading.Timer(0.02, _thread.interrupt_main).start()
            running.append(call)
            run(threads, openmp, call)
            after_kernel(call)
            running.remove(call)

        monkeypatch.setattr(_launch, "run_together", interrupted)
        return running

    return arm


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


# Each of these would take minutes.
@pytest.mark.parametrize(
    "call",
    [
        lambda: ao.logsumexp(ones(2**20, 2**19), axis=1),
        lambda: ao.logmatmulexp(ones(1024, 2**19), ones(2**19, 1024)),
    ],
    ids=["rows", "pairs"],
)
def test_a_long_kernel_stops(call, interrupt, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    running, start = interrupt(), time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        call()
    assert time.monotonic() - start < 30
    assert not running
    assert ao.explain(ao.logsumexp, np.ones(3)).backend == "fused-cpu"


def test_a_scan_stops_within_its_one_row(interrupt):
    size, last_entries = 2**27, []

    def read_last_entry(call):
        result = ctypes.c_uint64.from_address(call + _team._ADDRESSES + 8).value
        last_entries.append(ctypes.c_double.from_address(result + 8 * (size - 1)).value)

    interrupt(read_last_entry)
    with pytest.raises(KeyboardInterrupt):
        ao.logcumsumexp(np.broadcast_to(1.0, size))
    assert last_entries == [0]  # as in any fresh memory of this size


@pytest.mark.parametrize("op", [ao.log_softmax, ao.logcumsumexp])
def test_a_kernel_that_could_be_stopped_gives_the_same_bits(op, library, forget_calls, monkeypatch):
    x = library.array(np.sin(np.arange(2**20)))
    wanted = library.read(op(x))
    forget_calls()
    monkeypatch.setattr(_launch, "_LONG_WORK", 1)
    np.testing.assert_array_equal(library.read(op(x)), wanted)


def test_a_compilation_does_not_delay_it_and_is_not_lost(monkeypatch, run_formula):
    emit, was_raised, waits = _compile.emit, threading.Event(), []

    def interrupted(*args):
        _thread.interrupt_main()
        waits.append(was_raised.wait(30))
        emit(*args)

    def formula(xp, x):
        return (x + 0.125,)

    ao.tanh(np.ones(3))  # `run_formula` calls this
    monkeypatch.setattr(_compile, "_give_cache", lambda compiler, function: None)
    monkeypatch.setattr(_compile, "emit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_formula(formula, x=np.ones(3))
    was_raised.set()
    assert run_formula(formula, x=np.ones(3))[0].tolist() == [1.125] * 3
    assert waits == [True]


def test_numbas_compiler_may_call_an_op(run_formula):
    with _compile.global_compiler_lock:
        (result,) = run_formula(lambda xp, x: (x + 0.375,), x=np.ones(3))
    assert result.tolist() == [1.375] * 3


@pytest.mark.parametrize(
    ("first", "wanted"),
    [("ao.sigmoid(0.0)", "runs on fused-cpu"), ("import numba", "restart Python")],
)
def test_during_numbas_import(first, wanted, python):
    source = f"""
        import signal, sys, arrayops as ao
        signal.signal(signal.SIGINT, signal.default_int_handler)

        class Interrupt:
            def find_spec(self, name, *args):
                if name == "numba.core.dispatcher":
                    sys.meta_path.remove(self)
                    signal.raise_signal(signal.SIGINT)

        sys.meta_path.insert(0, Interrupt())
        try:
            {first}
        except KeyboardInterrupt:
            print(ao.explain(ao.sigmoid, 0.0))
    """
    assert wanted in python(source)
