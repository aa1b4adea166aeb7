"""The mode behind `stable_ops`, which decides for each call of torch's whether ours runs."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from arrayops_torch import _internals
from arrayops_torch._counterparts import COUNTERPARTS, Counterpart

_log = logging.getLogger("arrayops_torch")
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_ALIASES = {"axis": "dim", "keepdims": "keepdim"}


class StableOps(TorchFunctionMode, ContextDecorator):
    def __init__(self) -> None:
        super().__init__()
        self._region = _checkpointed_region()

    def _recreate_cm(self) -> "StableOps":
        return StableOps()  # each call of a decorated function has a region of its own

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function not in COUNTERPARTS:
            return function(*args, **kwargs)
        # A checkpoint that began inside this mode is recomputed without it, so its backward pass
        # would mix our ops with torch's.
        is_replaceable = _checkpointed_region() in (None, self._region)
        result = _run(COUNTERPARTS[function], args, kwargs) if is_replaceable else None
        if not torch.compiler.is_dynamo_compiling():  # a log would break the graph
            _log.debug("%s ran on %s", function.__name__, "torch" if result is None else "arrayops")
        return function(*args, **kwargs) if result is None else result


def _checkpointed_region() -> object:
    # A compiled graph recomputes the very ops that it traced.
    return None if torch.compiler.is_dynamo_compiling() else _internals.checkpointed_region()


def _run(counterpart: Counterpart, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    """Our result in the dtype that torch's would have, or None to run torch's."""
    kwargs = {_ALIASES.get(name, name): value for name, value in kwargs.items()}
    first = args[0] if args else kwargs.get("input", kwargs.get("x", kwargs.get("x1")))
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
    if not isinstance(first, Tensor) or first.dtype not in _FLOATS:
        return None
    if not all(map(_is_dense, tensors)) or kwargs.get("out") is not None:
        return None
    kwargs.pop("out", None)
    dtypes = {x.dtype for x in tensors if x.is_floating_point()}
    device, dtype = first.device.type, None
    if device in counterpart.autocast_devices and torch.is_autocast_enabled(device):
        dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    elif len(dtypes) > 1 and not counterpart.mixes_dtypes:
        return None
    try:
        return counterpart.function(dtype, *args, **kwargs)
    except (TypeError, ValueError):  # torch either takes these arguments, or has its own error
        return None


def _is_dense(x: Tensor) -> bool:
    return type(x) in (Tensor, torch.nn.Parameter) and x.layout == torch.strided and not x.is_nested
