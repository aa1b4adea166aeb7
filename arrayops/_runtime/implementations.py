"""Calls a backend's own function for an op, and checks its answer before the caller gets it."""

from collections.abc import Sequence
from functools import partial

from arrayops._backends.adapter import Adapter, cast, reshape
from arrayops._backends.hooks import Implementation
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import WORKING_DTYPE, working_dtype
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
    dtypes, delivered = [*map(adapter.dtype_name, arrays)], shapes
    if bound.aligned is not None:
        aligned = map(partial(reshape, adapter), arrays, bound.aligned.values())
        arrays = [*aligned, *arrays[len(bound.names) :]]
        shapes = [bound.aligned[name] for name in wrt] or shapes
    wanted = [dtypes[bound.names.index(name)] for name in wrt]
    wanted = wanted or [bound.options.get("dtype", dtypes[0])] * len(shapes)
    arrays = [*map(partial(cast, adapter), arrays, as_implementation_takes(bound, dtypes))]
    rest = dict(zip(bound.names, arrays, strict=False), **bound.options)
    rest.pop("dtype", None)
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
    return [
        *map(partial(cast, adapter), map(partial(reshape, adapter), outputs, delivered), wanted)
    ]


def as_implementation_takes(bound: BoundOp, dtypes: Sequence[str]) -> Sequence[str]:
    """The dtypes of the arrays for a backend's function. It knows nothing of the option `dtype`."""
    if "dtype" not in bound.options:
        return dtypes
    working = working_dtype(dtypes[0], bound.options["dtype"])
    return [working if each in WORKING_DTYPE else each for each in dtypes]
