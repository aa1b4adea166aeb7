"""The adapter for torch tensors. Loading this plugin does not import torch."""

import sys

from arrayops import hookimpl
from arrayops.plugin import Adapter


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    if not issubclass(array_type, getattr(sys.modules.get("torch"), "Tensor", ())):
        return None
    from arrayops_torch._adapter import ADAPTER

    return ADAPTER
