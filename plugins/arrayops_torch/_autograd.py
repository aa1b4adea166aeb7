"""Registers an op's own derivative rules with torch, for both modes and for torch.func."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from arrayops.plugin import Differentiable
from arrayops_torch._internals import is_transformed, outer_tangents, unviewed


def _unviewed(result: Any) -> Any:
    return tuple(map(unviewed, result)) if type(result) is tuple else unviewed(result)


class OpFunction(torch.autograd.Function):
    """Wraps any op. It does not save the result, so no derivative starts from a rounded result."""

    @staticmethod
    def forward(op: Differentiable, *tensors: Tensor) -> Any:
        return _unviewed(op.value(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.op, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.statistics, ctx.extra_count = (), len(output) - 1 if type(output) is tuple else 0
        if ctx.extra_count:
            ctx.mark_non_differentiable(*output[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        # They are freed here. A second backward pass computes them again, with the same bits.
        statistics, ctx.statistics = ctx.statistics, ()
        return None, *ctx.op.vjp(ctx.saved_tensors, grad, ctx.needs_input_grad[1:], statistics)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        with outer_tangents(ctx.saved_tensors) as tensors:
            tangent = ctx.op.jvp(tensors, tangents)
        return (tangent, *[None] * ctx.extra_count) if ctx.extra_count else tangent

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], op: Differentiable, *tensors: Tensor) -> Any:
        first, *others = (
            x.unsqueeze(0) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(tensors, in_dims[1:], strict=True)
        )
        return apply_op(op, first.expand(info.batch_size, *first.shape[1:]), *others), 0


class UntransformedOpFunction(torch.autograd.Function):
    """A faster `OpFunction` for use outside torch.func.

    It has no `setup_context`, because that makes torch inspect a signature on every call.
    """

    @staticmethod
    def forward(ctx: Any, op: Differentiable, *tensors: Tensor) -> Any:
        result, statistics = op.forward(tensors, ctx.needs_input_grad[1:])
        OpFunction.setup_context(ctx, (op, *tensors), output := _unviewed(result))
        # A hook on saved tensors may move or round those, so the statistics are not among them.
        ctx.statistics = statistics
        return output

    backward, jvp = staticmethod(OpFunction.backward), staticmethod(OpFunction.jvp)


def apply_op(op: Differentiable, *tensors: Tensor) -> Any:
    function: Any = OpFunction if is_transformed() else UntransformedOpFunction
    return function.apply(op, *tensors)


Computation = Callable[..., Sequence[Tensor]]


def _vjp_in_floats(function: Computation, tensors: Sequence[Tensor]) -> Any:
    """torch.func.vjp refuses integers, such as labels."""

    def of_floats(*floats: Tensor) -> Sequence[Tensor]:
        given = iter(floats)
        return function(*[next(given) if x.is_floating_point() else x for x in tensors])

    return torch.func.vjp(of_floats, *[x for x in tensors if x.is_floating_point()])


class Checkpoint(torch.autograd.Function):
    """Recomputes intermediates instead of saving them. torch's checkpoint fails in torch.func."""

    @staticmethod
    def forward(function: Computation, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(unviewed, function(*tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.function, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        gradients = iter(_vjp_in_floats(ctx.function, ctx.saved_tensors)[1](list(grads)))
        return None, *[
            next(gradients) if x.is_floating_point() else None for x in ctx.saved_tensors
        ]

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor) -> tuple[Tensor, ...]:
        # Forward mode does not nest outside torch.func, so transpose the pullback, which is linear.
        with outer_tangents(ctx.saved_tensors) as tensors:
            values, pullback = _vjp_in_floats(ctx.function, tensors)
            pushforward = torch.func.vjp(pullback, [torch.zeros_like(each) for each in values])[1]
            moving = [v for v, x in zip(tangents, tensors, strict=True) if x.is_floating_point()]
            return tuple(pushforward(tuple(moving))[0])

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], function: Computation, *tensors: Tensor) -> Any:
        return checkpoint(torch.vmap(function, in_dims[1:]), *tensors), 0


checkpoint: Callable[..., Sequence[Tensor]] = Checkpoint.apply
