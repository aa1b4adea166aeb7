"""Serves DTensors, whose shards lie in several processes. torch mixes them with no plain tensor."""

import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor


def mesh_of(x: Any) -> Any:
    """The device mesh of a DTensor, and None for anything else."""
    # Whoever has a DTensor has imported its module, which takes a second.
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    return x.device_mesh if isinstance(x, dtensor) else None


def replicated(x: Tensor, mesh: Any) -> Tensor:
    """A tensor that is the same in every process, as a DTensor. Nothing is sent."""
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(x, mesh)


def taking_meshes(create: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let a function that makes a tensor take a mesh as its `device`."""

    def create_on(*args: Any, device: Any = None, **options: Any) -> Tensor:
        if not hasattr(device, "device_type"):
            return create(*args, device=device, **options)
        return replicated(create(*args, device=device.device_type, **options), device)

    return create_on
