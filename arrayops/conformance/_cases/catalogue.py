"""The reference and the inputs of each op.

An elementwise op of one array needs no entry here if the default inputs suit it, and
`_reference/elementwise.py` has a function of the same name.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import arrayops as ao
from arrayops._definition import OP_OF_FUNCTION, Bounds
from arrayops.conformance._cases.binary import Binary
from arrayops.conformance._cases.elementwise import Backward, Elementwise
from arrayops.conformance._cases.family import Family
from arrayops.conformance._cases.losses import Classes, Divergence, Entropy, TwoClasses
from arrayops.conformance._cases.norms import Layers, VectorPairs, Vectors
from arrayops.conformance._cases.oracle import Formula
from arrayops.conformance._cases.pair_sums import KernelLogSums, KernelProducts, LinearLayers
from arrayops.conformance._cases.pairs import Distances, Kernels, Matern
from arrayops.conformance._cases.products import Products
from arrayops.conformance._cases.rows import MeanRows, Rows, RowsBackward, Scans, WeightedRows
from arrayops.conformance._cases.special import Focal, Intervals, Orders, Positives
from arrayops.conformance._cases.user_function import UserFunction
from arrayops.conformance._reference import (
    binary,
    elementwise,
    losses,
    norms,
    pairs,
    rows,
    scans,
    special,
)
from arrayops.conformance._reference.elementwise import backward, forward


@dataclass(frozen=True)
class OpUnderTest:
    """An op, with its reference formula and the inputs to check it on."""

    function: Callable[..., Any]
    formula: Formula
    inputs: Family
    user_function: UserFunction | None = None
    """A user's function, which is called in place of the op."""
    bounds: Bounds | None = None
    """Given for an op from `arrayops.extend`. It is judged only where its reference is finite."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_backward(self) -> bool:
        """Whether its value is itself a gradient."""
        return self.name.endswith("_backward")

    @cached_property
    def data_names(self) -> tuple[str, ...]:
        """The arrays that decide the result's dtype."""
        return tuple(name for name in self.positional_names if name != "target")

    @cached_property
    def positional_names(self) -> tuple[str, ...]:
        parameters = inspect.signature(self.function).parameters.values()
        return tuple(each.name for each in parameters if each.kind is each.POSITIONAL_ONLY)

    @cached_property
    def takes_out(self) -> bool:
        if self.user_function and not self.user_function.name_for("out"):
            return False
        return "out" in inspect.signature(self.function).parameters


def _of_one_array(function: Callable[..., Any], inputs: Family | None = None) -> OpUnderTest:
    """An elementwise op of one array, whose reference is looked up by the op's name."""
    derivatives = getattr(elementwise, function.__name__)
    return OpUnderTest(function, forward(derivatives), inputs or Elementwise())


def _each(name: str, *values: Any) -> tuple[dict[str, Any], ...]:
    return tuple({name: value} for value in values)


# With a small beta, exp(beta·x) is subnormal long before softplus is.
_BETAS = ({}, *_each("beta", 0.001, 2.5))
_SLOPES = ({}, *_each("negative_slope", 0.0, 1.0, -2.3))
_ALPHAS = ({}, *_each("alpha", 0.03, 7.0))
_GELUS = _each("approximate", "none", "tanh")
_PROBABILITIES = Elementwise(into_domain=lambda x: 0.5 + np.sin(x) / 2.1, landmarks=(0.5, 1))
_NEGATIVES = Elementwise(into_domain=lambda x: -np.abs(x), landmarks=(-math.log(2),))
_ORDERS = _each("nu", 2.5, math.inf, 1.5, 0.5, 0.01, 1.0, 200.0, 1.7)
_METRICS = _each("metric", "euclidean", "cosine", "cityblock", "sqeuclidean")
_BESSELS = tuple(
    {"nu": nu, "scaled": scaled}
    for nu in (0.0, 1.0, 0.1, 5.5, 7.0, 63.0, 1e4)
    for scaled in ((False, True) if nu in (0, 0.1, 1e4) else (nu != 7,))
)
_LOGARITHMS = ("x1", "x2")

