"""Puts our calls into the graph that torch.compile builds.

This is the one module of the core that imports an array library other than NumPy. It is imported
only after Dynamo, torch.compile's reader of bytecode, since importing that takes seconds.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from arrayops._definition import OP_OF_FUNCTION, Op
from arrayops._definition.op import USER_FUNCTIONS, op_named
from arrayops._runtime import derivatives
from arrayops._runtime.calls import SymbolicFloat, run

_REASON = "arrayops compiles only ops, vjp and jvp, on tensors and Python (not NumPy) numbers"
_WITH_REASON = (
    {"reason": _REASON} if "reason" in signature(torch.compiler.disable).parameters else {}
)


def key_of(function: Any) -> Any:
    op = getattr(function, "_arrayops_op", None)
    return function.__name__ if op is None else op.key


def _function(key: str) -> Callable[..., Any]:
    return ({op.key: function for function, op in OP_OF_FUNCTION.items()} | USER_FUNCTIONS)[key]


def _vjp(key: str, /, *args: Any, **options: Any) -> Any:
    return derivatives.vjp(_function(key), *args, **options)


# A graph cannot hold a function, so it holds the name of one of these and the op's key.
_ENTRIES: dict[str, Callable[..., Any]] = {
    "op": lambda key, /, **arguments: run(op_named(key), arguments),
    "jvp": lambda key, /, *args, **options: derivatives.jvp(_function(key), *args, **options),
    "value": lambda key, /, *args, **options: _vjp(key, *args, **options)[0],
    "pullback": lambda key, grad, /, *args, **options: _vjp(key, *args, **options)[1](grad),
}


def is_reading() -> bool:
    """Whether Dynamo is reading this call.

    It may run a frame that has no tensor, and read only its callees. It always reads this one.
    """
    return torch.compiler.is_dynamo_compiling()


def call(entry: str, name: str, /, *args: Any, **options: Any) -> Any:
    if _fits_in_graph(args, options):
        if "kernel" in options:
            options["kernel"] = key_of(options["kernel"])
        return _in_graph(entry, name, args, options)
    return outside_graph(_ENTRIES[entry], name, *args, **options)


def vjp(op: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    if not _fits_in_graph(args, options):
        value, pullback = outside_graph(derivatives.vjp, op, *args, **options)
        return value, lambda grad: outside_graph(pullback, grad)
    value = call("value", key_of(op), *args, **options)
    return value, lambda grad: call("pullback", key_of(op), grad, *args, **options)


@torch.compiler.disable(**_WITH_REASON)  # type: ignore[untyped-decorator]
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
    if entry == "op":
        options = {
            key: _kept_symbolic(op_named(name), key, value) for key, value in options.items()
        }
    elif "kernel" in options:
        options = options | {"kernel": _function(options["kernel"])}
    args, options = tree_map(_fixed, (args, options))
    return _ENTRIES[entry](name, *args, **options)


def _kept_symbolic(op: Op, name: str, value: Any) -> Any:
    """Let a float option change without a new compilation. It is checked when the graph runs."""
    if not isinstance(value, torch.SymFloat):
        return value
    # A parameter's size can decide the working dtype, so the graph must serve only usual sizes.
    if name not in op.options and not (name in op.parameters and 1e-30 < value < 1e30):
        return value
    number = SymbolicFloat(value.node.hint)
    number.symbol = value
    return number


def _fixed(value: Any) -> Any:
    """A number that changes between calls arrives as a symbol. Asking for its value fixes it."""
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value
