"""What arrayops needs to know about torch."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from types import SimpleNamespace
from typing import Any

import array_api_compat.torch
import torch
from torch import Tensor

from arrayops.plugin import (
    Adapter,
    Buffer,
    Compiler,
    CustomCall,
    Differentiable,
    Execution,
    Layout,
    Memory,
    cached_property,
)
from arrayops_torch import _internals
from arrayops_torch._autograd import apply_op, checkpoint
from arrayops_torch._custom_op import as_node
from arrayops_torch._distributed import mesh_of, replicated, taking_meshes
from arrayops_torch._execution import TorchExecution
from arrayops_torch._memory import TorchMemory


class TorchAdapter(Adapter):
    def accept(self, x: Tensor) -> Tensor:
        if x.layout != torch.strided or x.is_nested or x.is_quantized:
            raise TypeError("a sparse, nested or quantized tensor; convert it to a dense one")
        if isinstance(x, torch.masked.MaskedTensor):
            raise TypeError("a masked tensor; pass its data, and its mask as where= if need be")
        return x

    def device(self, x: Tensor) -> str:
        return str(x.device)

    def placement(self, x: Tensor) -> Any:
        mesh = mesh_of(x)
        return x.device if mesh is None else mesh

    def is_writable(self, x: Tensor) -> bool:
        is_frozen = x.is_inference() and not torch.is_inference_mode_enabled()
        return not is_frozen and not Layout(self.dtype_name(x), x.shape, x.stride()).overlaps_itself

    def dtype_name(self, x: Tensor) -> str:
        return _dtype_name(x.dtype)

    def default_float(self) -> str:
        return str(torch.get_default_dtype()).removeprefix("torch.")

    def isolated(self, like: Tensor) -> AbstractContextManager[Any]:
        return _internals.without_autocast()

    def is_traced(self, arrays: Sequence[Tensor]) -> bool:
        return _internals.is_making_graph() or _needs_formula()

    def buffer(self, x: Tensor) -> Buffer | None:
        if not _internals.is_plain(x):
            return None
        # x.numpy() would leave the caller's storage unable to resize.
        size = x.element_size()
        return Buffer(x.data_ptr(), tuple([step * size for step in x.stride()]))

    def stream(self, x: Tensor) -> int | None:
        return None if torch.version.hip else _internals.current_stream(x.get_device())

    def thread_count(self) -> int:
        return torch.get_num_threads()

    def is_recording(self, arrays: Sequence[Tensor]) -> bool:
        return (
            _internals.is_transformed()
            or (torch.is_grad_enabled() and any([x.requires_grad for x in arrays]))
            or any(map(_internals.is_wrapped, arrays))
            or _internals.has_tangent(arrays)
        )

    def differentiate(self, op: Differentiable, arrays: Sequence[Tensor]) -> Any:
        if not self.is_recording(arrays) or _needs_formula():
            return op.value(arrays)
        return apply_op(op, *arrays)

    @cached_property
    def memory_part(self) -> Memory:
        return TorchMemory(self)

    @cached_property
    def execution_part(self) -> Execution:
        return TorchExecution(self)

    @cached_property
    def compiler_part(self) -> Compiler:
        return _TorchCompiler(self)


class _TorchCompiler(Compiler):
    def can_branch_on(self, size: Any) -> bool:
        # torch.compile guards each branch, and compiles again when a size takes another.
        is_guarded = _internals.is_compiling() and not torch.compiler.is_exporting()
        return isinstance(size, int) or is_guarded

    def may_fuse(self, arrays: Sequence[Tensor]) -> bool:
        return _internals.is_making_graph() or _internals.is_jit_tracing()

    def keeps_rules(self) -> bool:
        return _internals.is_compiling() and not _needs_formula()

    def placed_like(self, x: Tensor, like: Tensor) -> Tensor:
        mesh = mesh_of(like)
        return replicated(x, mesh) if mesh is not None and mesh_of(x) is None else x

    def mapped_size(self) -> int:
        return max(_internals.vmap_size(), 1)

    def checkpoint(
        self, function: Callable[..., Sequence[Tensor]], arrays: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        is_recording = self.adapter.is_recording(arrays)
        return checkpoint(function, *arrays) if is_recording else function(*arrays)

    def takes_custom_calls(self, arrays: Sequence[Tensor]) -> bool:
        return self.keeps_rules() and not any(map(_internals.is_wrapper_subclass, arrays))

    def custom_call(self, call: CustomCall, arrays: Sequence[Tensor]) -> Sequence[Tensor] | None:
        is_recording = self.adapter.is_recording
        if not is_recording(arrays):
            is_wanted = call.has_kernel or call.symbols or call.stores_pairs(arrays)
            return as_node(call, arrays) if is_wanted else None

        def node_or_formula(*tensors: Tensor) -> Sequence[Tensor]:
            # The node has no derivative or batching rule.
            return call.formula(tensors) if is_recording(tensors) else as_node(call, tensors)

        return checkpoint(node_or_formula, *arrays) if call.stores_pairs(arrays) else None


@cache
def _dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    return "integer" if name.startswith(("int", "uint")) else name


def _needs_formula() -> bool:
    """Whether we are inside a tool that cannot keep an autograd.Function, such as torch.export.

    It is given the portable formula, and differentiates that itself.
    """
    return (
        (torch.compiler.is_exporting() and _internals.is_making_graph())
        or _internals.is_jit_tracing()
        or _internals.is_functionalized()
    )


def _concat(arrays: list[Tensor], axis: int) -> Tensor:
    return torch.cat(arrays, axis)  # its alias torch.concat fails under is_grads_batched


def _broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.expand(shape)  # its alias torch.broadcast_to fails under is_grads_batched


_FUNCTIONS = vars(array_api_compat.torch) | {"concat": _concat, "broadcast_to": _broadcast_to}
_FUNCTIONS |= {name: taking_meshes(_FUNCTIONS[name]) for name in ("arange", "asarray", "full")}
ADAPTER = TorchAdapter("torch", SimpleNamespace(**_FUNCTIONS))
