"""Numerically stable ops for NumPy, torch, JAX, CuPy, Dask and any other Array API library.

A result has the library, device and dtype of the input, which is never written. 16-bit input is
computed in float32 and rounded once. torch's and JAX's autodiff get each op's analytic derivatives,
and `vjp` and `jvp` give them on every library. `explain` says which implementation runs.
"""

from arrayops._derivatives import jvp, vjp
from arrayops._explain import explain
from arrayops._hooks import Decline, hookimpl
from arrayops._ops.crossentropy import binary_cross_entropy_with_logits, cross_entropy
from arrayops._ops.distances import cdist, safe_sqrt
from arrayops._ops.entropy import entropy_with_logits, kl_div_with_logits
from arrayops._ops.gated import gelu, mish, silu
from arrayops._ops.kernels import matern, rbf
from arrayops._ops.logcumsumexp import logcumsumexp
from arrayops._ops.logmatmulexp import logmatmulexp
from arrayops._ops.logmeanexp import logmeanexp
from arrayops._ops.logspace import log1mexp, log_cosh, logaddexp, logsubexp
from arrayops._ops.logsumexp import logsumexp
from arrayops._ops.norms import cosine_similarity, layer_norm, normalize, rms_norm, vector_norm
from arrayops._ops.rectifiers import celu, elu, leaky_relu, leaky_relu_backward, selu, selu_backward
from arrayops._ops.sigmoids import log_sigmoid, logit, sigmoid, tanh
from arrayops._ops.softmax import log_softmax, log_softmax_backward, softmax, softmax_backward
from arrayops._ops.softplus import softplus, softplus_backward, softplus_inverse
from arrayops._ops.xlogy import xlog1py, xlogy
from arrayops._registry import backends, register_backend, unregister_backend, use

__all__ = [
    "Decline",
    "backends",
    "binary_cross_entropy_with_logits",
    "cdist",
    "celu",
    "cosine_similarity",
    "cross_entropy",
    "elu",
    "entropy_with_logits",
    "explain",
    "gelu",
    "hookimpl",
    "jvp",
    "kl_div_with_logits",
    "layer_norm",
    "leaky_relu",
    "leaky_relu_backward",
    "log1mexp",
    "log_cosh",
    "log_sigmoid",
    "log_softmax",
    "log_softmax_backward",
    "logaddexp",
    "logcumsumexp",
    "logit",
    "logmatmulexp",
    "logmeanexp",
    "logsubexp",
    "logsumexp",
    "matern",
    "mish",
    "normalize",
    "rbf",
    "register_backend",
    "rms_norm",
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
    "vector_norm",
    "vjp",
    "xlog1py",
    "xlogy",
]
