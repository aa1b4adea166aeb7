"""Runs the conformance kit on MLX, eagerly and under `mx.compile`."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from arrayops.plugin import Driver

Arrays = Sequence[Any]
Function = Callable[..., Arrays]


class MlxDriver(Driver):
    dtypes = ("float64", "float32", "float16", "bfloat16")
    layouts = ()
    takes_out = False

    def __init__(self, is_compiled: bool) -> None:
        super().__init__(mx)
        self._is_compiled = is_compiled

    def wrap(self, values: Any) -> Any:
        name = values.dtype.name
        wide = values.astype(np.float32) if name == "bfloat16" else values
        return mx.array(wide, getattr(mx, "bool_" if name == "bool" else name))

    def read(self, x: Any) -> Any:
        if x.dtype == mx.bfloat16:
            return np.array(x.astype(mx.float32)).astype("bfloat16")
        return np.array(x)

    def context(self, dtypes: Any) -> Any:
        return mx.stream(mx.cpu if "float64" in dtypes else mx.default_device())

    def compiled(self, function: Callable[..., Any]) -> Any:
        return mx.compile(function) if self._is_compiled else function

    def vjp(self, function: Function, primals: Arrays) -> tuple[Arrays, Function]:
        def pullback(*cotangents: Any) -> Any:
            return mx.vjp(lambda *x: [*function(*x)], [*primals], [*cotangents])[1]

        return function(*primals), pullback

    def jvp(self, function: Function, primals: Arrays, tangents: Arrays) -> Any:
        return mx.jvp(lambda *x: [*function(*x)], [*primals], [*tangents])[1]

    def source(self, entries: str, dtype: str) -> str:
        return f"mlx.core.array({entries}, mlx.core.{'bool_' if dtype == 'bool' else dtype})"

    def gradient_source(self, call: str, name: str) -> list[str]:
        return [f"result, = mlx.core.vjp(lambda {name}: {call}, [{name}], [cotangent])[1]"]
