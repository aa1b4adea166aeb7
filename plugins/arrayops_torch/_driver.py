"""Runs the conformance kit on torch: eagerly, under `torch.compile`, and on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from arrayops.plugin import Driver
from arrayops_numpy.addresses import at_address, span_of

Tensors = Sequence[Tensor]
Function = Callable[..., Tensors]


class TorchDriver(Driver):
    """It uses eager autograd where possible, because fused kernels do not run under torch.func."""

    dtypes = ("float64", "float32", "float16", "bfloat16")
    layouts = ("transposed", "sliced", "zero strides")

    def wrap(self, values: Any) -> Tensor:
        if values.dtype.name == "bfloat16":
            return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(values)

    def read(self, x: Tensor) -> Any:
        x = x.detach()
        if x.dtype == torch.bfloat16:
            return self.read(x.view(torch.int16)).view("bfloat16")
        return np.asarray(x.numpy(force=True))

    def memory_of(self, x: Tensor) -> object:
        return x.untyped_storage()

    def autocast(self) -> Any:
        return torch.autocast(self.wrap(np.zeros(1)).device.type)

    def vjp(self, function: Function, primals: Tensors) -> tuple[Tensors, Function]:
        is_nested = any(primal.requires_grad for primal in primals)
        leaves = [x if x.requires_grad else x.view_as(x).requires_grad_() for x in primals]
        results = function(*leaves)

        def pullback(*cotangents: Tensor) -> Tensors:
            # A result that depends on no leaf, such as the gradient of a linear op, has no graph.
            live = [pair for pair in zip(results, cotangents, strict=True) if pair[0].requires_grad]
            return torch.autograd.grad(
                [result for result, _ in live],
                leaves,
                [cotangent for _, cotangent in live],
                retain_graph=True,
                create_graph=is_nested,
                materialize_grads=True,
            )

        return results, pullback

    def jvp(self, function: Function, primals: Tensors, tangents: Tensors) -> Tensors:
        with forward_ad.dual_level():
            results = function(*map(forward_ad.make_dual, primals, tangents))
            duals = [forward_ad.unpack_dual(result) for result in results]
        return [torch.zeros_like(value) if dot is None else dot for value, dot in duals]

    def nested_jvp(self, function: Function, primals: Tensors, tangents: Tensors) -> Tensors:
        return list(torch.func.jvp(function, tuple(primals), tuple(tangents))[1])

    def source(self, entries: str, dtype: str) -> str:
        return f"torch.tensor({entries}, dtype=torch.{dtype})"

    def gradient_source(self, call: str, name: str) -> list[str]:
        return [
            f"{name}.requires_grad_()",
            f"result, = torch.autograd.grad({call}, {name}, cotangent)",
        ]


class CompiledDriver(TorchDriver):
    """Each graph is run as traced, since Inductor takes long.

    A compiled function has only a first derivative in reverse mode. The rest runs eagerly.
    """

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        torch.compiler.reset()  # torch would stop compiling after eight different calls
        return torch.compile(function, backend="aot_eager")

    def vjp(self, function: Function, primals: Tensors) -> tuple[Tensors, Function]:
        is_nested = any(primal.requires_grad for primal in primals)
        return super().vjp(_eager(function) if is_nested else function, primals)

    def jvp(self, function: Function, primals: Tensors, tangents: Tensors) -> Tensors:
        return super().jvp(_eager(function), primals, tangents)

    def nested_jvp(self, function: Function, primals: Tensors, tangents: Tensors) -> Tensors:
        return super().nested_jvp(_eager(function), primals, tangents)


def _eager(function: Function) -> Function:
    def run(*primals: Tensor) -> Tensors:
        with torch.compiler.set_stance("force_eager"):
            return function(*primals)

    return run


class CudaDriver(TorchDriver):
    def __init__(self, namespace: Any) -> None:
        super().__init__(namespace)
        if not torch.cuda.is_available():
            raise ValueError("torch finds no GPU")

    def wrap(self, values: Any) -> Tensor:
        tensor = super().wrap(values)
        span, _ = span_of(values)
        flat = tensor.as_strided((span.size // values.itemsize,), (1,)).cuda()
        return flat.as_strided(tensor.shape, tensor.stride()).detach()

    def shares_memory(self, first: Tensor, second: Tensor) -> bool:
        def stand_in(x: Tensor) -> Any:
            strides = tuple(step * x.element_size() for step in x.stride())
            return at_address(x.data_ptr(), tuple(x.shape), strides, x.element_size())

        return np.shares_memory(stand_in(first), stand_in(second))

    def source(self, entries: str, dtype: str) -> str:
        return f"{super().source(entries, dtype)}.cuda()"


DRIVERS = {"torch": TorchDriver, "torch.compile": CompiledDriver, "torch.cuda": CudaDriver}
