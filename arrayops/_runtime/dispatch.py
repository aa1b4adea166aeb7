"""The way from a public function to its result: check, choose, run, deliver."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from arrayops._backends.registry import candidates
from arrayops._base.dtypes import Arguments, Array
from arrayops._definition.op import Op
from arrayops._definition.public import OP_OF_FUNCTION
from arrayops._runtime import portable as _portable
from arrayops._runtime.arguments import Checked, check, check_out, refusing_as
from arrayops._runtime.bound_op import Call
from arrayops._runtime.cache import describe, recall, remember


def dispatch(op: Op, /, **arguments: Any) -> Any:
    if (compiler := bytecode_compiler()) is not None:
        return compiler.call("op", op.name, **arguments)
    return run(op, arguments)


def bytecode_compiler() -> Any:
    """Our module for torch.compile if that is reading this call, and otherwise None.

    It cannot follow Python through caches and entry points. It has to be turned aside before the
    first of those, so no adapter can do it.
    """
    if "torch._dynamo" not in sys.modules:
        return None
    from arrayops._runtime import dynamo as _dynamo

    return _dynamo if _dynamo.is_reading() else None


def run(op: Op, arguments: Arguments) -> Any:
    out = arguments.get("out")
    key = describe(op, arguments) if out is None else None
    if repeat := recall(key):
        return repeat.run(arguments)
    checked = check_with_out(op, arguments)
    call, arrays = make_call(op, checked)
    if key:
        remember(key, arguments, checked, call, arrays)
    result = checked.deliver(checked.adapter.differentiate(call, arrays))
    if out is None:
        return result
    with checked.adapter.isolated(out):
        out[...] = result  # only now, for `out` may overlap an input
    return out


def check_with_out(op: Op, arguments: Arguments) -> Checked:
    with refusing_as(op.name):
        checked = check(op, arguments)
        if arguments.get("out") is not None:
            check_out(op, arguments["out"], checked)
    return checked


def make_call(op: Op, checked: Checked) -> tuple[Call, list[Array]]:
    return Call.split(op, checked.adapter, checked.arguments, _portable.engine, candidates())


def bind(
    caller: str, function: Callable[..., Any], args: tuple[Any, ...], options: Arguments
) -> tuple[Op, Arguments]:
    """The op behind a public function, and all its arguments by name."""
    op = OP_OF_FUNCTION.get(function) if callable(function) else None
    if op is None:
        raise TypeError(f"{caller}: op is {function!r}; pass an arrayops function itself")
    with refusing_as(f"{caller} of {op.name}"):
        bound = inspect.signature(function).bind(*args, **options)
    bound.apply_defaults()
    return op, dict(bound.arguments)
