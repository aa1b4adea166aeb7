"""The adapter for torch tensors, and `stable_ops`. Loading this plugin does not import torch."""

import sys
from importlib import import_module
from typing import Any

from arrayops import Decline, hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver, require_version

__all__ = ["stable_ops"]


def stable_ops() -> Any:
    """Run our ops in place of torch's own, in this thread.

    Inside it, functions such as `F.softmax`, `F.layer_norm` and `F.cross_entropy`, and so the `nn`
    modules too, keep their signatures and result dtypes but follow our rules at the edges. A call
    whose meaning we cannot keep, such as one with `inplace=True`, runs torch's.

    Returns
    -------
    context manager
        It is also a decorator.

    Examples
    --------
    >>> with stable_ops():
    ...     torch.tensor([0.0, -30.0]).log_softmax(0)
    tensor([-9.3576e-14, -3.0000e+01])
    """
    from arrayops_torch._mode import StableOps

    return StableOps()


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | Decline | None:
    if not issubclass(array_type, getattr(sys.modules.get("torch"), "Tensor", ())):
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_torch._adapter import ADAPTER

    return ADAPTER


@hookimpl
def arrayops_driver(name: str) -> Driver | Decline | None:
    if name not in ("torch", "torch.compile", "torch.cuda"):
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_torch._driver import DRIVERS

    return DRIVERS[name](import_module("torch"))


def _too_old() -> Decline | None:
    return require_version("torch", import_module("torch").__version__, "2.7")


def _describe() -> str | Decline:
    import torch

    gpus = [f"cuda:{i} ({torch.cuda.get_device_name(i)})" for i in range(torch.cuda.device_count())]
    return _too_old() or f"torch {torch.__version__} on {', '.join(['cpu', *gpus])}"


capabilities = Capabilities(describe=_describe)
