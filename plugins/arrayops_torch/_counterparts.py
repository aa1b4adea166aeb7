"""Our ops, with the signatures of torch's functions.

Each takes the dtype that autocast asks for, if any, and then torch's own arguments. It returns None
if it cannot keep their meaning. A result is contiguous wherever torch's is, so that `view` works.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, special
from torch.nn import functional

import arrayops as ao
from arrayops_torch._internals import autocast_devices

Op = Callable[..., Any]
Cast = torch.dtype | None


class Counterpart(NamedTuple):
    function: Callable[..., Tensor | None]
    autocast_devices: frozenset[str]
    """The types of device on which autocast gives torch's function a float32 result."""
    mixes_dtypes: bool
    """Whether torch's result has its first argument's dtype, whatever the others have."""


def _is_within(option: Any, least: float = 1e-30, most: float = 1e30) -> bool:
    """Whether an option is a number that we take. Under torch.compile, no refusal can be caught."""
    return isinstance(option, (int, float)) and least <= option <= most


def _has_axes(dim: Any) -> bool:
    """To torch, an empty list of axes may mean all of them."""
    return not isinstance(dim, (tuple, list)) or len(dim) > 0


# Elementwise ops


def _activation(op: Op, cast: Cast, input: Tensor, inplace: bool = False) -> Any:
    return None if inplace else op(input, dtype=cast)


def _log_sigmoid(cast: Cast, input: Tensor) -> Any:
    return ao.log_sigmoid(input, dtype=cast).contiguous()


def _binary(op: Op, cast: Cast, input: Tensor, other: Tensor | float) -> Any:
    return op(input, other, dtype=cast)


def _logit(cast: Cast, input: Tensor, eps: float | None = None) -> Any:
    return ao.logit(input, dtype=cast) if eps is None else None


