"""Gives an op's own derivative rules to TensorFlow's tapes, forward accumulators and graphs."""

import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from operator import and_
from typing import Any

import tensorflow as tf

from arrayops.plugin import Differentiable
from arrayops_tensorflow._internals import has_tangent, is_on_tape, record_rules, unrecorded
from arrayops_tensorflow._operand import as_operand, differentiating, plain

_has_rule = ContextVar("arrayops_tensorflow.has_rule", default=False)
"""Whether the graph's new nodes belong to a value whose gradient will come from a rule."""


def is_recording(arrays: Sequence[Any]) -> bool:
    if not tf.executing_eagerly():
        return not _has_rule.get()  # any graph may be differentiated later
    tensors = [*map(plain, arrays)]
    return is_on_tape(tensors) or has_tangent(tensors)


def apply_op(op: Differentiable, arrays: Sequence[Any]) -> Any:
    tensors, statistics = [*map(plain, arrays)], []
    wanted = [not tf.executing_eagerly() or is_on_tape([x]) for x in tensors]
    with unrecorded(), differentiating(()):
        if tf.executing_eagerly():
            value, saved = op.forward(tensors, [*map(and_, wanted, op.has_derivative)])
            outputs, statistics = _as_list(value), [*saved]
        else:
            outputs = _with_gradient(op, tensors)

    def backward(grad: Any) -> list[Any]:
        # They are freed here. A second backward pass computes them again, with the same bits.
        saved, statistics[:] = [*statistics], []
        return _gradients(op, tensors, grad, wanted, saved)

    def forward(*tangents: Any) -> Any:
        with differentiating([*tensors, *[v for v in tangents if v is not None]]):
            return plain(op.jvp([*map(as_operand, tensors)], [*map(as_operand, tangents)]))

    record_rules(outputs[0], tensors, backward, forward)
    first, *others = map(as_operand, outputs)
    return (first, *others) if others else first


def _with_gradient(op: Differentiable, tensors: Sequence[Any]) -> list[Any]:
    """The op's outputs in a graph, with its rule as their gradient."""

    @tf.custom_gradient
    def function(*inputs: Any) -> Any:
        token = _has_rule.set(True)
        try:
            outputs = _as_list(op.value([*map(as_operand, inputs)]))
        finally:
            _has_rule.reset(token)
        return outputs, _gradient_function(op, inputs)

    # A tensor from outside gets a node of this graph, which its gradient can reach later.
    graph = tf.compat.v1.get_default_graph()
    inputs = [x if getattr(x, "graph", None) is graph else tf.identity(x) for x in tensors]
    first, *others = function(*inputs)
    return [first, *map(tf.stop_gradient, others)]


def _gradient_function(op: Differentiable, inputs: Sequence[Any]) -> Any:
    """TensorFlow keeps this function for ever, so only the graph may hold the op and its inputs."""
    rule = _Rule(op, inputs)
    graph = tf.compat.v1.get_default_graph()
    graph.arrayops_rules = getattr(graph, "arrayops_rules", [])
    graph.arrayops_rules.append(rule)
    reference = weakref.ref(rule)

    @tf.autograph.experimental.do_not_convert
    def gradients(grad: Any, *others: Any) -> list[Any]:
        rule = reference()
        assert rule
        return _gradients(rule.op, rule.inputs, grad, rule.op.has_derivative, ())

    return gradients


class _Rule:
    def __init__(self, op: Differentiable, inputs: Sequence[Any]) -> None:
        self.op, self.inputs = op, inputs


def _gradients(
    op: Differentiable,
    tensors: Sequence[Any],
    grad: Any,
    wanted: Sequence[bool],
    statistics: Sequence[Any],
) -> list[Any]:
    if grad is None:
        return [None] * len(tensors)
    grad = tf.convert_to_tensor(grad)  # the gradient of a gather is sparse
    with differentiating([*tensors, grad]):
        gradients = op.vjp([*map(as_operand, tensors)], as_operand(grad), wanted, statistics)
    return [*map(plain, gradients)]


def _as_list(value: Any) -> list[Any]:
    return [*map(plain, value if type(value) is tuple else (value,))]
