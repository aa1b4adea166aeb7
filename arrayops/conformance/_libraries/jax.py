"""Runs the checks on JAX, eagerly and under `jit`."""

import importlib
import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from arrayops.conformance._cases.case import Case
from arrayops.conformance._libraries.library import Function, Library, Native, Natives
from arrayops.conformance._reference.formats import FLOAT32, FLOAT64, FORMATS, Array, is_float_array


class Jax(Library):
    formats = tuple(FORMATS.values())
    missing_layouts = (
        "transposed",
        "sliced",
        "negative strides",
        "zero strides",
        "big-endian",
        "read-only",
    )
    flushed_formats = (FLOAT32, FLOAT64)
    takes_out = False

    def __init__(self, name: str) -> None:
        super().__init__("jax.numpy")
        self.jax = importlib.import_module("jax")
        self._cases = itertools.count(1)
        self.autodiff = _JaxAutodiff(self.jax)
        self.default_format = FLOAT64 if self.jax.config.jax_enable_x64 else FLOAT32

    def set_up_for(self, case: Case) -> AbstractContextManager[object]:
        """x64 is turned on only for a case that needs it, so both settings are checked."""
        # A few thousand compiled programs would exhaust Linux's limit on memory mappings.
        if next(self._cases) % 50 == 0:
            self.jax.clear_caches()
        arrays = filter(is_float_array, case.arguments.values())
        is_wide = case.format == FLOAT64 or any(x.dtype == np.float64 for x in arrays)
        return self.jax.enable_x64() if is_wide else nullcontext()

    def wrap(self, values: Array) -> Native:
        # JAX keeps its input alive until a later call, which would look like a leak without a copy.
        return self.jax.device_put(values).copy().block_until_ready()

    def read(self, array: Native) -> Array:
        return np.asarray(array)

    def source(self, entries: str, dtype: str) -> str:
        return f"jax.numpy.asarray({entries}, jax.numpy.{dtype})"

    def gradient_source(self, call: str, name: str) -> list[str]:
        return [f"result, = jax.vjp(lambda {name}: {call}, {name})[1](cotangent)"]

    def shares_memory(self, first: Native, second: Native) -> bool:
        return False  # Sharing is harmless, because JAX arrays are immutable.


class JittedJax(Jax):
    """JAX under `jit`, where XLA sees options as constants and can fuse an op's steps."""

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        jitted: Callable[..., Any] = self.jax.jit(function)
        return jitted


class _JaxAutodiff:
    def __init__(self, jax: Any) -> None:
        self.jax = jax

    def reverse(self, function: Function, primals: Natives, cotangents: Natives) -> Natives:
        return self.record(function, primals)[1](*cotangents)

    def forward(self, function: Function, primals: Natives, tangents: Natives) -> Natives:
        return list(self.jax.jvp(function, tuple(primals), tuple(tangents))[1])

    nested_forward = forward

    def record(self, function: Function, primals: Natives) -> tuple[Natives, Function]:
        results, pullback = self.jax.vjp(lambda *x: tuple(function(*x)), *primals)
        return results, lambda *cotangents: pullback(cotangents)
