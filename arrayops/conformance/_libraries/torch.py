"""Runs the checks on torch, on the CPU and on a GPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from arrayops.conformance._cases.case import Case
from arrayops.conformance._libraries.addresses import at_address, span_of
from arrayops.conformance._libraries.library import Function, Library, Native, Natives
from arrayops.conformance._reference.formats import BFLOAT16, FLOAT32, FORMATS, Array


class Torch(Library):
    formats = tuple(FORMATS.values())
    default_format = FLOAT32
    missing_layouts = ("big-endian", "negative strides", "read-only")
    has_autocast = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.autodiff = _TorchAutodiff(self.xp)

    def set_up_for(self, case: Case) -> AbstractContextManager[object]:
        if not case.is_autocast:
            return nullcontext()
        return self.xp.autocast(self.wrap(np.zeros(1)).device.type)  # type: ignore[no-any-return]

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

    def gradient_source(self, call: str, name: str) -> list[str]:
        return [
            f"{name}.requires_grad_()",
            f"result, = torch.autograd.grad({call}, {name}, cotangent)",
        ]

    def memory_of(self, array: Native) -> object:
        return array.untyped_storage()


class _TorchAutodiff:
    """Uses eager autograd where possible, because fused kernels do not run under torch.func."""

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


class CompiledTorch(Torch):
    """torch under `torch.compile`, with each graph run as traced, since Inductor takes long."""

    def __init__(self, name: str) -> None:
        super().__init__("torch")
        self.autodiff = _CompiledAutodiff(self.xp)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.xp.compiler.reset()  # torch would stop compiling after eight different calls
        return self.xp.compile(function, backend="aot_eager")  # type: ignore[no-any-return]


class _CompiledAutodiff(_TorchAutodiff):
    """A compiled function has only a first derivative in reverse mode. The rest runs eagerly."""

    def forward(self, function: Function, primals: Natives, tangents: Natives) -> Natives:
        return super().forward(self._eager(function), primals, tangents)

    def nested_forward(self, function: Function, primals: Natives, tangents: Natives) -> Natives:
        return super().nested_forward(self._eager(function), primals, tangents)

    def record(self, function: Function, primals: Natives) -> tuple[Natives, Function]:
        is_nested = any(primal.requires_grad for primal in primals)
        return super().record(self._eager(function) if is_nested else function, primals)

    def _eager(self, function: Function) -> Function:
        def run(*primals: Native) -> Natives:
            with self.torch.compiler.set_stance("force_eager"):
                return function(*primals)

        return run


class TorchCuda(Torch):
    def __init__(self, name: str) -> None:
        super().__init__("torch")
        if not self.xp.cuda.is_available():
            raise ValueError("torch finds no GPU")

    def wrap(self, values: Array) -> Native:
        tensor = super().wrap(values)
        span, _ = span_of(values)
        flat = tensor.as_strided((span.size // values.itemsize,), (1,)).cuda()
        return flat.as_strided(tensor.shape, tensor.stride()).detach()

    def source(self, entries: str, dtype: str) -> str:
        return f"{super().source(entries, dtype)}.cuda()"

    def shares_memory(self, first: Native, second: Native) -> bool:
        def stand_in(x: Native) -> Array:
            strides = tuple(step * x.element_size() for step in x.stride())
            return at_address(x.data_ptr(), tuple(x.shape), strides, x.element_size())

        return np.shares_memory(stand_in(first), stand_in(second))
