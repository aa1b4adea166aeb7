"""Numerically stable ops for any array library."""

from arrayops._derivatives import jvp, vjp
from arrayops._explain import explain
from arrayops._hooks import Decline, hookimpl
from arrayops._ops.distances import cdist, safe_sqrt
from arrayops._ops.gated import gelu, mish, silu
from arrayops._ops.kernels import matern, rbf
from arrayops._ops.logspace import log1mexp, log_cosh, logaddexp, logsubexp
from arrayops._ops.logsumexp import logsumexp
from arrayops._ops.rectifiers import celu, elu, leaky_relu, leaky_relu_backward, selu, selu_backward
from arrayops._ops.sigmoids import log_sigmoid, logit, sigmoid, tanh
from arrayops._ops.softmax import log_softmax, log_softmax_backward, softmax, softmax_backward
from arrayops._ops.softplus import softplus, softplus_backward, softplus_inverse
from arrayops._ops.xlogy import xlog1py, xlogy
from arrayops._registry import backends, register_backend, unregister_backend, use

__all__ = [
    "Decline",
    "backends",
    "cdist",
    "celu",
    "elu",
    "explain",
    "gelu",
    "hookimpl",
    "jvp",
    "leaky_relu",
    "leaky_relu_backward",
    "log1mexp",
    "log_cosh",
    "log_sigmoid",
    "log_softmax",
    "log_softmax_backward",
    "logaddexp",
    "logit",
    "logsubexp",
    "logsumexp",
    "matern",
    "mish",
    "rbf",
    "register_backend",
    "safe_sqrt",
    "selu",
    "selu_backward",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_backward",
    "softplus",
    "softplus_backward",
    "softplus_inverse",
    "tanh",
    "unregister_backend",
    "use",
    "vjp",
    "xlog1py",
    "xlogy",
]
