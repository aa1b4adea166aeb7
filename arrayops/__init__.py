"""Numerically stable ops for any array library."""

from arrayops._derivatives import jvp, vjp
from arrayops._explain import explain
from arrayops._hooks import Decline, hookimpl
from arrayops._ops.activations import (
    leaky_relu,
    leaky_relu_backward,
    selu,
    selu_backward,
    sigmoid,
    softplus,
    softplus_backward,
)
from arrayops._ops.distances import cdist, safe_sqrt
from arrayops._ops.kernels import matern, rbf
from arrayops._ops.logsumexp import logsumexp
from arrayops._ops.softmax import log_softmax, log_softmax_backward, softmax, softmax_backward
from arrayops._registry import backends, register_backend, unregister_backend, use

__all__ = [
    "Decline",
    "backends",
    "cdist",
    "explain",
    "hookimpl",
    "jvp",
    "leaky_relu",
    "leaky_relu_backward",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "matern",
    "rbf",
    "register_backend",
    "safe_sqrt",
    "selu",
    "selu_backward",
    "sigmoid",
    "softmax",
    "softmax_backward",
    "softplus",
    "softplus_backward",
    "unregister_backend",
    "use",
    "vjp",
]
