"""The Array API functions that arrayops needs, in terms of TensorFlow's own."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from arrayops_tensorflow._operand import on_operands


def _full(shape: Sequence[int], value: float, dtype: Any) -> Any:
    constant = tf.constant(value, dtype)
    return tf.fill(shape, constant) if shape else constant


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(tf.math, name)
        for name in ["abs", "atan", "cos", "exp", "floor", "log", "pow", "round", "sin", "sqrt"]
    },
    **{
        name: getattr(tf, name)
        for name in [
            "broadcast_to",
            "concat",
            "matmul",
            "ones_like",
            "reshape",
            "stack",
            "where",
            "zeros_like",
        ]
    },
    **{name: getattr(tf, f"reduce_{name}") for name in ("any", "max", "sum")},
    **{f"is{name}": getattr(tf.math, f"is_{name}") for name in ("finite", "inf", "nan")},
    "arange": lambda size, dtype=tf.int32: tf.range(size, dtype=dtype),
    "asarray": tf.convert_to_tensor,
    "astype": lambda x, dtype, copy=True: tf.cast(x, dtype),
    "cumulative_sum": tf.cumsum,
    "empty": lambda shape, dtype: tf.raw_ops.Empty(shape=tf.constant(shape, tf.int32), dtype=dtype),
    "flip": lambda x, axis: tf.reverse(x, [axis]),
    "full": _full,
    "full_like": lambda x, value: tf.fill(tf.shape(x), tf.constant(value, x.dtype)),
    "permute_dims": tf.transpose,
    "remainder": tf.math.floormod,
    "take": lambda x, indices, axis: tf.gather(x, indices, axis=axis % x.shape.rank),
    "zeros": tf.zeros,
}
_DTYPES = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "bool")

NAMESPACE = SimpleNamespace(
    **{name: on_operands(function) for name, function in _FUNCTIONS.items()},
    **{name: getattr(tf, name) for name in _DTYPES},
    iinfo=lambda dtype: np.iinfo(dtype.as_numpy_dtype),
)
