"""Runs the conformance kit on TensorFlow: eagerly, in `tf.function`, and under XLA."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from arrayops.plugin import Driver

Tensors = Sequence[Any]
Function = Callable[..., Tensors]


class TensorFlowDriver(Driver):
    dtypes = ("float64", "float32", "float16", "bfloat16")
    flushed_dtypes = ("float32", "float64")
    layouts = ()
    takes_out = False

    def __init__(self, compiler: str) -> None:
        super().__init__(tf)
        self._compiler = compiler
        if compiler:  # around any tf.function, TensorFlow gives zeros for this one
            self.nestings = [each for each in self.nestings if each != "reverse over forward"]

    def wrap(self, values: Any) -> Any:
        return tf.convert_to_tensor(np.array(values))

    def read(self, x: Any) -> Any:
        return np.asarray(x.numpy())

    def compiled(self, function: Callable[..., Any]) -> Any:
        if not self._compiler:
            return function
        # TensorFlow would warn that it traces one function often, if each were not a new partial.
        return tf.function(partial(function), autograph=False, jit_compile=self._compiler == "xla")

    def vjp(self, function: Function, primals: Tensors) -> tuple[Tensors, Function]:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(primals)
            results = function(*primals)

        def pullback(*cotangents: Any) -> Tensors:
            gradients = tape.gradient([*results], [*primals], [*cotangents], "zero")
            return [*map(tf.convert_to_tensor, gradients)]

        return results, pullback

    def jvp(self, function: Function, primals: Tensors, tangents: Tensors) -> Tensors:
        with tf.autodiff.ForwardAccumulator([*primals], [*tangents]) as accumulator:
            results = function(*primals)
        return [accumulator.jvp(result, "zero") for result in results]

    def source(self, entries: str, dtype: str) -> str:
        return f"tensorflow.constant({entries}, tensorflow.{dtype})"

    def gradient_source(self, call: str, name: str) -> list[str]:
        return [
            "with tensorflow.GradientTape() as tape:",
            f"    tape.watch({name})",
            f"    value = {call}",
            f"result = tape.gradient(value, {name}, cotangent)",
        ]
