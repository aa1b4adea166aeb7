"""What arrayops needs to know about TensorFlow."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import tensorflow as tf

from arrayops.plugin import Adapter, Buffer, Differentiable
from arrayops_tensorflow import _autodiff
from arrayops_tensorflow._namespace import NAMESPACE
from arrayops_tensorflow._operand import Operand, as_operand, plain

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class TensorFlowAdapter(Adapter):
    # On the CPU, each of the first three is off by 3 to 5 ULPs, either eagerly or under XLA. A
    # sum along any axis but the last adds its terms one after another.
    inaccurate_functions = ("expm1", "log1p", "tanh", "sum")

    def accept(self, x: Any) -> Any:
        if isinstance(x, tf.SparseTensor | tf.RaggedTensor):
            raise TypeError("a sparse or ragged tensor; convert it to a dense one")
        x = x if isinstance(x, tf.Tensor) else tf.convert_to_tensor(x)
        if x.shape.rank is None:
            raise TypeError("of unknown rank; give it one with tf.ensure_shape")
        return as_operand(x)

    def deliver(self, result: Any) -> Any:
        return plain(result)

    def device(self, x: Any) -> str:
        return _default_device()

    def placement(self, x: Any) -> None:
        return None

    def is_writable(self, x: Any) -> bool:
        return False

    def dtype_name(self, x: Any) -> str:
        return "integer" if x.dtype.is_integer else str(x.dtype.name)

    def default_float(self) -> str:
        return "float32"

    def is_traced(self, arrays: Sequence[Any]) -> bool:
        return not tf.executing_eagerly()

    def buffer(self, x: Any) -> Buffer | None:
        if type(x) is Operand or tf.is_symbolic_tensor(x) or "CPU" not in x.device:
            return None
        # A tensor is always in C order. DLPack's struct starts with the address of the elements.
        capsule = tf.experimental.dlpack.to_dlpack(x)
        address = ctypes.c_size_t.from_address(_pointer_in(capsule, b"dltensor")).value
        shape, size = tuple(x.shape), x.dtype.size
        return Buffer(address, tuple([size * math.prod(shape[i + 1 :]) for i in range(len(shape))]))

    def thread_count(self) -> int | None:
        return tf.config.threading.get_intra_op_parallelism_threads() or None

    def is_recording(self, arrays: Sequence[Any]) -> bool:
        return _autodiff.is_recording(arrays)

    def differentiate(self, op: Differentiable, arrays: Sequence[Any]) -> Any:
        return _autodiff.apply_op(op, arrays) if self.is_recording(arrays) else op.value(arrays)


@cache
def _default_device() -> str:
    """TensorFlow runs an op on an accelerator if it has one, and copies the tensors there."""
    kinds = {device.device_type.lower() for device in tf.config.get_visible_devices()}
    return str(min(kinds - {"cpu"}, default="cpu"))


ADAPTER = TensorFlowAdapter("tensorflow", NAMESPACE)
