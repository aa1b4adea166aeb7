"""Runs the conformance kit on JAX, eagerly and under `jit`."""

import itertools
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from arrayops.plugin import Array, Driver
from arrayops_jax._versions import enable_x64


class JaxDriver(Driver):
    dtypes = ("float64", "float32", "float16", "bfloat16")
    flushed_dtypes = ("float32", "float64")
    layouts = ()
    takes_out = False

    def __init__(self, is_jitted: bool) -> None:
        super().__init__(jax.numpy)
        self._is_jitted, self._cases = is_jitted, itertools.count(1)

    def wrap(self, values: Array) -> Array:
        # JAX keeps its input alive until a later call, which would look like a leak without a copy.
        return jax.device_put(values).copy().block_until_ready()

    def read(self, x: Array) -> Array:
        return np.asarray(x)

    def context(self, dtypes: Collection[str]) -> Any:
        """x64 is turned on only for a case that needs it, so both settings are checked."""
        # A few thousand compiled programs would exhaust Linux's limit on memory mappings.
        if next(self._cases) % 50 == 0:
            jax.clear_caches()
        return enable_x64() if "float64" in dtypes else nullcontext()

    def compiled(self, function: Callable[..., Any]) -> Any:
        """Under `jit`, XLA sees options as constants and can fuse an op's steps."""
        return jax.jit(function) if self._is_jitted else function

    def vjp(self, function: Callable[..., Any], primals: Sequence[Array]) -> tuple[Any, Any]:
        results, pullback = jax.vjp(lambda *x: tuple(function(*x)), *primals)
        return results, lambda *cotangents: pullback(cotangents)

    def jvp(
        self, function: Callable[..., Any], primals: Sequence[Array], tangents: Sequence[Array]
    ) -> list[Array]:
        return list(jax.jvp(function, tuple(primals), tuple(tangents))[1])

    def source(self, entries: str, dtype: str) -> str:
        return f"jax.numpy.asarray({entries}, jax.numpy.{dtype})"

    def gradient_source(self, call: str, name: str) -> list[str]:
        return [f"result, = jax.vjp(lambda {name}: {call}, {name})[1](cotangent)"]
