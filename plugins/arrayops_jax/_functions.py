"""`jax.numpy`, in float64 whatever is set, and with a sum that keeps our error bounds.

On the CPU, XLA's own sum of products is off by over 100 ULPs.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from arrayops.plugin import Array
from arrayops_jax._versions import check_float64, enable_x64

_LANES = 16  # XLA does not vectorise a shorter loop


def eightfold_sum(x: Array, axis: int) -> Array:
    """Sum pairwise along `axis`, which is kept. XLA fuses three levels of the tree per loop."""
    while isinstance(size := x.shape[axis], int) and size > _LANES:
        step = max(-(-size // 8), _LANES)
        parts = [_padded_slice(x, start, step, axis) for start in range(0, size, step)]
        while len(parts) > 1:
            parts = [*parts[2:], parts[0] + parts[1]]
        (x,) = parts
    if size == 1:
        return x
    # This no-op keeps XLA from making a loop of each slice. It also hides any product in the terms,
    # because jaxlib 0.10.2 can give every row the first row's sum of products.
    x = jax.lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, jnp.finfo(x.dtype).nmant)
    # The last step is a reduction, which XLA computes only once. It would duplicate plain additions
    # for each consumer, and the copies could round differently.
    return jnp.sum(x, axis=axis, keepdims=True)


def _padded_slice(x: Array, start: int, length: int, axis: int) -> Array:
    part = jax.lax.slice_in_dim(x, start, min(start + length, x.shape[axis]), axis=axis)
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = (0, length - part.shape[axis], 0)
    return part if part.shape[axis] == length else jax.lax.pad(part, x.dtype.type(0), padding)


def allowing(dtype: Any) -> AbstractContextManager[Any]:
    """Turn x64 on for float64. A call that float32 would get wrong needs it, whatever is set."""
    return enable_x64(True) if dtype == np.float64 else nullcontext()


def _in_any_dtype(create: Callable[..., Array]) -> Callable[..., Array]:
    def create_in(*args: Any, **options: Any) -> Array:
        with allowing(options.get("dtype")):
            return create(*args, **options)

    return create_in


def astype(x: Array, dtype: Any, copy: bool = True) -> Array:
    if dtype == np.float64:
        check_float64(x)
    with allowing(dtype):
        return jnp.astype(x, dtype)


NAMESPACE = SimpleNamespace(
    **vars(jnp)
    | {"astype": astype}
    | {"matmul": partial(jnp.matmul, precision="highest")}  # on a GPU, the default drops digits
    | {f.__name__: _in_any_dtype(f) for f in (jnp.asarray, jnp.full)}
)
