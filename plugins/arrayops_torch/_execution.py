"""Where torch's portable path differs from the usual one: under autocast, and on DTensors."""

from typing import Any

import torch
from torch import Tensor

from arrayops.plugin import ArraySpec, Execution
from arrayops_torch._distributed import mesh_of


def is_autocast(x: Tensor) -> bool:
    device = x.device.type
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


class TorchExecution(Execution):
    def loss_dtype(self, logits: Tensor) -> str | None:
        # A 16-bit loss could overflow, and so could its gradient once GradScaler multiplies that.
        is_half = logits.dtype in (torch.float16, torch.bfloat16)
        return "float32" if is_half and is_autocast(logits) else None

    def is_at_hand(self, x: Tensor) -> bool:
        return mesh_of(x) is None

    def sum(self, x: Tensor, axis: int, is_pairwise: bool) -> Any:
        if mesh_of(x) is None:
            return super().sum(x, axis, is_pairwise)
        return x.sum(axis, keepdim=True)  # halving a sharded axis would gather it in every process

    def empty(self, result: ArraySpec, like: Tensor) -> Any:
        # A sharded result need not fit in one process.
        return super().empty(result, like) if mesh_of(like) is None else None
