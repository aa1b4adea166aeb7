"""First derivatives on any library, with or without autodiff of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arrayops._backends.adapter import cast, reshape
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import WORKING_DTYPE, Arguments, Array
from arrayops._definition.op import Op
from arrayops._runtime.arguments import Checked, check, check_beside, new_array, refusing_as
from arrayops._runtime.dispatch import bind, bytecode_compiler, make_call


def vjp(
    op: Callable[..., Any], /, *args: Any, wrt: Sequence[str] | None = None, **options: Any
) -> tuple[Any, Callable[[Array], tuple[Array, ...]]]:
    """Return `op(*args, **options)` and its pullback.

    `pullback(grad)` returns one gradient for each parameter name in `wrt`, by default the op's
    first. Each has its argument's shape and dtype. The pullback may be called again, and holds
    the inputs without copying them, so do not change them in between.

    >>> y, pullback = vjp(ao.softplus, np.array([0.0, -40.0]))
    >>> pullback(np.ones(2))
    (array([5.00000000e-01, 4.24835426e-18]),)
    """
    if (compiler := bytecode_compiler()) is not None:
        return compiler.vjp(op, *args, wrt=wrt, **options)  # type: ignore[no-any-return]
    record, given = bind("vjp", op, args, options)
    caller = f"vjp of {record.name}"
    with refusing_as(caller):
        names, checked = _check(record, given, wrt)
    adapter = checked.adapter
    call, arrays = make_call(record, checked)
    result_shape = record.frame(checked.arguments).result_shape
    grad_shape = result_shape if checked.shape is None else checked.shape
    targets = [
        (call.names.index(name), tuple(argument.shape), _own_dtype(given[name], argument, checked))
        for name in names
        for argument in [checked.arguments[name]]
    ]
    wanted = [name in names for name in call.names]

    def eager_pullback(grad: Array) -> tuple[Array, ...]:
        with refusing_as(caller):
            grad = check_beside("grad", grad, adapter, arrays[0], grad_shape)
        gradients = call.vjp(arrays, reshape(adapter, grad, result_shape), wanted)
        return tuple(
            adapter.deliver(cast(adapter, reshape(adapter, gradients[index], shape), dtype))
            for index, shape, dtype in targets
        )

    def pullback(grad: Array) -> tuple[Array, ...]:
        if (compiler := bytecode_compiler()) is not None:
            return tuple(compiler.outside_graph(eager_pullback, grad))
        return eager_pullback(grad)

    return checked.deliver(adapter.differentiate(call, arrays)), pullback


def jvp(
    op: Callable[..., Any],
    /,
    args: Sequence[Any],
    tangents: Sequence[Array],
    wrt: Sequence[str] | None = None,
    **options: Any,
) -> tuple[Any, Array]:
    """Return `op(*args, **options)` and its derivative along `tangents`.

    There is one tangent for each parameter name in `wrt`, by default the op's first.

    >>> jvp(ao.sigmoid, (np.array([0.0, 40.0]),), (np.ones(2),))
    (array([0.5, 1. ]), array([2.50000000e-01, 4.24835426e-18]))
    """
    if (compiler := bytecode_compiler()) is not None:
        return tuple(compiler.call("jvp", op.__name__, args, tangents, wrt, **options))
    for name, value in (("args", args), ("tangents", tangents)):
        if not isinstance(value, tuple | list):
            raise TypeError(f"jvp: {name} is a {type(value).__name__}; pass a tuple, as in (x,)")
    record, given = bind("jvp", op, tuple(args), options)
    with refusing_as(f"jvp of {record.name}"):
        names, checked = _check(record, given, wrt)
        if len(tangents) != len(names):
            raise ValueError(f"tangents has {len(tangents)} items; give one for each of {names}")
        adapter = checked.adapter
        call, arrays = make_call(record, checked)
        aligned: list[Array | None] = [None] * len(arrays)
        for name, tangent in zip(names, tangents, strict=True):
            index, shape = call.names.index(name), tuple(checked.arguments[name].shape)
            tangent = check_beside(f"the tangent of {name}", tangent, adapter, arrays[0], shape)
            aligned[index] = reshape(adapter, tangent, tuple(arrays[index].shape))
    value = adapter.differentiate(call, arrays)
    return checked.deliver(value), checked.deliver(call.jvp(arrays, aligned))


def _check(op: Op, given: Arguments, wrt: Sequence[str] | None) -> tuple[tuple[str, ...], Checked]:
    if given.get("out") is not None:
        raise ValueError("out cannot be used while a derivative is recorded; leave out= away")
    if not isinstance(wrt, str | tuple | list | None):
        raise TypeError(f"wrt is {wrt!r}; pass a tuple of parameter names")
    names = op.data[:1] if wrt is None else (wrt,) if isinstance(wrt, str) else tuple(wrt)
    choices = [name for name in op.data + op.parameters if given[name] is not None]
    if not names or any(name not in choices or names.count(name) > 1 for name in names):
        raise ValueError(f"wrt is {names}; name one or more of {choices}, each once")
    checked = check(op, given)
    adapter, arguments, dtype, _ = checked
    for name in names:
        if isinstance(number := arguments[name], float):
            like = arguments[op.data[0]]
            arguments[name] = new_array(adapter, number, WORKING_DTYPE[dtype], like)
        if adapter.dtype_name(arguments[name]) == "integer":
            raise TypeError(f"{name} holds labels, which have no derivative; leave it out of wrt")
    return names, checked


def _own_dtype(given: Any, argument: Array, checked: Checked) -> str:
    """A gradient's dtype: that of the argument as given or, if that is no float, as used."""
    adapter = checked.adapter
    is_typed = adapter.name == "numpy" if isinstance(given, np.generic) else hasattr(given, "dtype")
    if is_typed and (dtype := adapter_for(given).dtype_name(given)) in WORKING_DTYPE:
        return dtype
    return adapter.dtype_name(argument)
