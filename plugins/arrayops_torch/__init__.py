"""The adapter for torch tensors. Loading this plugin does not import torch."""

import sys

from arrayops import hookimpl
from arrayops.plugin import Adapter, Capabilities


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    if not issubclass(array_type, getattr(sys.modules.get("torch"), "Tensor", ())):
        return None
    from arrayops_torch._adapter import ADAPTER

    return ADAPTER


def _describe() -> str:
    import torch

    gpus = [f"cuda:{i} ({torch.cuda.get_device_name(i)})" for i in range(torch.cuda.device_count())]
    return f"torch {torch.__version__} on {', '.join(['cpu', *gpus])}"


capabilities = Capabilities(describe=_describe)
