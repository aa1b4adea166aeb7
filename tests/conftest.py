import gc
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from os import environ

import numpy as np
import pytest

import arrayops as ao
from arrayops._runtime.blocks import OnBlocks
from arrayops.plugin import ArraySpec, Job, Request, adapter_for


def pytest_configure():
    """Collect garbage less often. pytest also loads this file when tox runs the kit.

    Compilers make millions of short-lived objects. At the default threshold, they cause frequent
    full collections, which take about a tenth of the tests' time.
    """
    gc.set_threshold(100_000)


def pytest_collection_finish():
    """Have the garbage collector skip the loaded modules and tests, which live to the end."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=["portable", "fused-cpu"])
def implementation(request):
    if request.param == "fused-cpu" and not find_spec("numba"):
        pytest.skip("needs Numba")
    with ao.use(request.param):
        yield request.param


class Library:
    """Moves values into and out of an array library."""

    def __init__(self, name):
        self.name = name
        self.xp = pytest.importorskip(name)

    def array(self, values, dtype="float32"):
        if self.name == "torch":
            return self.xp.tensor(np.asarray(values, np.float64)).to(getattr(self.xp, dtype))
        if dtype == "bfloat16":
            pytest.importorskip("ml_dtypes")
        return np.asarray(values, np.float64).astype(dtype)

    def read(self, x):
        return x.detach().double().numpy() if self.name == "torch" else np.asarray(x, np.float64)

    def dtype(self, x):
        return str(x.dtype).removeprefix("torch.")


@pytest.fixture(params=["numpy", "torch"])
def library(request):
    return Library(request.param)


@pytest.fixture
def run_formula():
    """Runs a formula of `count` values on arrays of one shape, with the backend that is in use."""

    def run(formula, count=1, axes=(), **arrays):
        first = next(iter(arrays.values()))
        adapter, shape, dtype = adapter_for(first), first.shape, first.dtype.name
        job = Job(formula, (*arrays,), shape, axes, dtype, (ArraySpec(shape, dtype),) * count)
        request = Request("tanh", "value", adapter.name, adapter.device(first), (dtype,))
        evaluate = OnBlocks(ao.explain(ao.tanh, first).backend, request)
        if adapter.execution_part.is_lazy:
            return adapter.execution_part.run(evaluate, job, [*arrays.values()], {})
        return evaluate(adapter, job, [*arrays.values()], {})

    return run


@pytest.fixture
def forget_calls():
    """Empties the cache of calls and plans, now and after the test. Registering a backend does."""

    class Idle:
        @ao.hookimpl
        def arrayops_implementation(self, request):
            return None

    def forget():
        ao.register_backend(Idle(), name="idle")
        ao.unregister_backend("idle")

    forget()
    yield forget
    forget()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def python(tmp_path):
    """Runs a program in a new interpreter, away from the checkout, and returns what it printed."""

    def run(source, **variables):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(source)],
            env=environ | {name: str(value) for name, value in variables.items()},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
