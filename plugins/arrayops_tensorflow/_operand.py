"""A tensor as a formula sees it, wherever TensorFlow's own operators would change the answer.

- A graph's optimiser regroups sums and products, which undoes a formula's care.
- In a plain `tf.Graph`, `==` compares identities.
- In forward mode, an infinity times a constant has a tangent of NaN.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from arrayops_tensorflow._internals import has_tangent, record_rules, unrecorded

_REGROUPED = {"AddV2", "Sub", "Mul", "RealDiv", "Exp", "Sqrt"}
_REGROUPED |= {"Less", "LessEqual", "Greater", "GreaterEqual"}  # it takes not(a < b) for a >= b

_is_in_forward_mode = ContextVar("arrayops_tensorflow.is_in_forward_mode", default=False)


class Operand:
    def __init__(self, tensor: Any) -> None:
        self.tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype
        self.ndim = tensor.shape.rank

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return self.tensor


def as_operand(x: Any) -> Any:
    is_plain = tf.executing_eagerly() and not _is_in_forward_mode.get()
    return x if is_plain or x is None or type(x) is Operand else Operand(x)


def plain(x: Any) -> Any:
    return x.tensor if type(x) is Operand else x


@contextmanager
def differentiating(tensors: Sequence[Any]) -> Iterator[None]:
    """The context for a rule's formula, of which forward mode may take a second derivative."""
    token = _is_in_forward_mode.set(has_tangent(tensors))
    try:
        yield
    finally:
        _is_in_forward_mode.reset(token)


def on_operands(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        result = function(*map(plain, args), **options)
        if tf.is_symbolic_tensor(result) and result.op.type in _REGROUPED:
            result = _barrier(result)
        return as_operand(result)

    return call


def _barrier(x: Any) -> Any:
    """A node that copies nothing, and that the optimiser does not look through."""
    with unrecorded():  # its own rule fails in forward mode
        same = tf.raw_ops.EnsureShape(input=x, shape=x.shape)
    record_rules(same, [x], lambda grad: [grad], lambda tangent: tangent)
    return same


def _with_rules(function: Callable[..., Any], times_partial: Callable[..., Any]) -> Any:
    """`times_partial(i, v, x, y, result)` is v times the derivative in the argument i."""

    def call(*args: Any) -> Any:
        tensors = [x for x in args if tf.is_tensor(x)]
        if not has_tangent(tensors):
            return function(*args)
        x, y = (tf.convert_to_tensor(each, tensors[0].dtype) for each in args)
        shape = tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y))
        x, y = tf.broadcast_to(x, shape), tf.broadcast_to(y, shape)
        with unrecorded():
            result = function(x, y)

        def tangent(*tangents: Any) -> Any:
            moving = [(i, v) for i, v in enumerate(tangents) if v is not None]
            return tf.add_n([times_partial(i, v, x, y, result) for i, v in moving])

        record_rules(
            result, [x, y], lambda g: [times_partial(i, g, x, y, result) for i in (0, 1)], tangent
        )
        return result

    return call


_multiply: Any = _with_rules(operator.mul, lambda i, v, x, y, _: _multiply(v, x if i else y))
_divide: Any = _with_rules(
    operator.truediv, lambda i, v, x, y, z: _multiply(-v, _divide(z, y)) if i else _divide(v, y)
)

_BINARY = {name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mod", "pow")}
_BINARY |= {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
for _name, _function in (_BINARY | {"mul": _multiply, "truediv": _divide}).items():
    setattr(Operand, f"__{_name}__", on_operands(_function))
    setattr(Operand, f"__r{_name}__", on_operands(lambda x, y, f=_function: f(y, x)))
for _name in ("lt", "le", "gt", "ge", "neg", "abs", "invert", "getitem"):
    setattr(Operand, f"__{_name}__", on_operands(getattr(operator, _name)))
for _name, _function in {"eq": tf.equal, "ne": tf.not_equal}.items():
    setattr(Operand, f"__{_name}__", on_operands(_function))
