"""What arrayops needs to know about JAX."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from arrayops.plugin import Array, Compiler, Differentiable, Execution, Memory, cached_property
from arrayops_jax._autodiff import apply_op
from arrayops_jax._compiler import JaxCompiler
from arrayops_jax._execution import JaxExecution, has_tracer
from arrayops_jax._functions import NAMESPACE, allowing
from arrayops_jax._memory import JaxMemory
from arrayops_numpy import NumPyDtypes


class _Undifferentiated(NumPyDtypes):
    """The adapter inside the compiled program of an eager call, which autodiff will never see."""

    # On the CPU, XLA's expm1 is off by 5 ULPs, its tanh by 6, and its float64 log1p by 129.
    inaccurate_functions = ("expm1", "log1p", "tanh")

    def accept(self, x: Array) -> Array:
        if not isinstance(x.dtype, np.dtype):
            raise TypeError(f"an array of {x.dtype}; pass real numbers")
        return x

    def device(self, x: Array) -> str:
        """The platform alone: JAX moves or refuses arrays that are on different devices of one."""
        return (
            jax.default_backend()
            if isinstance(x, Tracer)
            else str(min(d.platform for d in x.devices()))
        )

    def placement(self, x: Array) -> None:
        return None  # an uncommitted array follows the others

    def is_writable(self, x: Array) -> bool:
        return False

    def dtype(self, name: str) -> Any:
        return np.dtype(name) if name == "float64" else jax.dtypes.canonicalize_dtype(name)

    def default_float(self) -> str:
        return str(jax.dtypes.canonicalize_dtype("float64"))

    @contextmanager
    def isolated(self, like: Array) -> Iterator[None]:
        # A transfer guard is for the caller's arrays, and would refuse our options and constants.
        with (
            jax.transfer_guard("allow"),
            jax.numpy_rank_promotion("allow"),
            allowing(like.dtype),
            super().isolated(like),
        ):
            yield

    def is_traced(self, arrays: Sequence[Array]) -> bool:
        if has_tracer(arrays):
            return True
        with jax.transfer_guard("allow"):  # inside jit, work on concrete arrays is traced too
            return isinstance(jax.lax.bitwise_not(True), Tracer)

    @cached_property
    def execution_part(self) -> Execution:
        return JaxExecution(self, _UNDIFFERENTIATED)

    @cached_property
    def memory_part(self) -> Memory:
        return JaxMemory(self)

    @cached_property
    def compiler_part(self) -> Compiler:
        return JaxCompiler(self)


class JaxAdapter(_Undifferentiated):
    def is_recording(self, arrays: Sequence[Array]) -> bool:
        return has_tracer(arrays)  # any trace may be differentiated later

    def differentiate(self, op: Differentiable, arrays: Sequence[Array]) -> Any:
        return apply_op(op, arrays) if has_tracer(arrays) else op.value(arrays)


ADAPTER, _UNDIFFERENTIATED = JaxAdapter("jax", NAMESPACE), _Undifferentiated("jax", NAMESPACE)
