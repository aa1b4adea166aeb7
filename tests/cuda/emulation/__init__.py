"""Puts a stand-in for CuPy in its place, and has g++ and runtime.cpp serve as the GPU.

Everything else is the product's own: the adapter, the plan, the CUDA source, the grid and the bytes
of the argument. As a pytest plugin, `-p emulation`, it gives the kit two libraries:
`emulated:fused-cuda` checks the kernels, and `standin_cupy:portable` the adapter.
"""

import ctypes
import hashlib
import subprocess
import tempfile
from functools import cache
from os import environ, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import arrayops_fused.cuda
from arrayops import Decline, hookimpl, register_backend
from arrayops.plugin import ITEM_SIZE, Layout
from arrayops_cupy._driver import CuPyDriver
from arrayops_fused import _failures
from arrayops_fused._disk_cache import CacheFile
from arrayops_fused.cuda import _launch, _nvrtc

from . import standin_cupy

HERE = Path(__file__).parent
# As on the GPU, nothing is contracted, and a pointer to any type may be cast to any other.
FLAGS = "-std=c++17 -O1 -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fno-math-errno"
REPORTING = (
    "-march=native -fsanitize=thread,alignment --param=tsan-instrument-func-entry-exit=0"
    " -fno-gnu-unique -nostdlib -lm"
)


class Fault(Exception):
    """A kernel did what a GPU would not forgive."""


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def _cache_folder():
    return Path(environ.get("EMULATION_CACHE_DIR") or _folder().name)


def _build(source, flags, mode=ctypes.RTLD_LOCAL):
    folder = _cache_folder()
    path = folder / f"{hashlib.sha256((flags + source).encode()).hexdigest()}.so"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            command = ["g++", "-x", "c++", "-", *flags.split(), "-o", f"{scratch}/kernel.so"]
            subprocess.run(command, input=source.encode(), check=True)
            replace(f"{scratch}/kernel.so", path)
    return ctypes.CDLL(str(path), mode)


def _text(name):
    return (HERE / name).read_text("utf-8")


@cache
def _runtime():
    launch = _build(_text("runtime.cpp"), FLAGS, ctypes.RTLD_GLOBAL).launch
    pointer, word = ctypes.c_void_p, ctypes.c_uint64
    launch.argtypes = [pointer, pointer, word, ctypes.c_uint, pointer, word, pointer, word, word]
    launch.restype = ctypes.c_char_p
    return launch


@cache
def _library(source):
    _runtime()
    return _build(_text("prelude.h") + source + _text("epilogue.h"), f"{FLAGS} {REPORTING}")


def _compiler_log(source, architecture):
    """It is kept on disk, because several parts of `full` reach the same kernels."""
    file = CacheFile(str(_cache_folder()), ("log", _nvrtc.cache_key(source, architecture)))
    if (kept := file.read()) is not None:
        return kept.decode()
    code, log = _nvrtc.compile_source(source, architecture, "--ptxas-options=-v")
    assert code.startswith(b"\x7fELF")
    file.write(log.encode())
    return log


@cache
def assert_compiles(source):
    """NVRTC makes machine code of it for A100 and H100, with no warning and no register spilled."""
    for architecture in ("sm_80", "sm_90"):
        log = _compiler_log(source, architecture)
        assert " 0 bytes spill stores, 0 bytes spill loads" in log, log
        assert "warning" not in log, log


class Device:
    """Has the methods of the driver's `Device`, and keeps a record of its launches."""

    def __init__(self, edit=lambda source: source, most_blocks=2**31):
        self.edit, self.most_blocks = edit, most_blocks
        self.launches, self.regions = [], []

    def load(self, source):
        if environ.get("EMULATION_COMPILES"):
            assert_compiles(source)
        return _library(self.edit(source))

    def launch(self, library, grid, threads, argument, stream):
        self.launches = [*self.launches[-15:], (grid, threads, stream)]
        regions, words = np.array(self.regions, np.uint64), np.frombuffer(argument, "u8")
        fault = _runtime()(
            library.enter,
            library.facts,
            grid[0] | grid[1] << 32,
            threads,
            words.ctypes.data,
            words.nbytes,
            regions.ctypes.data,
            len(regions),
            max(grid[0] - self.most_blocks, 0),
        )
        if fault:
            raise Fault(fault.decode())

    def engine(self):
        return _WatchedEngine(self)


class _WatchedEngine(_launch.CudaEngine):
    """The product's engine, which also tells the device what each launch may read and write."""

    def prepare(self, nest):
        launch = super().prepare(nest)
        if isinstance(launch, Decline):
            return launch

        def run(addresses, *rest):
            first_output = len(nest.layouts) - len(nest.outputs)
            layouts = [*nest.layouts, Layout("bool", (launch.workspace_bytes,), (1,))]
            self._device.regions = [
                (*_bounds(address, layout), index >= first_output)
                for index, (address, layout) in enumerate(zip(addresses, layouts, strict=False))
            ]
            return launch.run(addresses, *rest)

        return SimpleNamespace(run=run, workspace_bytes=launch.workspace_bytes)


def _bounds(address, layout):
    if 0 in layout.shape:
        return address, address
    reaches = [step * (size - 1) for size, step in zip(layout.shape, layout.strides, strict=True)]
    below, above = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
    return address + below, address + above + ITEM_SIZE[layout.dtype]


class StandIn(CuPyDriver):
    def __init__(self, name):
        super().__init__()
        if name == "emulated":
            self.flushed_dtypes = ()  # the kernels get no such allowance

    def wrap(self, values):
        standin_cupy.state.flushes = bool(self.flushed_dtypes)
        return super().wrap(values)


class StandIns:
    @hookimpl
    def arrayops_driver(self, name):
        return StandIn(name) if name in ("emulated", "standin_cupy") else None


def pytest_runtest_setup():
    """A compiler's failure warns only once, which would hide every later one from the checks."""
    _failures._warned.clear()


register_backend(StandIns(), name="stand-ins")
devices = [Device(), Device()]


standin_cupy.install()
arrayops_fused.cuda._engine_on = cache(lambda index: devices[index].engine())
