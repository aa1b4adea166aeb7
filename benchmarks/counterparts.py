"""Each op's counterparts in torch and JAX. One takes only the options that its library has."""

import jax
import jax.numpy as jnp
import torch
from jax.scipy import special
from torch.nn import functional


def last(axis):
    if axis != -1:
        raise NotImplementedError
    return axis


def torch_cross_entropy(logits, target, axis, weight, ignore_index, label_smoothing, reduction):
    ignored = -100 if ignore_index is None else ignore_index
    classes = min(logits.ndim - 1, 1)
    rows = logits.movedim(axis, classes)
    target = target.movedim(axis, classes) if target.is_floating_point() else target.long()
    return functional.cross_entropy(
        rows, target, weight, None, ignored, None, reduction, label_smoothing
    )


def torch_layer_norm(x, weight, bias, axis, eps):
    return functional.layer_norm(x, x.shape[last(axis) :], weight, bias, eps)


def torch_rms_norm(x, weight, axis, eps):
    return functional.rms_norm(x, x.shape[last(axis) :], weight, eps)


TORCH = {
    "softplus": lambda x, beta: functional.softplus(x, beta),
    "sigmoid": lambda x: torch.sigmoid(x),
    "log_sigmoid": lambda x: functional.logsigmoid(x),
    "logit": lambda x: torch.logit(x),
    "tanh": lambda x: torch.tanh(x),
    "silu": lambda x: functional.silu(x),
    "gelu": lambda x, approximate: functional.gelu(x, approximate=approximate),
    "mish": lambda x: functional.mish(x),
    "elu": lambda x, alpha: functional.elu(x, alpha),
    "celu": lambda x, alpha: functional.celu(x, alpha),
    "selu": lambda x: functional.selu(x),
    "leaky_relu": lambda x, negative_slope: functional.leaky_relu(x, negative_slope),
    "logaddexp": lambda x1, x2: torch.logaddexp(x1, x2),
    "xlogy": lambda x, y: torch.special.xlogy(x, y),
    "xlog1py": lambda x, y: torch.special.xlog1py(x, y),
    "log_ndtr": lambda x: torch.special.log_ndtr(x),
    "softmax": lambda x, axis: torch.softmax(x, axis),
    "log_softmax": lambda x, axis: torch.log_softmax(x, axis),
    "logsumexp": lambda x, axis, keepdims: torch.logsumexp(x, axis, keepdims),
    "logcumsumexp": lambda x, axis: torch.logcumsumexp(x, axis),
    "cross_entropy": torch_cross_entropy,
    "binary_cross_entropy_with_logits": functional.binary_cross_entropy_with_logits,
    "vector_norm": lambda x, axis, keepdims: torch.linalg.vector_norm(x, 2, axis, keepdims),
    "normalize": lambda x, axis: functional.normalize(x, dim=axis),
    "cosine_similarity": lambda x1, x2, axis: functional.cosine_similarity(x1, x2, axis),
    "layer_norm": torch_layer_norm,
    "rms_norm": torch_rms_norm,
    "cdist": lambda x, y=None: torch.cdist(x, x if y is None else y),
}

JAX = {
    "softplus": lambda x: jax.nn.softplus(x),
    "sigmoid": lambda x: jax.nn.sigmoid(x),
    "log_sigmoid": lambda x: jax.nn.log_sigmoid(x),
    "logit": lambda x: special.logit(x),
    "tanh": lambda x: jnp.tanh(x),
    "silu": lambda x: jax.nn.silu(x),
    "gelu": lambda x, approximate: jax.nn.gelu(x, approximate == "tanh"),
    "mish": lambda x: jax.nn.mish(x),
    "elu": lambda x, alpha: jax.nn.elu(x, alpha),
    "celu": lambda x, alpha: jax.nn.celu(x, alpha),
    "selu": lambda x: jax.nn.selu(x),
    "leaky_relu": lambda x, negative_slope: jax.nn.leaky_relu(x, negative_slope),
    "log1mexp": lambda x: jax.nn.log1mexp(-x),
    "logaddexp": lambda x1, x2: jnp.logaddexp(x1, x2),
    "xlogy": lambda x, y: special.xlogy(x, y),
    "xlog1py": lambda x, y: special.xlog1py(x, y),
    "log_ndtr": lambda x: special.log_ndtr(x),
    "log_beta": lambda a, b: special.betaln(a, b),
    "softmax": lambda x, axis: jax.nn.softmax(x, axis),
    "log_softmax": lambda x, axis: jax.nn.log_softmax(x, axis),
    "logsumexp": lambda x, axis, keepdims: jax.nn.logsumexp(x, axis, keepdims=keepdims),
    "logmeanexp": lambda x, axis, keepdims: jax.nn.logmeanexp(x, axis, keepdims=keepdims),
    "logcumsumexp": lambda x, axis, reverse: jax.lax.cumlogsumexp(x, axis % x.ndim, reverse),
    "vector_norm": lambda x, axis, keepdims: jnp.linalg.vector_norm(
        x, axis=axis, keepdims=keepdims
    ),
    "layer_norm": lambda x, axis, eps: jax.nn.standardize(x, axis, epsilon=eps),
}
