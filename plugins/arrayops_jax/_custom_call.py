"""The primitive that stands for one of our calls in a traced function.

It becomes a kernel when the function is lowered for one CPU device. On any other device, across
several, in an export, and where it is differentiated, it becomes the formula.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from arrayops.plugin import Array, ArraySpec, CustomCall
from arrayops_jax._memory import is_on_one_device

Results = tuple[ArraySpec, ...]


def as_primitive(call: CustomCall, arrays: Sequence[Array]) -> Any:
    return _CALL.bind(*arrays, call=call, results=tuple(call.results(arrays)))


def as_arrays(operands: Sequence[Any]) -> list[Array]:
    """Convert to JAX arrays, because JAX passes NumPy arrays and Python numbers to rules as is."""
    return [jnp.asarray(x) for x in operands]


def with_batch_first(
    operands: Sequence[Array], axes: Sequence[int | None], whole: set[int]
) -> list[Array]:
    """For a vmap rule. An unbatched operand gets an axis of length 1, unless it is in `whole`."""
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    leading = [
        x[None] if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(as_arrays(operands), axes, strict=True)
    ]
    return [
        jnp.broadcast_to(x, (size, *x.shape[1:])) if index in whole else x
        for index, x in enumerate(leading)
    ]


def _run(*arrays: Array, call: CustomCall, results: Results) -> Sequence[Array]:
    return call.run(as_arrays(arrays))


def _types(*arrays: Any, call: CustomCall, results: Results) -> list[Any]:
    return [jax.core.ShapedArray(shape, np.dtype(dtype)) for shape, dtype in results]


def _formula(*arrays: Array, call: CustomCall, results: Results) -> Sequence[Array]:
    return call.formula(arrays)


def _kernel(*arrays: Array, call: CustomCall, results: Results) -> Sequence[Array]:
    return call.kernel(arrays) or call.formula(arrays)


def _lower_for_cpu(context: Any, *operands: Any, **parameters: Any) -> Any:
    module = context.module_context
    is_alone = getattr(module.axis_context, "num_devices", None) == 1
    function = _kernel if is_alone and not module.lowering_parameters.for_export else _formula
    return mlir.lower_fun(function)(context, *operands, **parameters)


def _tangents(
    arrays: Sequence[Array], dots: Sequence[Any], *, call: CustomCall, results: Results
) -> Any:
    arrays = as_arrays(arrays)
    moving = {index: dot for index, dot in enumerate(dots) if type(dot) is not ad.Zero}

    def at(moved: dict[int, Array]) -> list[Array]:
        return list(call.formula([moved.get(index, x) for index, x in enumerate(arrays)]))

    return jax.jvp(at, ({index: arrays[index] for index in moving},), (moving,))


def _mapped(
    arrays: Sequence[Array], axes: Sequence[int | None], *, call: CustomCall, results: Results
) -> Any:
    arrays = with_batch_first(arrays, axes, call.mapped_arrays(len(arrays)))
    outputs = (
        as_primitive(call, arrays) if all(map(is_on_one_device, arrays)) else call.formula(arrays)
    )
    return outputs, [0] * len(outputs)


_CALL = Primitive("arrayops")
_CALL.multiple_results = True
_CALL.def_impl(_run)
_CALL.def_abstract_eval(_types)
mlir.register_lowering(_CALL, mlir.lower_fun(_formula))
mlir.register_lowering(_CALL, _lower_for_cpu, platform="cpu")
ad.primitive_jvps[_CALL] = _tangents
batching.primitive_batchers[_CALL] = _mapped
