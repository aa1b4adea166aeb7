"""The way in for torch.compile. It is imported only once Dynamo has been, which is slow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

import arrayops as ao
from arrayops._definition.public import OPS
from arrayops._runtime.dispatch import run

_REASON = "arrayops compiles only ops, vjp and jvp, on tensors and Python (not NumPy) numbers"


def _vjp(name: str, *args: Any, **options: Any) -> Any:
    return ao.vjp(getattr(ao, name), *args, **options)


# A graph cannot hold a function, so each of these is called by its name, and is given the op's.
_ENTRIES: dict[str, Callable[..., Any]] = {
    "op": lambda name, **arguments: run(OPS[name], arguments),
    "jvp": lambda name, *args, **options: ao.jvp(getattr(ao, name), *args, **options),
    "value": lambda name, *args, **options: _vjp(name, *args, **options)[0],
    "pullback": lambda name, grad, *args, **options: _vjp(name, *args, **options)[1](grad),
}


def is_reading() -> bool:
    """Dynamo may skip a frame with no tensor and read its callees. It never skips this one."""
    return torch.compiler.is_dynamo_compiling()


def call(entry: str, name: str, /, *args: Any, **options: Any) -> Any:
    if _fits_in_graph(args, options):
        return _in_graph(entry, name, args, options)
    return outside_graph(_ENTRIES[entry], name, *args, **options)


def vjp(op: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    if not _fits_in_graph(args, options):
        return outside_graph(ao.vjp, op, *args, **options)
    value = call("value", op.__name__, *args, **options)
    return value, lambda grad: call("pullback", op.__name__, grad, *args, **options)


@torch.compiler.disable(reason=_REASON)  # type: ignore[untyped-decorator]
def outside_graph(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    return function(*args, **options)


def _fits_in_graph(*arguments: Any) -> bool:
    # Dynamo would turn NumPy's arrays and scalars into tensors, and so change what they mean.
    leaves = tree_leaves(arguments)
    has_numpy = any(isinstance(leaf, np.ndarray) for leaf in leaves)
    return not has_numpy and any(isinstance(leaf, torch.Tensor) for leaf in leaves)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(entry: str, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Dynamo leaves this unread; the stage after it records the tensor operations that it runs."""
    args, options = tree_map(_fixed, (args, options))
    with ao.use("portable"):
        return _ENTRIES[entry](name, *args, **options)


def _fixed(value: Any) -> Any:
    """A number that changes between calls arrives as a symbol. Asking for its value fixes it."""
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value
