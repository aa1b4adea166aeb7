"""Every private name of torch that we use. It has no public way to ask these things.

If a release lacks a name, the function that needs it gives a cautious answer in its place.
"""

import math
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])


def _needs(names: str, otherwise: Any) -> Callable[[Function], Function]:
    """Keep a function if torch has all these names, and otherwise put another in its place."""
    try:
        for name in names.split():
            pkgutil.resolve_name(f"torch.{name}")
    except (ImportError, AttributeError):
        return lambda function: otherwise
    return lambda function: function


def _yes(*args: Any) -> bool:
    return True


def _no(*args: Any) -> bool:
    return False


def _lacks(feature: str, *args: Any) -> NoReturn:
    raise NotImplementedError(f"arrayops cannot offer {feature} on torch {torch.__version__}")


@contextmanager
def _without_autocast_by_device() -> Iterator[None]:
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
_LAYERS = "_C._functorch.get_interpreter_stack _C._functorch.TransformType"
_MODES = "_C._len_torch_dispatch_stack _C._dispatch_tls_is_dispatch_key_included _C.DispatchKey"


@_needs("_C._are_functorch_transforms_active", _yes)
def is_transformed() -> bool:
    """Whether we are inside any function of torch.func."""
    return torch._C._are_functorch_transforms_active()


@_needs(_LAYERS, _no)
def is_functionalized() -> bool:
    """Whether we are inside torch.func.functionalize, which cannot run an autograd.Function."""
    return is_transformed() and any(
        layer.key() == torch._C._functorch.TransformType.Functionalize
        for layer in torch._C._functorch.get_interpreter_stack()
    )


@_needs(f"{_LAYERS} _C._functorch.CVmapInterpreterPtr", lambda: 1)
def vmap_size() -> int:
    """The product of the batch sizes of every vmap that we are inside."""
    return math.prod(
        torch._C._functorch.CVmapInterpreterPtr(layer).batchSize()
        for layer in torch._C._functorch.get_interpreter_stack() or ()
        if layer.key() == torch._C._functorch.TransformType.Vmap
    )


@_needs("_guards.CompileContext.try_get", torch.compiler.is_compiling)
def is_compiling() -> bool:
    """Whether this thread is inside torch.compile. In 2.10 the public name leaves out autograd."""
    return torch._guards.CompileContext.try_get() is not None


@_needs(f"{_MODES} _C._TorchDispatchModeKey _C._get_dispatch_mode", is_compiling)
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


def _is_watched_before_dispatch() -> bool:
    """Such a tracer is on no dispatch stack."""
    return torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)


@_needs("_C._is_tracing", _no)
def is_jit_tracing() -> bool:
    return bool(torch._C._is_tracing())


@_needs("_C._functorch.is_functorch_wrapped_tensor _C._functorch.is_legacy_batchedtensor", _yes)
def is_wrapped(x: Tensor) -> bool:
    """Whether `x` stands for a batch or a transformed tensor, and so has no memory of its own."""
    return torch._C._functorch.is_functorch_wrapped_tensor(
        x
    ) or torch._C._functorch.is_legacy_batchedtensor(x)


@_needs("utils._python_dispatch.is_traceable_wrapper_subclass", _yes)
def is_wrapper_subclass(x: Tensor) -> bool:
    """Whether `x` is made of other tensors, as a DTensor is."""
    return torch.utils._python_dispatch.is_traceable_wrapper_subclass(x)


@_needs(f"{_MODES} Tensor._is_zerotensor _is_functional_tensor", _no)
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


@_needs("autograd.forward_ad._current_level _C._is_fwd_grad_enabled", _yes)
def has_tangent(tensors: Sequence[Tensor]) -> bool:
    return (
        forward_ad._current_level >= 0
        and torch._C._is_fwd_grad_enabled()
        and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors)
    )


@_needs("autograd.forward_ad._set_fwd_grad_enabled", partial(_lacks, "forward mode"))
@contextmanager
def outer_tangents(saved: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Yield the primals of a jvp, with any enclosing forward mode following them.

    torch runs a Function's jvp with forward mode off, which makes jacfwd(jacfwd(f)) silently 0.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        yield [forward_ad.unpack_dual(x, level=0).primal for x in saved]


@_needs(
    "_C._cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)
def current_stream(device: int) -> int:
    """The handle of a GPU's current stream. The public function also builds a Stream object."""
    return torch._C._cuda_getCurrentRawStream(device)


def extension_path() -> str:
    """The file of torch's native module, through which the libraries that it links are found."""
    return torch._C.__file__


@_needs("_C._DisableAutocast", _without_autocast_by_device)
def without_autocast() -> AbstractContextManager[Any]:
    return torch._C._DisableAutocast()


@_needs("Tensor._is_view", Tensor.detach)
def unviewed(x: Tensor) -> Tensor:
    """`x` as no view: torch forbids in-place changes to a view that a Function returns."""
    return x.detach() if x._is_view() else x


@_needs("_C._dispatch_has_kernel_for_dispatch_key", partial(_lacks, "stable_ops"))
def autocast_devices(operator: str) -> frozenset[str]:
    """The types of device on which autocast changes an ATen operator's dtype."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, f"aten::{operator}")
    return frozenset(d for d in _AUTOCAST_DEVICES if has_kernel(f"Autocast{d.upper()}"))


@_needs("_C._is_fwd_grad_enabled", partial(_lacks, "stable_ops"))
def checkpointed_region() -> object:
    """What identifies the innermost `torch.utils.checkpoint`, or None outside one.

    A reentrant one cannot be told from the forward pass of any other autograd.Function.
    """
    if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        return torch.autograd.Function
    return _checkpoints_hook()


def _any_saved_tensor_hook() -> object:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("a hook is set"):
            return None
    except RuntimeError:
        return torch.autograd.graph.saved_tensors_hooks


@_needs("_C._autograd._top_saved_tensors_default_hooks", _any_saved_tensor_hook)
def _checkpoints_hook() -> object:
    pack, _ = torch._C._autograd._top_saved_tensors_default_hooks(False) or (None, None)
    return pack if getattr(pack, "__module__", None) == "torch.utils.checkpoint" else None
