"""Eleven ops in arrayops, torch and JAX, and the same data in each."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import ml_dtypes  # noqa: F401  (it teaches NumPy bfloat16)
import numpy as np
import torch
from torch.nn import functional

import arrayops as ao

jax.config.update("jax_enable_x64", True)


class Versions(NamedTuple):
    """Each takes the axis, the data, and what `more` draws."""

    ours: Callable
    torch: Callable
    jax: Callable
    more: Callable = lambda x, axis: ()


def elementwise(*functions):
    return Versions(*(lambda axis, x, f=f: f(x) for f in functions))


def rowwise(*functions):
    return Versions(*(lambda axis, x, f=f: f(x, axis) for f in functions))


def torch_layer_norm(axis, x, weight, bias):
    if axis == 0:
        return torch_layer_norm(1, x.T, weight, bias).T
    return functional.layer_norm(x, weight.shape, weight, bias)


def jax_layer_norm(axis, x, weight, bias):
    weight, bias = (jax.numpy.expand_dims(each, 1 - axis) for each in (weight, bias))
    return jax.nn.standardize(x, axis) * weight + bias


def torch_cross_entropy(axis, x, labels):
    return functional.cross_entropy(*((x, labels) if axis else (x[None], labels[None])))


def jax_cross_entropy(axis, x, labels):
    picked = jax.numpy.take_along_axis(x, jax.numpy.expand_dims(labels, axis), axis)
    return (jax.nn.logsumexp(x, axis, keepdims=True) - picked).mean()


def draw_affine(x, axis):
    return tuple(np.random.default_rng(1).uniform(1, 2, (2, x.shape[axis])).astype(x.dtype))


def draw_labels(x, axis):
    return (np.random.default_rng(1).integers(x.shape[axis], size=x.shape[1 - axis]),)


ELEMENTWISE = {
    "softplus": elementwise(ao.softplus, functional.softplus, jax.nn.softplus),
    "selu": elementwise(ao.selu, torch.selu, jax.nn.selu),
    "sigmoid": elementwise(ao.sigmoid, torch.sigmoid, jax.nn.sigmoid),
    "gelu": elementwise(ao.gelu, functional.gelu, partial(jax.nn.gelu, approximate=False)),
    "mish": elementwise(ao.mish, functional.mish, jax.nn.mish),
}
ROWWISE = {
    "softmax": rowwise(ao.softmax, torch.softmax, jax.nn.softmax),
    "log_softmax": rowwise(ao.log_softmax, torch.log_softmax, jax.nn.log_softmax),
    "logsumexp": rowwise(ao.logsumexp, torch.logsumexp, jax.nn.logsumexp),
    "logcumsumexp": rowwise(ao.logcumsumexp, torch.logcumsumexp, jax.lax.cumlogsumexp),
    "layer_norm": Versions(
        lambda axis, *arrays: ao.layer_norm(*arrays, axis=axis),
        torch_layer_norm,
        jax_layer_norm,
        draw_affine,
    ),
    "cross_entropy": Versions(
        lambda axis, *arrays: ao.cross_entropy(*arrays, axis=axis),
        torch_cross_entropy,
        jax_cross_entropy,
        draw_labels,
    ),
}
OPS = ELEMENTWISE | ROWWISE


class Layout(NamedTuple):
    shape: tuple[int, int]
    axis: int = 1
    is_transposed: bool = False


@cache
def _normal(seed):
    return 3 * np.random.default_rng(seed).standard_normal(2**24, np.float32)


def draw(layout, dtype, seed=0):
    x = _normal(seed)[: np.prod(layout.shape)].astype(dtype)
    return x.reshape(layout.shape, order="F" if layout.is_transposed else "C")


def as_tensor(x):
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16).clone()
    return torch.from_numpy(x).clone()


def require_fused():
    explanation = ao.explain(ao.sigmoid, 0.0)
    if explanation.backend != "fused-cpu":
        sys.exit(str(explanation))


def copy_of(x):
    """A copy into a new array, on as many threads as the others have."""
    words = x.ravel("K").view(np.int16)
    return lambda: torch.from_numpy(np.empty_like(words)).copy_(torch.from_numpy(words))


def forward(op, layout, dtype):
    """Ours on NumPy arrays. JAX has no strides, and transposes inside its program."""
    x = draw(layout, dtype)
    more, axis, is_transposed = op.more(x, layout.axis), layout.axis, layout.is_transposed
    jitted = jax.jit(lambda x, *more: op.jax(axis, x.T if is_transposed else x, *more))
    on_jax = [*map(jax.numpy.asarray, (x.T if is_transposed else x, *more))]
    return {
        "ours": partial(op.ours, axis, x, *more),
        "torch": partial(op.torch, axis, *map(as_tensor, (x, *more))),
        "JAX": lambda: jitted(*on_jax).block_until_ready(),
        "copy": copy_of(x),
    }


def training(op, layout, dtype):
    """Forward and backward on torch tensors, with a gradient for every array of floats."""
    x = draw(layout, dtype)
    tensors = [*map(as_tensor, (x, *op.more(x, layout.axis)))]
    leaves = [each.requires_grad_() for each in tensors if each.is_floating_point()]
    shape = op.ours(layout.axis, *tensors).shape
    grad = as_tensor(draw(layout._replace(shape=tuple(shape) or (1,)), dtype, 1)).reshape(shape)

    def step(function):
        return torch.autograd.grad(function(layout.axis, *tensors), leaves, grad)[0]

    return {"ours": partial(step, op.ours), "torch": partial(step, op.torch)}


def alternating(op, layout, dtype):
    """Each call follows one of torch's own ops, whose threads then spin."""
    x = draw(layout, dtype)
    first, *more = map(as_tensor, (x, *op.more(x, layout.axis)))

    def step(function):
        return function(layout.axis, first + 1, *more)

    return {"ours": partial(step, op.ours), "torch": partial(step, op.torch)}


BOTH_WAYS = forward, training
