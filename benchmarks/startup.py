"""What a call costs besides its work: the import, the first compilation, and dispatch."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from unittest import mock

from arrayops._tape import Tape

import arrayops as ao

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


def dispatch_seconds(x):
    """A repeated call, less the allocation of its result and the launch of its kernel."""

    def play_nothing(*args):
        return x

    with mock.patch.object(Tape, "play", play_nothing):
        return min(timeit.repeat(lambda: ao.softmax(x), number=1000, repeat=50)) / 1000
