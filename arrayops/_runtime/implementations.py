"""Calls a backend's own function for an op, and checks its answer before the caller gets it."""

from collections.abc import Sequence

from arrayops._backends.adapter import Adapter, cast
from arrayops._backends.hooks import Implementation
from arrayops._backends.registry import adapter_for
from arrayops._base.errors import Decline
from arrayops._base.typing import Array, Shape
from arrayops._runtime.bound_op import BoundOp


def call_implementation(
    backend: str,
    function: Implementation,
    bound: BoundOp,
    wrt: tuple[str, ...],
    shapes: Sequence[Shape],
    adapter: Adapter,
    arrays: Sequence[Array],
) -> Sequence[Array] | Decline:
    """Get the values, or the gradients if there is a `wrt`. They must have these shapes."""
    rest = dict(zip(bound.names, arrays, strict=False), **bound.options)
    data = [rest.pop(name) for name in bound.op.data]
    answer = function(arrays[-1], *data, wrt=wrt, **rest) if wrt else function(*data, **rest)
    if isinstance(answer, Decline):
        return answer

    source = f"{bound.op.name}: the {'vjp' if wrt else 'value'} of backend {backend!r}"
    outputs = answer if wrt or len(shapes) > 1 else [answer]
    if not isinstance(outputs, tuple | list) or len(outputs) != len(shapes):
        raise TypeError(f"{source} returned {answer!r}; it must return a tuple of {len(shapes)}")
    for array, shape in zip(outputs, shapes, strict=True):
        if not hasattr(array, "shape") or adapter_for(array).name != adapter.name:
            kind = type(array).__name__
            raise TypeError(f"{source} returned a {kind}; it must return a {adapter.name} array")
        if tuple(array.shape) != shape:
            raise ValueError(f"{source} returned shape {tuple(array.shape)}; it must be {shape}")
    likes = [arrays[bound.names.index(name)] for name in wrt] or [arrays[0]] * len(outputs)
    return [
        cast(adapter, x, adapter.dtype_name(like)) for x, like in zip(outputs, likes, strict=True)
    ]