_LISTED = [
    _of_one_array(ao.softplus, Elementwise(_BETAS)),
    _of_one_array(ao.softplus_inverse, Elementwise(_BETAS, np.abs)),
    _of_one_array(ao.sigmoid),
    _of_one_array(ao.log_sigmoid),
    _of_one_array(ao.logit, _PROBABILITIES),
    _of_one_array(ao.tanh),
    _of_one_array(ao.silu),
    _of_one_array(ao.gelu, Elementwise(_GELUS, landmarks=(-13, -38))),
    _of_one_array(ao.mish),
    _of_one_array(ao.elu, Elementwise(({}, {"alpha": -1.7}))),
    _of_one_array(ao.celu, Elementwise(_ALPHAS)),
    _of_one_array(ao.selu),
    _of_one_array(ao.leaky_relu, Elementwise(_SLOPES)),
    _of_one_array(ao.safe_sqrt),
    _of_one_array(ao.log1mexp, _NEGATIVES),
    _of_one_array(ao.log_cosh, Elementwise(landmarks=(1,))),
    OpUnderTest(ao.logaddexp, binary.logaddexp, Binary(_LOGARITHMS)),
    OpUnderTest(ao.logsubexp, binary.logsubexp, Binary(_LOGARITHMS, np.greater)),
    OpUnderTest(ao.xlogy, binary.xlogy, Binary(("x", "y"), lambda x, y: y > 0)),
    OpUnderTest(ao.xlog1py, binary.xlog1py, Binary(("x", "y"), lambda x, y: y > -1)),
    OpUnderTest(ao.log_ndtr, forward(special.log_ndtr), Elementwise(landmarks=(13, 38))),
    OpUnderTest(ao.log_ndtr_diff, special.log_ndtr_diff, Intervals(("lower", "upper"), np.less)),
    OpUnderTest(
        ao.log_beta, special.log_beta, Positives(("a", "b"), lambda a, b: (a > 0) & (b > 0))
    ),
    OpUnderTest(ao.log_bessel_i, forward(special.log_bessel_i), Orders(_BESSELS, np.abs)),
    OpUnderTest(ao.softmax, rows.softmax, Rows()),
    OpUnderTest(ao.log_softmax, rows.log_softmax, Rows()),
    OpUnderTest(ao.log1m_softmax, rows.log1m_softmax, Rows()),
    OpUnderTest(ao.logsumexp, rows.logsumexp, WeightedRows()),
    OpUnderTest(ao.logmeanexp, rows.logmeanexp, MeanRows()),
    OpUnderTest(ao.logcumsumexp, scans.logcumsumexp, Scans()),
    OpUnderTest(ao.logmatmulexp, rows.logmatmulexp, Products()),
    OpUnderTest(ao.cross_entropy, losses.cross_entropy, Classes()),
    OpUnderTest(
        ao.binary_cross_entropy_with_logits, losses.binary_cross_entropy_with_logits, TwoClasses()
    ),
    OpUnderTest(ao.sigmoid_focal_loss, losses.sigmoid_focal_loss, Focal()),
    OpUnderTest(ao.entropy_with_logits, losses.entropy_with_logits, Entropy()),
    OpUnderTest(ao.kl_div_with_logits, losses.kl_div_with_logits, Divergence()),
    OpUnderTest(ao.vector_norm, norms.vector_norm, Vectors()),
    OpUnderTest(ao.normalize, norms.normalize, Vectors()),
    OpUnderTest(ao.cosine_similarity, norms.cosine_similarity, VectorPairs()),
    OpUnderTest(ao.layer_norm, norms.layer_norm, Layers(("weight", "bias"))),
    OpUnderTest(ao.rms_norm, norms.rms_norm, Layers(("weight",))),
    OpUnderTest(ao.cdist, pairs.cdist, Distances(_METRICS)),
    OpUnderTest(ao.rbf, pairs.rbf, Kernels()),
    OpUnderTest(ao.matern, pairs.matern, Matern(_ORDERS)),
    OpUnderTest(ao.kernel_matmul, pairs.kernel_matmul, KernelProducts()),
    OpUnderTest(ao.kernel_logsumexp, pairs.kernel_logsumexp, KernelLogSums()),
    OpUnderTest(ao.linear_cross_entropy, losses.linear_cross_entropy, LinearLayers()),
    OpUnderTest(ao.softplus_backward, backward(elementwise.softplus), Backward(_BETAS)),
    OpUnderTest(ao.selu_backward, backward(elementwise.selu), Backward()),
    OpUnderTest(ao.leaky_relu_backward, backward(elementwise.leaky_relu), Backward(_SLOPES)),
    OpUnderTest(ao.softmax_backward, rows.softmax_backward, RowsBackward(rows.softmax)),
    OpUnderTest(ao.log_softmax_backward, rows.log_softmax_backward, RowsBackward(rows.log_softmax)),
]
OPS_UNDER_TEST = {op_under_test.name: op_under_test for op_under_test in _LISTED}
OPS_UNDER_TEST |= {
    op.name: _of_one_array(function)
    for function, op in OP_OF_FUNCTION.items()
    if op.name not in OPS_UNDER_TEST and hasattr(elementwise, op.name)
}
