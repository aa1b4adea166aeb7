"""Gives an op's own rules to MLX's `grad`, `jvp` and `vmap`."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import mlx.core as mx

from arrayops.plugin import Differentiable

_has_rule = ContextVar("arrayops_mlx.has_rule", default=False)
"""Whether we are computing a value whose derivatives will come from a rule."""


def apply_op(op: Differentiable, arrays: Sequence[Any]) -> Any:
    if _has_rule.get():
        return op.value(arrays)

    @mx.custom_function
    def function(arrays: list[Any]) -> Any:
        token = _has_rule.set(True)
        try:
            return op.value(arrays)
        finally:
            _has_rule.reset(token)

    @function.vjp
    def vjp(arrays: list[Any], grad: Any, value: Any) -> list[Any]:
        # MLX does not say which gradients it wants, but it never evaluates one that is not used.
        gradients = op.vjp(arrays, grad[0] if type(grad) is tuple else grad, op.has_derivative)
        return [
            mx.zeros_like(x) if g is None else g for x, g in zip(arrays, gradients, strict=True)
        ]

    @function.jvp
    def jvp(arrays: list[Any], tangents: list[Any]) -> Any:
        pairs = zip(tangents, op.has_derivative, strict=True)
        is_moving = any(v is not None and has_derivative for v, has_derivative in pairs)
        tangent = op.jvp(arrays, tangents) if is_moving else mx.zeros(*specs[0])
        return (tangent, *[mx.zeros(*spec) for spec in specs[1:]]) if specs[1:] else tangent

    @function.vmap
    def vmap(arrays: list[Any], axes: list[int | None]) -> Any:
        # Without this rule, MLX would map the formula and forget the two rules above.
        pairs = [*zip(arrays, axes, strict=True)]
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        first, *others = (x[None] if axis is None else mx.moveaxis(x, axis, 0) for x, axis in pairs)
        mapped = [mx.broadcast_to(first, (size, *first.shape[1:])), *others]
        value = where(*mapped) if type(op) is _Where else apply_op(op, mapped)
        return value, (0,) * len(value) if type(value) is tuple else 0

    value = function([*arrays])
    specs = [(x.shape, x.dtype) for x in (value if type(value) is tuple else (value,))]
    return value


def where(condition: Any, x: Any, y: Any) -> Any:
    """MLX's own rules multiply by the condition, so an infinity in the other branch gives NaN."""
    if _has_rule.get() or not mx.issubdtype(x.dtype, mx.floating):
        return mx.where(condition, x, y)
    # MLX would give the condition a tangent of zeros, and later multiply those by an infinity.
    arrays = mx.stop_gradient(condition), x, y
    shape = mx.broadcast_shapes(condition.shape, x.shape, y.shape)
    return apply_op(_Where(), [mx.broadcast_to(each, shape) for each in arrays])


class _Where:
    has_derivative = (False, True, True)

    def value(self, arrays: Sequence[Any]) -> Any:
        return mx.where(*arrays)

    def forward(self, arrays: Sequence[Any], wanted: Sequence[bool]) -> tuple[Any, tuple[()]]:
        return self.value(arrays), ()

    def vjp(
        self, arrays: Sequence[Any], grad: Any, wanted: Sequence[bool], statistics: Any = ()
    ) -> list[Any]:
        zero = mx.zeros((), grad.dtype)
        return [None, where(arrays[0], grad, zero), where(arrays[0], zero, grad)]

    def jvp(self, arrays: Sequence[Any], tangents: Sequence[Any]) -> Any:
        zero = mx.zeros((), arrays[1].dtype)
        return where(arrays[0], *[zero if v is None else v for v in tangents[1:]])
