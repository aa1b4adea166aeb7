"""Every private name of torch that we use. It has no public way to ask these things."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._guards import CompileContext
from torch.autograd import forward_ad
from torch.utils import _python_dispatch


def is_transformed() -> bool:
    """Whether we are inside any function of torch.func."""
    return torch._C._are_functorch_transforms_active()


def is_functionalized() -> bool:
    """Whether we are inside torch.func.functionalize, which cannot run an autograd.Function."""
    return is_transformed() and any(
        layer.key() == _functorch.TransformType.Functionalize
        for layer in _functorch.get_interpreter_stack()
    )


def vmap_size() -> int:
    """The product of the batch sizes of every vmap that we are inside."""
    return math.prod(
        _functorch.CVmapInterpreterPtr(layer).batchSize()
        for layer in _functorch.get_interpreter_stack() or ()
        if layer.key() == _functorch.TransformType.Vmap
    )


def is_compiling() -> bool:
    """Whether this thread is inside torch.compile. In 2.10 the public name leaves out autograd."""
    return CompileContext.try_get() is not None


def is_making_graph() -> bool:
    """Whether this thread is tracing. torch.compiler.is_compiling() is so if any thread is."""
    keys = torch._C._TorchDispatchModeKey
    return _is_watched_before_dispatch() or (
        torch._C._len_torch_dispatch_stack() > 0
        and any(
            torch._C._get_dispatch_mode(key) is not None
            for key in (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)
        )
    )


_is_watched_before_dispatch = partial(
    torch._C._dispatch_tls_is_dispatch_key_included, torch._C.DispatchKey.PreDispatch
)
"""Such a tracer is on no dispatch stack."""


def is_jit_tracing() -> bool:
    return bool(torch._C._is_tracing())


def is_wrapped(x: Tensor) -> bool:
    """Whether `x` stands for a batch or a transformed tensor, and so has no memory of its own."""
    return _functorch.is_functorch_wrapped_tensor(x) or _functorch.is_legacy_batchedtensor(x)


def is_wrapper_subclass(x: Tensor) -> bool:
    """Whether `x` is made of other tensors, as a DTensor is."""
    return _python_dispatch.is_traceable_wrapper_subclass(x)


def is_plain(x: Tensor) -> bool:
    """Whether the memory of `x` holds its values, and nobody is watching what is done with it."""
    return (
        type(x) in (Tensor, torch.nn.Parameter)
        and not (
            is_wrapped(x) or x.is_neg() or x._is_zerotensor() or torch._is_functional_tensor(x)
        )
        and torch._C._len_torch_dispatch_stack() == 0
        and not _is_watched_before_dispatch()
    )


def has_tangent(tensors: Sequence[Tensor]) -> bool:
    return (
        forward_ad._current_level >= 0
        and torch._C._is_fwd_grad_enabled()
        and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors)
    )


@contextmanager
def outer_tangents(saved: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Yield the primals of a jvp, with any enclosing forward mode following them.

    torch runs a Function's jvp with forward mode off, which makes jacfwd(jacfwd(f)) silently 0.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        yield [forward_ad.unpack_dual(x, level=0).primal for x in saved]


def current_stream(device: int) -> int:
    """The handle of a GPU's current stream. The public function also builds a Stream object."""
    return torch._C._cuda_getCurrentRawStream(device)


def extension_path() -> str:
    """The file of torch's native module, through which the libraries that it links are found."""
    return torch._C.__file__


def without_autocast() -> AbstractContextManager[Any]:
    return torch._C._DisableAutocast()


def unviewed(x: Tensor) -> Tensor:
    """`x` as no view: torch forbids in-place changes to a view that a Function returns."""
    return x.detach() if x._is_view() else x


def autocast_devices(operator: str) -> frozenset[str]:
    """The types of device on which autocast changes an ATen operator's dtype."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, f"aten::{operator}")
    return frozenset(d for d in ("cpu", "cuda", "mps", "xpu") if has_kernel(f"Autocast{d.upper()}"))


def checkpointed_region() -> object:
    """What identifies the innermost `torch.utils.checkpoint`, or None outside one.

    A reentrant one cannot be told from the forward pass of any other autograd.Function.
    """
    if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        return torch.autograd.Function
    pack, _ = torch._C._autograd._top_saved_tensors_default_hooks(False) or (None, None)
    return pack if getattr(pack, "__module__", None) == "torch.utils.checkpoint" else None
