"""What JAX's tracing means for a call: weak types, NumPy constants, fusion and kernels."""

from collections.abc import Sequence

import jax
from jax.extend.core.primitives import convert_element_type_p

from arrayops.plugin import Array, Compiler, CustomCall
from arrayops_jax._custom_call import as_primitive
from arrayops_jax._memory import is_on_one_device


class JaxCompiler(Compiler):
    takes_numpy = True

    def may_fuse(self, arrays: Sequence[Array]) -> bool:
        return bool(self.adapter.is_recording(arrays))

    def keeps_rules(self) -> bool:
        return True

    def takes_custom_calls(self, arrays: Sequence[Array]) -> bool:
        return all(map(is_on_one_device, arrays))

    def custom_call(self, call: CustomCall, arrays: Sequence[Array]) -> Sequence[Array] | None:
        return as_primitive(call, arrays) if call.has_kernel else None

    def is_weak(self, x: Array) -> bool:
        return bool(jax.typeof(x).weak_type)

    def as_weak(self, x: Array) -> Array:
        return convert_element_type_p.bind(x, new_dtype=x.dtype, weak_type=True, sharding=None)
