"""What the checks need to know of each array library. A new library is one class here."""

import importlib
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from numpy.lib.array_utils import byte_bounds

from arrayops.conformance._formats import BFLOAT16, FLOAT32, FLOAT64, FORMATS, Array, Format

Native = Any
"""An array of the library under test."""
Natives = Sequence[Native]
Shape = tuple[int, ...]
Function = Callable[..., Natives]


class Autodiff(Protocol):
    """A library's own differentiation of a function from arrays to arrays. The modes compose."""

    def reverse(self, function: Function, primals: Natives, cotangents: Natives) -> Natives: ...

    def forward(self, function: Function, primals: Natives, tangents: Natives) -> Natives: ...

    def nested_forward(self, function: Function, primals: Natives, tangents: Natives) -> Natives:
        """Forward mode that can run inside itself."""

    def record(self, function: Function, primals: Natives) -> tuple[Natives, Function]:
        """The results, and a function from their cotangents to the gradients."""


class Library:
    """Any Array API library on the CPU, by the name of its module."""

    formats: tuple[Format, ...] = (FLOAT64, FLOAT32)
    default_format = FLOAT64
    missing_layouts: tuple[str, ...] = ("big-endian",)
    flushes_subnormals = False
    """Whether its float32 arithmetic takes a subnormal input or term for 0."""
    autodiff: Autodiff | None = None

    def __init__(self, name: str) -> None:
        self.xp = importlib.import_module(name)
        if not hasattr(self.xp, "asarray"):
            raise ValueError(f"{name!r} is no array namespace; name the module that has asarray")

    def wrap(self, values: Array) -> Native:
        """An array with the values, dtype and strides of ``values``. It may share their memory."""
        return self.xp.asarray(values)

    def read(self, array: Native) -> Array:
        return np.from_dlpack(array)

    def source(self, entries: str, dtype: str) -> str:
        """The Python expression for an array, given that for its entries."""
        name = self.xp.__name__
        owner = "ml_dtypes" if dtype == "bfloat16" else name
        return f"{name}.asarray({entries}, dtype={owner}.{dtype})"

    def result_type(self, ndim: int) -> type:
        return type(self.wrap(np.zeros(1)))

    def shares_memory(self, first: Native, second: Native) -> bool:
        return np.shares_memory(self.read(first), self.read(second))

    def memory_of(self, array: Native) -> object:
        """An object that lives as long as the array's memory does, to watch by weak reference."""
        return array


class NumPy(Library):
    formats = tuple(FORMATS.values())
    missing_layouts = ()

    def read(self, array: Native) -> Array:
        return np.asarray(array)

    def result_type(self, ndim: int) -> type:
        return np.ndarray if ndim else np.generic

    def memory_of(self, array: Native) -> object:
        while isinstance(array.base, np.ndarray):
            array = array.base
        return array


class Torch(Library):
    formats = tuple(FORMATS.values())
    default_format = FLOAT32
    missing_layouts = ("big-endian", "negative strides", "read-only")

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.autodiff = _TorchAutodiff(self.xp)

    def wrap(self, values: Array) -> Native:
        if values.dtype == BFLOAT16.dtype:
            return self.xp.from_numpy(values.view(np.int16)).view(self.xp.bfloat16)
        return self.xp.from_numpy(values)

    def read(self, array: Native) -> Array:
        array = array.detach()
        if array.dtype == self.xp.bfloat16:
            return self.read(array.view(self.xp.int16)).view(BFLOAT16.dtype)
        return np.asarray(array.numpy(force=True))

    def source(self, entries: str, dtype: str) -> str:
        return f"torch.tensor({entries}, dtype=torch.{dtype})"

    def memory_of(self, array: Native) -> object:
        return array.untyped_storage()


