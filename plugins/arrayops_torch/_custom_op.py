"""The operator `arrayops::call`, through which a graph of torch.compile's runs our kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from arrayops.plugin import ArraySpec, CustomCall, adapter_for, call_from_text

# `call` names the op and its options. Each of `options` is a float option that changes between
# runs, and has its value in `values`.
torch.library.define(
    "arrayops::call", "(str call, Tensor[] arrays, str options, Tensor[] values) -> Tensor[]"
)


def as_node(call: CustomCall, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    # Inductor takes a float that changes only as part of arithmetic on a tensor.
    values = [torch.ones((), dtype=torch.float64, device="cpu") * x for x in call.symbols.values()]
    outputs: list[Tensor] = torch.ops.arrayops.call(
        call.text, list(tensors), " ".join(call.symbols), values
    )
    return outputs


def _run(text: str, arrays: list[Tensor], options: str, values: list[Tensor]) -> list[Tensor]:
    numbers = dict(zip(options.split(), map(float, values), strict=True))
    with torch.no_grad():  # the graph has its own nodes for the derivatives
        outputs = call_from_text(text, numbers, _dtype_name(arrays[0])).run(arrays)
        return [_as_promised(x, arrays[0]) for x in outputs]


def _promise(text: str, arrays: list[Tensor], options: str, values: list[Tensor]) -> list[Tensor]:
    call = call_from_text(text, {}, _dtype_name(arrays[0]))
    return [_empty(spec, arrays[0]) for spec in call.results(arrays)]


def _dtype_name(x: Tensor) -> str:
    return adapter_for(x).dtype_name(x)


def _empty(spec: ArraySpec, like: Tensor) -> Tensor:
    """An output as the compiler expects it. Like a kernel's, it is laid out as its input is."""
    dtype = getattr(torch, spec.dtype)
    if not like.is_contiguous() and tuple(like.shape) == spec.shape:
        return torch.empty_like(like, dtype=dtype)
    return like.new_empty(spec.shape, dtype=dtype)


def _as_promised(x: Tensor, like: Tensor) -> Tensor:
    if like.is_contiguous() and x.is_contiguous() and x.storage_offset() == 0:
        return x
    promised = _empty(ArraySpec(tuple(x.shape), _dtype_name(x)), like)
    return x if promised.stride() == x.stride() and x.storage_offset() == 0 else promised.copy_(x)


torch.library.impl("arrayops::call", "default", _run)
torch.library.register_fake("arrayops::call", _promise)
