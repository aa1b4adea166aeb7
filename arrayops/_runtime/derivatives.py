"""First derivatives on any library, whether or not it has autodiff of its own."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from arrayops._backends.adapter import cast, reshape
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import WORKING_DTYPE, working_dtype
from arrayops._base.errors import prefix_errors
from arrayops._base.typing import Arguments, Array
from arrayops._definition import Op
from arrayops._definition.op import op_of
from arrayops._program import ArraySpec
from arrayops._runtime.arguments import convert_direction, new_array, with_ambient_dtype
from arrayops._runtime.calls import CheckedCall, prepare
from arrayops._runtime.choice import DispatchedOp


def bind(
    caller: str, function: Callable[..., Any], args: Sequence[Any], options: Arguments
) -> tuple[Op, Arguments]:
    """The op behind a public function, and all its arguments by name."""
    op = op_of(function) if callable(function) else None
    if op is None:
        raise TypeError(f"{caller}: op is {function!r}; pass an arrayops function itself")
    given = _defaults(caller, function, len(args), *options).copy()
    given.update(zip(given, args, strict=False), **options)
    op, given = op.as_called(given)
    return op, with_ambient_dtype(op, given)


@lru_cache(maxsize=256)
def _defaults(caller: str, function: Callable[..., Any], count: int, *names: str) -> Arguments:
    """Refuse a call with this many positional arguments and these keywords, as Python would."""
    with prefix_errors(f"{caller} of {function.__name__}"):
        bound = inspect.signature(function).bind(*[None] * count, **dict.fromkeys(names))
    bound.apply_defaults()
    return {name: value for name, value in bound.arguments.items() if name != "options"}


def vjp(
    function: Callable[..., Any], /, *args: Any, wrt: Sequence[str] | None = None, **options: Any
) -> tuple[Any, Callable[[Array], tuple[Array, ...]]]:
    op, given = bind("vjp", function, args, options)
    caller = f"vjp of {op.name}"
    names, call, bound, arrays = _prepare(caller, op, given, wrt)
    adapter, output_shape = call.adapter, call.output_shape
    grad_shape = output_shape if call.delivered_shape is None else call.delivered_shape
    # The op gives gradients in the order of its arrays, which may differ from that of `wrt`.
    in_order = tuple([name for name in bound.names if name in names])
    targets = [(in_order.index(name), _as_given(call, name, given[name], arrays)) for name in names]
    value, statistics = call.forward(bound, arrays, in_order)

    def pullback(grad: Array) -> tuple[Array, ...]:
        with prefix_errors(caller):
            grad = convert_direction("grad", grad, adapter, arrays[0], grad_shape, call.dtype)
        inputs = [*arrays, reshape(adapter, grad, output_shape), *statistics]
        gradients = bound.run(inputs, "backward" if statistics else "vjp", in_order)
        results = []
        for index, spec in targets:
            x = gradients[index]
            x = x if spec is None else cast(adapter, reshape(adapter, x, spec.shape), spec.dtype)
            results.append(adapter.deliver(x))
        return tuple(results)

    return value, pullback


def jvp(
    function: Callable[..., Any],
    /,
    args: Sequence[Any],
    tangents: Sequence[Array],
    wrt: Sequence[str] | None = None,
    **options: Any,
) -> tuple[Any, Array]:
    for name, value in (("args", args), ("tangents", tangents)):
        if not isinstance(value, tuple | list):
            raise TypeError(f"jvp: {name} is a {type(value).__name__}; pass a tuple, as in (x,)")
    op, given = bind("jvp", function, args, options)
    caller = f"jvp of {op.name}"
    names, call, bound, arrays = _prepare(caller, op, given, wrt)
    adapter, aligned = call.adapter, dict.fromkeys(bound.names)
    with prefix_errors(caller):
        if len(tangents) != len(names):
            raise ValueError(f"tangents has {len(tangents)} items; give one for each of {names}")
        for name, v in zip(names, tangents, strict=True):
            shape = call.specs[name].shape
            v = convert_direction(
                f"the tangent of {name}", v, adapter, arrays[0], shape, call.dtype
            )
            aligned[name] = reshape(adapter, v, call.aligned[name])
    value = call.value(bound, arrays)
    return value, call.deliver(bound.jvp(arrays, [*aligned.values()]))


def _prepare(
    caller: str, op: Op, given: Arguments, wrt: Sequence[str] | None
) -> tuple[tuple[str, ...], CheckedCall, DispatchedOp, list[Array]]:
    """Check a call and its `wrt`. Returns the names in `wrt`, and then what `prepare` does."""
    if given.pop("out", None) is not None:
        raise ValueError(
            f"{caller}: out cannot be used while a derivative is recorded; leave out= away"
        )
    names = op.data[:1] if wrt is None else _names_in(caller, op, given, wrt)
    call, bound, arrays = prepare(caller, op, given)
    if numbers := [name for name in names if name not in bound.names]:
        # A parameter that was given as a number needs to be an array to have a derivative.
        adapter, working = call.adapter, working_dtype(call.specs[op.data[0]].dtype, call.dtype)
        arrays_for = {n: new_array(adapter, bound.options[n], working, arrays[0]) for n in numbers}
        call, bound, arrays = prepare(caller, op, given | arrays_for)
    if bound.has_labels and (name := op.labels[0]) in names:
        raise TypeError(
            f"{caller}: {name} holds labels, which have no derivative; leave it out of wrt"
        )
    return names, call, bound, arrays


def _names_in(caller: str, op: Op, given: Arguments, wrt: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(wrt, str | tuple | list):
        raise TypeError(f"{caller}: wrt is {wrt!r}; pass a tuple of parameter names")
    names = (wrt,) if isinstance(wrt, str) else tuple(wrt)
    choices = [name for name in op.data + op.parameters if given[name] is not None]
    if "nu" in op.parameters and type(given["nu"]) is float and given["nu"] == math.inf:
        # This is `rbf`, which has no ν.
        choices.remove("nu")
    for name in names:
        if name in op.data + op.parameters and given[name] is None:
            raise ValueError(f"{caller}: wrt names {name}, which the call lacks; pass {name} too")
    if not names or any(name not in choices or names.count(name) > 1 for name in names):
        raise ValueError(f"{caller}: wrt is {names}; name one or more of {choices}, each once")
    return names


def _as_given(call: CheckedCall, name: str, given: Any, arrays: list[Array]) -> ArraySpec | None:
    """The shape and dtype of an argument's gradient, or None if the op took the argument itself.

    The dtype is the argument's own or, if that is no float, the working dtype of the result.
    """
    if given is arrays[call.bound.names.index(name)]:
        return None
    spec, is_numpy = call.specs[name], call.adapter.name == "numpy"
    is_typed = is_numpy if isinstance(given, np.generic) else hasattr(given, "dtype")
    given = adapter_for(given).array_held_by(given) if is_typed else given
    if is_typed and (dtype := adapter_for(given).dtype_name(given)) in WORKING_DTYPE:
        return ArraySpec(spec.shape, dtype)
    return ArraySpec(spec.shape, WORKING_DTYPE[call.dtype])
