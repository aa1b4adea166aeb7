"""What JAX's tracing means for our arguments: weak types, NumPy constants and fusion."""

from collections.abc import Sequence

import jax
from jax.extend.core.primitives import convert_element_type_p

from arrayops.plugin import Array, Compiler


class JaxCompiler(Compiler):
    takes_numpy = True

    def may_fuse(self, arrays: Sequence[Array]) -> bool:
        return bool(self.adapter.is_recording(arrays))

    def keeps_rules(self) -> bool:
        return True

    def is_weak(self, x: Array) -> bool:
        return bool(jax.typeof(x).weak_type)

    def as_weak(self, x: Array) -> Array:
        return convert_element_type_p.bind(x, new_dtype=x.dtype, weak_type=True, sharding=None)
