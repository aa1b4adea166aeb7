"""Runs a plan on JAX's arrays, as an XLA custom call on the CPU."""

import ctypes
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from arrayops import Decline
from arrayops.plugin import Adapter, Array, Layout, Memory, Plan, XlaCall
from arrayops_jax._functions import allowing

_TARGET = "arrayops_plan"


def is_on_one_device(x: Array) -> bool:
    """Whether `x` has fixed sizes and is not sharded.

    A tracer's devices are known only when its function is lowered, so lowering checks again.
    """
    aval = jax.typeof(x)
    if not all(isinstance(size, int) for size in aval.shape):
        return False
    return bool(aval.sharding.mesh.empty if isinstance(x, Tracer) else len(x.devices()) == 1)


class JaxMemory(Memory):
    def layout(self, x: Array) -> Layout | None:
        if not is_on_one_device(x) or self.adapter.device(x) != "cpu":
            return None
        return Layout.dense(self.dtype_name(x), tuple(x.shape))

    def runner(self, plan: Plan, numbers: Sequence[float]) -> Callable[..., Any] | Decline:
        call = plan.for_xla()
        if call is None:
            return Decline("its plans cannot run inside XLA")
        if refusal := _register(call.handler, call.api_version):
            return refusal
        # As pairs of words, the doubles pass through JAX whole even without x64.
        words = np.array(numbers, np.float64).view(np.uint32)
        return partial(_run, call, tuple(plan.outputs), words)


@cache
def _register(handler: int, needed: tuple[int, ...]) -> Decline | None:
    # A later minor version only adds to the structs that the handler reads.
    found = _api_version()
    if found[:1] != needed[:1] or found < needed:
        return Decline(f"it needs version {needed} of XLA's custom calls, not {found}")
    capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(handler))
    try:
        jax.devices("cpu")  # until the backend has started, JAX would put off the registration
        jax.ffi.register_ffi_target(_TARGET, capsule, platform="cpu")
    except RuntimeError as error:  # XLA promises to accept a version for only a year
        return Decline(f"XLA refused its custom call: {error}")
    return None


def _api_version() -> tuple[int, ...]:
    """The version in jaxlib's own header."""
    header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")
    text = header.read_text("utf-8") if header.exists() else ""
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJOR|INOR) (\d+)", text)))


def _run(
    call: XlaCall,
    outputs: tuple[Layout, ...],
    numbers: Array,
    adapter: Adapter,
    arrays: Sequence[Array],
) -> Any:
    widest = np.float64 if any(each.dtype == "float64" for each in outputs) else None
    with adapter.isolated(arrays[0]), allowing(widest):
        return _custom_call(call, outputs, *arrays, numbers)


@partial(jax.jit, static_argnums=(0, 1))
def _custom_call(call: XlaCall, outputs: tuple[Layout, ...], *operands: Array) -> list[Array]:
    # XLA's results are in C order, so each is asked for with its axes from slowest to fastest.
    results = [jax.ShapeDtypeStruct([x.shape[axis] for axis in x.order], x.dtype) for x in outputs]
    results.append(jax.ShapeDtypeStruct([call.workspace_bytes], np.uint8))
    function = jax.ffi.ffi_call(_TARGET, results)
    *arrays, _ = function(*operands, words=np.array(call.words, np.int64))
    return [x.transpose(np.argsort(each.order)) for x, each in zip(arrays, outputs, strict=True)]
