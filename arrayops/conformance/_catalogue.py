"""The reference and the inputs of each op. A new op is one entry here."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import arrayops as ao
from arrayops.conformance._inputs.binary import Binary
from arrayops.conformance._inputs.elementwise import Backward, Elementwise
from arrayops.conformance._inputs.family import Family
from arrayops.conformance._inputs.losses import Classes, Divergence, Entropy, TwoClasses
from arrayops.conformance._inputs.norms import Layers, VectorPairs, Vectors
from arrayops.conformance._inputs.pairs import Distances, Kernels
from arrayops.conformance._inputs.products import Products
from arrayops.conformance._inputs.rows import MeanRows, Rows, RowsBackward, Scans, WeightedRows
from arrayops.conformance._reference import binary, elementwise, losses, norms, pairs, rows, scans
from arrayops.conformance._reference.elementwise import backward, forward
from arrayops.conformance._reference.oracle import Formula
from arrayops.conformance._stranger import Stranger


@dataclass(frozen=True)
class Subject:
    """An op under test."""

    function: Callable[..., Any]
    formula: Formula
    inputs: Family
    stranger: Stranger | None = None
    """Someone's own function, which is called in its place."""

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
        if self.stranger and not self.stranger.name_for("out"):
            return False
        return "out" in inspect.signature(self.function).parameters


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
_LOGARITHMS = ("x1", "x2")

_SUBJECTS = [
    Subject(ao.softplus, forward(elementwise.softplus), Elementwise(_BETAS)),
    Subject(
        ao.softplus_inverse, forward(elementwise.softplus_inverse), Elementwise(_BETAS, np.abs)
    ),
    Subject(ao.sigmoid, forward(elementwise.sigmoid), Elementwise()),
    Subject(ao.log_sigmoid, forward(elementwise.log_sigmoid), Elementwise()),
    Subject(ao.logit, forward(elementwise.logit), _PROBABILITIES),
    Subject(ao.tanh, forward(elementwise.tanh), Elementwise()),
    Subject(ao.silu, forward(elementwise.silu), Elementwise()),
    Subject(ao.gelu, forward(elementwise.gelu), Elementwise(_GELUS, landmarks=(-13, -38))),
    Subject(ao.mish, forward(elementwise.mish), Elementwise()),
    Subject(ao.elu, forward(elementwise.elu), Elementwise(({}, {"alpha": -1.7}))),
    Subject(ao.celu, forward(elementwise.celu), Elementwise(_ALPHAS)),
    Subject(ao.selu, forward(elementwise.selu), Elementwise()),
    Subject(ao.leaky_relu, forward(elementwise.leaky_relu), Elementwise(_SLOPES)),
    Subject(ao.safe_sqrt, forward(elementwise.safe_sqrt), Elementwise()),
    Subject(ao.log1mexp, forward(elementwise.log1mexp), _NEGATIVES),
    Subject(ao.log_cosh, forward(elementwise.log_cosh), Elementwise(landmarks=(1,))),
    Subject(ao.logaddexp, binary.logaddexp, Binary(_LOGARITHMS)),
    Subject(ao.logsubexp, binary.logsubexp, Binary(_LOGARITHMS, np.greater)),
    Subject(ao.xlogy, binary.xlogy, Binary(("x", "y"), lambda x, y: y > 0)),
    Subject(ao.xlog1py, binary.xlog1py, Binary(("x", "y"), lambda x, y: y > -1)),
    Subject(ao.softmax, rows.softmax, Rows()),
    Subject(ao.log_softmax, rows.log_softmax, Rows()),
    Subject(ao.logsumexp, rows.logsumexp, WeightedRows()),
    Subject(ao.logmeanexp, rows.logmeanexp, MeanRows()),
    Subject(ao.logcumsumexp, scans.logcumsumexp, Scans()),
    Subject(ao.logmatmulexp, rows.logmatmulexp, Products()),
    Subject(ao.cross_entropy, losses.cross_entropy, Classes()),
    Subject(
        ao.binary_cross_entropy_with_logits, losses.binary_cross_entropy_with_logits, TwoClasses()
    ),
    Subject(ao.entropy_with_logits, losses.entropy_with_logits, Entropy()),
    Subject(ao.kl_div_with_logits, losses.kl_div_with_logits, Divergence()),
    Subject(ao.vector_norm, norms.vector_norm, Vectors()),
    Subject(ao.normalize, norms.normalize, Vectors()),
    Subject(ao.cosine_similarity, norms.cosine_similarity, VectorPairs()),
    Subject(ao.layer_norm, norms.layer_norm, Layers(("weight", "bias"))),
    Subject(ao.rms_norm, norms.rms_norm, Layers(("weight",))),
    Subject(ao.cdist, pairs.cdist, Distances(_each("metric", "euclidean", "sqeuclidean"))),
    Subject(ao.rbf, pairs.rbf, Kernels()),
    Subject(ao.matern, pairs.matern, Kernels(_ORDERS)),
    Subject(ao.softplus_backward, backward(elementwise.softplus), Backward(_BETAS)),
    Subject(ao.selu_backward, backward(elementwise.selu), Backward()),
    Subject(ao.leaky_relu_backward, backward(elementwise.leaky_relu), Backward(_SLOPES)),
    Subject(ao.softmax_backward, rows.softmax_backward, RowsBackward(rows.softmax)),
    Subject(ao.log_softmax_backward, rows.log_softmax_backward, RowsBackward(rows.log_softmax)),
]
SUBJECTS = {subject.name: subject for subject in _SUBJECTS}
