"""What differs among the releases of JAX from 0.6 on."""

from collections.abc import Collection
from importlib import import_module

import jax

from arrayops.plugin import Array

enable_x64 = (jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")).enable_x64


def varying_axes(x: Array) -> frozenset[str]:
    """The axes of a `shard_map` over which `x` differs."""
    kind = jax.typeof(x)
    return frozenset(
        kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma
    )


def as_varying(x: Array, axes: Collection[str]) -> Array:
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(x, tuple(axes), to="varying")
    return jax.lax.pvary(x, tuple(axes))


def check_float64(x: Array) -> None:
    """Before 0.8, JAX may round a traced function's constants to float32 unless x64 is on."""
    is_old = jax.__version_info__ < (0, 8)
    if is_old and isinstance(x, jax.core.Tracer) and not jax.config.jax_enable_x64:
        raise ValueError(
            "this call needs float64 inside a traced function; turn on jax_enable_x64, convert "
            "integer data to floats, or upgrade to JAX 0.8 or later"
        )
