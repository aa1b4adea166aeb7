"""The way in for torch.compile. Importing this loads Dynamo, so only a compilation does."""

from typing import Any

import numpy as np
import torch

from arrayops import use
from arrayops._dispatch import run
from arrayops._op import OPS, Op

_run_outside_graph = torch.compiler.disable(run, reason="arrayops compiles calls on tensors alone")


def run_compiled(op: Op, arguments: dict[str, Any]) -> Any:
    # Dynamo would turn NumPy's arrays and scalars into tensors, and so change what they mean.
    has_numpy = any(isinstance(value, np.ndarray) for value in arguments.values())
    if has_numpy or not any(isinstance(value, torch.Tensor) for value in arguments.values()):
        return _run_outside_graph(op, arguments)
    return _run_in_graph(op.name, arguments)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _run_in_graph(name: str, arguments: dict[str, Any]) -> Any:
    """Dynamo leaves this unread; the stage after it records the tensor operations that it runs."""
    with use("portable"):
        return run(OPS[name], {key: _fixed(value) for key, value in arguments.items()})


def _fixed(value: Any) -> Any:
    """A number that changes between calls arrives as a symbol. Asking for its value fixes it."""
    if isinstance(value, tuple | list):
        return tuple(map(_fixed, value))
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value
