"""Numerically stable ops for NumPy, torch, JAX, CuPy, Dask and any other Array API library.

A result has the library, device and dtype of the input, which is never written. 16-bit input is
computed in float32 and rounded once. torch's and JAX's autodiff get each op's analytic derivatives,
and `vjp` and `jvp` give them on every library. `explain` says which implementation runs.
"""

from arrayops._backends.hooks import hookimpl
from arrayops._backends.registry import backends, register_backend, unregister_backend, use
from arrayops._base.errors import Decline
from arrayops._ops.activations.gated import gelu, mish, silu
from arrayops._ops.activations.rectifiers import (
    celu,
    elu,
    leaky_relu,
    leaky_relu_backward,
    selu,
    selu_backward,
)
from arrayops._ops.activations.sigmoids import log_sigmoid, logit, sigmoid, tanh
from arrayops._ops.activations.softplus import softplus, softplus_backward, softplus_inverse
from arrayops._ops.logspace.arithmetic import log1mexp, log_cosh, logaddexp, logsubexp
from arrayops._ops.logspace.log1m_softmax import log1m_softmax
from arrayops._ops.logspace.logcumsumexp import logcumsumexp
from arrayops._ops.logspace.logmatmulexp import logmatmulexp
from arrayops._ops.logspace.logmeanexp import logmeanexp
from arrayops._ops.logspace.logsumexp import logsumexp
from arrayops._ops.logspace.softmax import (
    log_softmax,
    log_softmax_backward,
    softmax,
    softmax_backward,
)
from arrayops._ops.logspace.xlogy import xlog1py, xlogy
from arrayops._ops.losses.cross_entropy import binary_cross_entropy_with_logits, cross_entropy
from arrayops._ops.losses.entropy import entropy_with_logits
from arrayops._ops.losses.focal import sigmoid_focal_loss
from arrayops._ops.losses.kl_div import kl_div_with_logits
from arrayops._ops.losses.linear_cross_entropy import linear_cross_entropy
from arrayops._ops.norms.norms import (
    cosine_similarity,
    layer_norm,
    normalize,
    rms_norm,
    vector_norm,
)
from arrayops._ops.pairwise.distances import cdist, safe_sqrt
from arrayops._ops.pairwise.kernel_logsumexp import kernel_logsumexp
from arrayops._ops.pairwise.kernel_matmul import kernel_matmul
from arrayops._ops.pairwise.kernels import matern, rbf
from arrayops._ops.special.bessel import log_bessel_i
from arrayops._ops.special.beta import log_beta
from arrayops._ops.special.normal import log_ndtr, log_ndtr_diff
from arrayops._runtime.dispatch import explain, jvp, vjp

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
    "kernel_logsumexp",
    "kernel_matmul",
    "kl_div_with_logits",
    "layer_norm",
    "leaky_relu",
    "leaky_relu_backward",
    "linear_cross_entropy",
    "log1m_softmax",
    "log1mexp",
    "log_bessel_i",
    "log_beta",
    "log_cosh",
    "log_ndtr",
    "log_ndtr_diff",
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
    "sigmoid_focal_loss",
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