class _TorchAutodiff:
    """Eager autograd wherever it serves, since that is the path on which raw kernels run."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch

    def reverse(self, function: Function, primals: Natives, cotangents: Natives) -> Natives:
        return self.record(function, primals)[1](*cotangents)

    def forward(self, function: Function, primals: Natives, tangents: Natives) -> Natives:
        forward_ad = self.torch.autograd.forward_ad
        with forward_ad.dual_level():
            results = function(*map(forward_ad.make_dual, primals, tangents))
            duals = [forward_ad.unpack_dual(result) for result in results]
        return [self.torch.zeros_like(value) if dot is None else dot for value, dot in duals]

    def nested_forward(self, function: Function, primals: Natives, tangents: Natives) -> Natives:
        return list(self.torch.func.jvp(function, tuple(primals), tuple(tangents))[1])

    def record(self, function: Function, primals: Natives) -> tuple[Natives, Function]:
        is_nested = any(primal.requires_grad for primal in primals)
        leaves = [x if x.requires_grad else x.view_as(x).requires_grad_() for x in primals]
        results = function(*leaves)

        def pullback(*cotangents: Native) -> Natives:
            # A result that depends on no leaf, such as the gradient of a linear op, has no graph.
            live = [pair for pair in zip(results, cotangents, strict=True) if pair[0].requires_grad]
            gradients: Natives = self.torch.autograd.grad(
                [result for result, _ in live],
                leaves,
                [cotangent for _, cotangent in live],
                retain_graph=True,
                create_graph=is_nested,
                materialize_grads=True,
            )
            return gradients

        return results, pullback


class TorchCuda(Torch):
    def __init__(self, name: str) -> None:
        super().__init__("torch")
        if not self.xp.cuda.is_available():
            raise ValueError("torch finds no GPU")

    def wrap(self, values: Array) -> Native:
        tensor = super().wrap(values)
        span, _ = _span(values)
        flat = tensor.as_strided((span.size // values.itemsize,), (1,)).cuda()
        return flat.as_strided(tensor.shape, tensor.stride()).detach()

    def source(self, entries: str, dtype: str) -> str:
        return f"{super().source(entries, dtype)}.cuda()"

    def shares_memory(self, first: Native, second: Native) -> bool:
        def stand_in(x: Native) -> Array:
            strides = tuple(step * x.element_size() for step in x.stride())
            return _at_address(x.data_ptr(), tuple(x.shape), strides, x.element_size())

        return np.shares_memory(stand_in(first), stand_in(second))


class CuPy(Library):
    formats = tuple(FORMATS.values())
    missing_layouts = ("big-endian", "read-only")
    flushes_subnormals = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if not self.xp.is_available():
            raise ValueError("CuPy finds no GPU")

    def wrap(self, values: Array) -> Native:
        span, offset = _span(values)
        memory = self.xp.asarray(span).data + offset
        return self.xp.ndarray(values.shape, values.dtype, memory, values.strides)

    def read(self, array: Native) -> Array:
        return np.asarray(array.get())

    def shares_memory(self, first: Native, second: Native) -> bool:
        def stand_in(x: Native) -> Array:
            return _at_address(x.data.ptr, x.shape, x.strides, x.dtype.itemsize)

        return np.shares_memory(stand_in(first), stand_in(second))

    def memory_of(self, array: Native) -> object:
        return array if array.base is None else array.base  # its memory takes no weak reference


def _span(values: Array) -> tuple[Array, int]:
    """A copy of the bytes that an array's elements lie among, and where its first element is."""
    if values.size == 0:
        return np.zeros(0, np.uint8), 0
    start, end = byte_bounds(values)
    return _at_address(start, (end - start,), (1,), 1).copy(), values.ctypes.data - start


def _at_address(address: int, shape: Shape, strides: Shape, item_size: int) -> Array:
    """An array over any memory. Over a device's, it serves only to compare addresses."""
    interface: dict[str, Any] = {"data": (address or 1, True), "shape": shape, "strides": strides}
    interface |= {"typestr": np.dtype(f"u{item_size}").str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


_LIBRARIES: dict[str, type[Library]] = {
    "numpy": NumPy,
    "torch": Torch,
    "torch.cuda": TorchCuda,
    "cupy": CuPy,
}


def load_library(name: str) -> Library:
    return _LIBRARIES.get(name, Library)(name)
