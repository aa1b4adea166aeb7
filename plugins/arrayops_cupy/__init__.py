"""The adapter for CuPy arrays. Loading this plugin does not import CuPy."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from arrayops import hookimpl
from arrayops.plugin import Adapter, Buffer, Capabilities, Driver, Layout, Memory, cached_property
from arrayops_cupy._driver import CuPyDriver, has_bfloat16
from arrayops_numpy import NumPyDtypes


class CuPyAdapter(NumPyDtypes):
    def dtype(self, name: str) -> Any:
        if name == "bfloat16" and not has_bfloat16():
            raise TypeError("bfloat16 needs CuPy 14 or later")
        return super().dtype(name)

    def device(self, x: Any) -> str:
        return f"cuda:{x.device.id}"

    @contextmanager
    def isolated(self, like: Any) -> Iterator[None]:
        # CuPy computes and allocates on the current device, wherever the operands are.
        with like.device, super().isolated(like):
            yield

    def buffer(self, x: Any) -> Buffer:
        return Buffer(x.data.ptr, x.strides)

    def stream(self, x: Any) -> int | None:
        cuda = sys.modules["cupy"].cuda
        return None if cuda.runtime.is_hip else int(cuda.get_current_stream(x.device.id).ptr)

    @cached_property
    def memory_part(self) -> Memory:
        return _CuPyMemory(self)


class _CuPyMemory(Memory):
    def key(self, x: Any) -> tuple[Any, ...]:
        return x.shape, x.strides, x.dtype, x.device.id

    def address(self, x: Any) -> Any:
        return x.data.ptr

    def allocator(self, layout: Layout) -> Callable[[Any], Any]:
        if layout.order != sorted(layout.order):
            return super().allocator(layout)
        empty, shape, dtype = (
            sys.modules["cupy"].empty,
            layout.shape,
            self.adapter.dtype(layout.dtype),
        )

        def allocate(like: Any) -> Any:
            with like.device:
                return empty(shape, dtype)

        return allocate


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    if not issubclass(array_type, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return None
    return CuPyAdapter("cupy", import_module("array_api_compat.cupy"))


@hookimpl
def arrayops_driver(name: str) -> Driver | None:
    return CuPyDriver() if name == "cupy" else None


def _describe() -> str:
    cupy = import_module("cupy")
    gpus = [f"cuda:{index}" for index in range(cupy.cuda.runtime.getDeviceCount())]
    return f"CuPy {cupy.__version__} on {', '.join(gpus)}"


capabilities = Capabilities(describe=_describe)
