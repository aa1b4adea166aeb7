"""What a call costs besides its work: the import, the first compilation, and Python's part."""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from itertools import cycle, product
from unittest import mock

import numpy as np
import torch

import arrayops as ao
from arrayops._runtime.plans import PlanRunner
from arrayops_fused.cuda._launch import CudaEngine
from arrayops_torch._adapter import ADAPTER, TorchAdapter

IMPORT = """
from time import perf_counter as now
start = now()
import numpy
middle = now()
import arrayops
print((now() - middle) / (middle - start))
"""
FIRST_CALL = """
import timeit, numpy, arrayops
print(timeit.timeit(lambda: arrayops.softmax(numpy.ones((1024, 1024), "float32")), number=1))
"""


def printed_by(source, **variables):
    command = [sys.executable, "-c", source]
    return float(subprocess.check_output(command, env=os.environ | variables))


def import_ratio():
    with tempfile.TemporaryDirectory() as bytecode:  # which an installed package has
        variables = {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        return statistics.median(printed_by(IMPORT, **variables) for _ in range(10))


def first_call_seconds():
    """With an empty cache, and then with the one that this filled."""
    pairs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append([printed_by(FIRST_CALL, NUMBA_CACHE_DIR=cache) for _ in range(2)])
    return map(statistics.median, zip(*pairs, strict=True))


def seconds_of(call):
    return min(timeit.repeat(call, number=1000, repeat=50)) / 1000


def dispatch_seconds(x):
    """A repeated call, less the allocation of its result and the launch of its kernel."""

    def run_nothing(*args):
        return [x]

    with mock.patch.object(PlanRunner, "__call__", run_nothing):
        return seconds_of(lambda: ao.softmax(x))


def in_turns(first, second):
    """The first's time over the second's, as the median of many short turns."""
    turns = [
        [timeit.timeit(f, "gc.enable()", number=100, globals={"gc": gc}) for f in (first, second)]
        for _ in range(200)
    ]
    return statistics.median(ours / theirs for ours, theirs in turns)


def on_new_shapes(function):
    """A call that gets another small shape each time. There are more than the cache holds."""
    rng = np.random.default_rng(0)
    arrays = cycle([rng.standard_normal(shape) for shape in product(range(2, 66), range(2, 32))])
    return lambda: function(next(arrays), axis=-1)


class IdleGpu(TorchAdapter):
    """Passes CPU tensors off as CUDA's, and is a device whose kernels are never built or run."""

    @ao.hookimpl
    def arrayops_adapter(self, array_type):
        return self

    @ao.hookimpl
    def arrayops_implementation(self, request):
        return CudaEngine(self)

    def device(self, x):
        return "cuda:0"

    def stream(self, x):
        return 0

    def load(self, source):
        return None

    def launch(self, function, grid, threads, argument, stream):
        self.has_launched = True


def cuda_host_seconds():
    """A repeated softmax on torch, with everything but the driver's launch and torch's stream."""
    gpu, x = IdleGpu("torch", ADAPTER.namespace), torch.zeros(64, 512)
    ao.register_backend(gpu, name="idle", priority=1)
    try:
        seconds = seconds_of(lambda: ao.softmax(x))
    finally:
        ao.unregister_backend("idle")
    assert gpu.has_launched
    return seconds