def _softplus(cast: Cast, input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Any:
    is_plain = _is_within(beta) and _is_within(threshold, 20, 20)
    return ao.softplus(input, beta=beta, dtype=cast) if is_plain else None


def _gelu(cast: Cast, input: Tensor, *, approximate: Any = "none") -> Any:
    return ao.gelu(input, approximate=approximate, dtype=cast)


def _elu(op: Op, cast: Cast, input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Any:
    return None if inplace or not _is_within(alpha) else op(input, alpha=alpha, dtype=cast)


def _leaky_relu(
    cast: Cast, input: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> Any:
    if inplace or not _is_within(negative_slope, -1e30):
        return None
    return ao.leaky_relu(input, negative_slope=negative_slope, dtype=cast)


# Ops along an axis


def _softmax(op: Op, cast: Cast, input: Tensor, dim: int | None, dtype: Cast = None) -> Any:
    return op(input, dim, dtype=dtype or cast).contiguous() if isinstance(dim, int) else None


def _functional_softmax(
    op: Op, cast: Cast, input: Tensor, dim: Any = None, _stacklevel: int = 3, dtype: Cast = None
) -> Any:
    return _softmax(op, cast, input, dim, dtype)


def _logsumexp(cast: Cast, input: Tensor, dim: Any, keepdim: bool = False) -> Any:
    if dim is None or not _has_axes(dim):
        return None
    return ao.logsumexp(input, dim, keepdims=keepdim, dtype=cast).contiguous()


def _logcumsumexp(cast: Cast, input: Tensor, dim: int) -> Any:
    return ao.logcumsumexp(input, dim, dtype=cast).contiguous() if isinstance(dim, int) else None


def _trailing_axes(input: Tensor, shape: Sequence[int], eps: float) -> tuple[int, ...] | None:
    if not (_is_within(eps) or _is_within(eps, 0, 0)):
        return None
    fits = len(shape) > 0 and tuple(input.shape[-len(shape) :]) == tuple(shape)
    return tuple(range(-len(shape), 0)) if fits else None


def _layer_norm(
    cast: Cast,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    axes = _trailing_axes(input, normalized_shape, eps)
    return axes and ao.layer_norm(input, weight, bias, axis=axes, eps=eps, dtype=cast).contiguous()


def _rms_norm(
    cast: Cast,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Any:
    if eps is None:
        eps = torch.finfo(torch.float64 if input.dtype == torch.float64 else torch.float32).eps
    axes = _trailing_axes(input, normalized_shape, eps)
    return axes and ao.rms_norm(input, weight, axis=axes, eps=eps, dtype=cast).contiguous()


def _vector_norm(
    cast: Cast, x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Cast = None
) -> Any:
    if ord != 2 or not _has_axes(dim):
        return None
    return ao.vector_norm(x, axis=dim, keepdims=keepdim, dtype=dtype or cast).contiguous()


def _norm(
    cast: Cast,
    input: Tensor,
    p: Any = "fro",
    dim: Any = None,
    keepdim: bool = False,
    out: None = None,
    dtype: Cast = None,
) -> Any:
    return _vector_norm(cast, input, 2 if p == "fro" else p, dim, keepdim, dtype)


def _linalg_norm(
    cast: Cast,
    input: Tensor,
    ord: Any = None,
    dim: Any = None,
    keepdim: bool = False,
    dtype: Cast = None,
) -> Any:
    # On two axes, an order of 2 means the largest singular value.
    is_vector = isinstance(dim, int) or input.ndim == 1
    is_plain = ord is None or (ord == 2 and is_vector)
    return _vector_norm(cast, input, 2, dim, keepdim, dtype) if is_plain else None


def _normalize(cast: Cast, input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Any:
    is_plain = p == 2 and eps == 1e-12 and _has_axes(dim)
    return ao.normalize(input, axis=dim, dtype=cast) if is_plain else None


def _cosine_similarity(cast: Cast, x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Any:
    return ao.cosine_similarity(x1, x2, axis=dim, dtype=cast).contiguous() if eps == 1e-8 else None


def _cdist(cast: Cast, x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: Any = None) -> Any:
    return ao.cdist(x1, x2, dtype=cast).contiguous() if p == 2 else None


# Losses. `size_average` and `reduce` are the deprecated forms of `reduction`.


def _cross_entropy(
    cast: Cast,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Any = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    if size_average is not None or reduce is not None or not _is_within(label_smoothing, 0, 1):
        return None
    return ao.cross_entropy(
        input,
        target,
        axis=min(input.ndim - 1, 1),
        weight=weight,
        ignore_index=None if target.is_floating_point() and ignore_index < 0 else ignore_index,
        label_smoothing=label_smoothing,
        reduction=reduction,
        dtype=cast,
    ).contiguous()


def _binary_cross_entropy(
    cast: Cast,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Any = "mean",
    pos_weight: Tensor | None = None,
) -> Any:
    if size_average is not None or reduce is not None or target.shape != input.shape:
        return None
    return ao.binary_cross_entropy_with_logits(
        input, target, weight=weight, pos_weight=pos_weight, reduction=reduction, dtype=cast
    )


# Each row has the ATen operator that decides the dtype under autocast, ours, and torch's functions.
_TABLE: list[tuple[Any, ...]] = [
    ("sigmoid", partial(_activation, ao.sigmoid), torch.sigmoid, Tensor.sigmoid, special.expit),
    ("tanh", partial(_activation, ao.tanh), torch.tanh, Tensor.tanh),
    ("log_sigmoid", _log_sigmoid, functional.logsigmoid),
    ("silu", partial(_activation, ao.silu), functional.silu),
    ("mish", partial(_activation, ao.mish), functional.mish),
    ("selu", partial(_activation, ao.selu), functional.selu, torch.selu),
    ("elu", partial(_elu, ao.elu), functional.elu),
    ("celu", partial(_elu, ao.celu), functional.celu, torch.celu),
    ("leaky_relu", _leaky_relu, functional.leaky_relu),
    ("gelu", _gelu, functional.gelu),
    ("softplus", _softplus, functional.softplus),
    ("logit", _logit, torch.logit, Tensor.logit, special.logit),
    ("logaddexp", partial(_binary, ao.logaddexp), torch.logaddexp, Tensor.logaddexp),
    ("xlogy.Tensor", partial(_binary, ao.xlogy), torch.xlogy, Tensor.xlogy, special.xlogy),
    ("special_xlog1py", partial(_binary, ao.xlog1py), special.xlog1py),
    ("softmax.int", partial(_softmax, ao.softmax), torch.softmax, Tensor.softmax, special.softmax),
    ("softmax.int", partial(_functional_softmax, ao.softmax), functional.softmax),
    ("log_softmax.int", partial(_softmax, ao.log_softmax), torch.log_softmax, Tensor.log_softmax),
    ("log_softmax.int", partial(_softmax, ao.log_softmax), special.log_softmax),
    ("log_softmax.int", partial(_functional_softmax, ao.log_softmax), functional.log_softmax),
    ("logsumexp", _logsumexp, torch.logsumexp, Tensor.logsumexp, special.logsumexp),
    ("logcumsumexp", _logcumsumexp, torch.logcumsumexp, Tensor.logcumsumexp),
    ("layer_norm", _layer_norm, functional.layer_norm, torch.layer_norm),
    ("rms_norm", _rms_norm, functional.rms_norm, torch.rms_norm),
    ("linalg_vector_norm", _vector_norm, torch.linalg.vector_norm),
    ("linalg_vector_norm", _norm, torch.norm, Tensor.norm),
    ("linalg_vector_norm", _linalg_norm, torch.linalg.norm),
    ("linalg_vector_norm", _normalize, functional.normalize),
    ("cosine_similarity", _cosine_similarity, functional.cosine_similarity),
    ("cdist", _cdist, torch.cdist),
    ("nll_loss", _cross_entropy, functional.cross_entropy),
    (
        "binary_cross_entropy_with_logits",
        _binary_cross_entropy,
        functional.binary_cross_entropy_with_logits,
    ),
]

COUNTERPARTS: dict[Callable[..., Any], Counterpart] = {
    theirs: Counterpart(ours, autocast_devices(operator), ours in (_layer_norm, _rms_norm))
    for operator, ours, *functions in _TABLE
    for theirs in functions
}
