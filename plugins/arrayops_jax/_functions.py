"""`jax.numpy`, with replacements for the XLA functions that would break our error bounds.

On the CPU, XLA's expm1 is off by 5 ULPs, its tanh by 6, its float64 log1p by 129 near -0.41, and a
sum of products by over 100.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from arrayops.plugin import EXP, LOG, Array, polynomial

_LANES = 16  # XLA does not vectorise a shorter loop


@jax.custom_jvp
def expm1(x: Array) -> Array:
    half = 0.5 * x  # x/2 is within the series' range wherever e^x - 1 would cancel.
    near = x + (0.5 * x * x) * polynomial(half, EXP[x.dtype.name])  # 2(e^half - 1)
    return jnp.where(abs(x) < math.log(2), near + 0.25 * near * near, jnp.exp(x) - 1.0)


expm1.defjvps(lambda dx, _, x: dx * jnp.exp(x))


def _log1p_near_zero(x: Array) -> Array:
    """log1p(x) for x in [-1/2, 1], as 2 atanh(s). Using 2s = x - s·x keeps the first term exact."""
    s = x / (2.0 + x)
    return x + s * (s * s * polynomial(s * s, LOG[x.dtype.name]) - x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    return jnp.where((x > -0.5) & (x < 1.0), _log1p_near_zero(x), jnp.log(1.0 + x))


log1p.defjvps(lambda dx, _, x: dx / (1.0 + x))


@jax.custom_jvp
def tanh(x: Array) -> Array:
    e = expm1(-2.0 * abs(x))
    return jnp.copysign(e / (2.0 + e), x)


tanh.defjvps(lambda dx, _, x: dx / jnp.cosh(x) ** 2)


def eightfold_sum(x: Array, axis: int) -> Array:
    """Sum pairwise along `axis`, which is kept. XLA fuses three levels of the tree per loop."""
    while isinstance(size := x.shape[axis], int) and size > _LANES:
        step = max(-(-size // 8), _LANES)
        parts = [_padded_slice(x, start, step, axis) for start in range(0, size, step)]
        while len(parts) > 1:
            parts = [*parts[2:], parts[0] + parts[1]]
        (x,) = parts
        if step == _LANES:  # this no-op keeps XLA from making a loop of each slice
            x = jax.lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, jnp.finfo(x.dtype).nmant)
    # The last step is a reduction, which XLA computes only once. It would duplicate plain additions
    # for each consumer, and the copies could round differently.
    return x if size == 1 else jnp.sum(x, axis=axis, keepdims=True)


def _padded_slice(x: Array, start: int, length: int, axis: int) -> Array:
    part = jax.lax.slice_in_dim(x, start, min(start + length, x.shape[axis]), axis=axis)
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = (0, length - part.shape[axis], 0)
    return part if part.shape[axis] == length else jax.lax.pad(part, x.dtype.type(0), padding)


def allowing(dtype: Any) -> AbstractContextManager[Any]:
    """Turn x64 on for float64. A call that float32 would get wrong needs it, whatever is set."""
    return jax.enable_x64(True) if dtype == np.float64 else nullcontext()


def _in_any_dtype(create: Callable[..., Array]) -> Callable[..., Array]:
    def create_in(*args: Any, **options: Any) -> Array:
        with allowing(options.get("dtype")):
            return create(*args, **options)

    return create_in


def astype(x: Array, dtype: Any, copy: bool = True) -> Array:
    with allowing(dtype):
        return jnp.astype(x, dtype)


NAMESPACE = SimpleNamespace(
    **vars(jnp)
    | {f.__name__: f for f in (astype, expm1, log1p, tanh)}
    | {"matmul": partial(jnp.matmul, precision="highest")}  # on a GPU, the default drops digits
    | {f.__name__: _in_any_dtype(f) for f in (jnp.asarray, jnp.full)}
)
