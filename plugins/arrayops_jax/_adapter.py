"""What arrayops needs to know about JAX."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from arrayops import Decline
from arrayops._base.dtypes import Array
from arrayops._formula.primitives import Engine, Job
from arrayops._runtime import portable as _portable
from arrayops.plugin import Differentiable
from arrayops_jax._autodiff import apply_op
from arrayops_jax._functions import NAMESPACE, eightfold_sum
from arrayops_jax._programs import run_compiled
from arrayops_numpy import NumPyDtypes


class _Undifferentiated(NumPyDtypes):
    """Serves inside the program of an eager job, which no autodiff will see."""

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
        return jax.dtypes.canonicalize_dtype(name)

    def default_float(self) -> str:
        return str(self.dtype("float64"))

    @contextmanager
    def isolated(self, like: Array) -> Iterator[None]:
        with jax.numpy_rank_promotion("allow"), super().isolated(like):
            yield

    def is_traced(self, arrays: Sequence[Array]) -> bool:
        # Inside jit, work on concrete arrays is traced too.
        return _has_tracer(arrays) or isinstance(jax.lax.bitwise_not(True), Tracer)

    def _sum(self, x: Array, axis: int, is_pairwise: bool) -> Array:
        return eightfold_sum(x, axis)


class JaxAdapter(_Undifferentiated):
    def is_recording(self, arrays: Sequence[Array]) -> bool:
        return _has_tracer(arrays)  # any trace may be differentiated later

    def differentiate(self, op: Differentiable, arrays: Sequence[Array]) -> Any:
        return apply_op(op, arrays) if _has_tracer(arrays) else op.value(arrays)

    def _submit(self, engine: Engine, job: Job) -> Sequence[Array] | Decline:
        if engine is not _portable.engine:
            return engine(self, job)
        is_traced = _has_tracer(list(job.arrays.values()))
        with self.isolated(job.first_array):
            return run_compiled(self if is_traced else _UNDIFFERENTIATED, job)


def _has_tracer(arrays: Sequence[Array]) -> bool:
    return any(isinstance(x, Tracer) for x in arrays)


ADAPTER, _UNDIFFERENTIATED = JaxAdapter("jax", NAMESPACE), _Undifferentiated("jax", NAMESPACE)
