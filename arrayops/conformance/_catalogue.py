"""The reference and the inputs of each op. A new op is one entry here."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import arrayops as ao
from arrayops.conformance._inputs.elementwise import Backward, Elementwise
from arrayops.conformance._inputs.family import Family
from arrayops.conformance._inputs.pairs import Distances, Kernels
from arrayops.conformance._inputs.rows import Rows, RowsBackward, WeightedRows
from arrayops.conformance._reference import elementwise, pairs, rows
from arrayops.conformance._reference.elementwise import backward, forward
from arrayops.conformance._reference.oracle import Formula


@dataclass(frozen=True)
class Subject:
    """An op under test."""

    function: Callable[..., Any]
    formula: Formula
    inputs: Family

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_backward(self) -> bool:
        """Whether its value is itself a gradient."""
        return self.name.endswith("_backward")

    @cached_property
    def data_names(self) -> tuple[str, ...]:
        """The positional-only parameters: the arrays that decide the result's dtype."""
        parameters = inspect.signature(self.function).parameters.values()
        return tuple(each.name for each in parameters if each.kind is each.POSITIONAL_ONLY)

    @cached_property
    def takes_out(self) -> bool:
        return "out" in inspect.signature(self.function).parameters


def _each(name: str, *values: Any) -> tuple[dict[str, Any], ...]:
    return tuple({name: value} for value in values)


# With a small beta, exp(beta·x) is subnormal long before softplus is.
_BETAS = ({}, *_each("beta", 0.001, 2.5))
_SLOPES = ({}, *_each("negative_slope", 0.0, 1.0, -2.3))

_SUBJECTS = [
    Subject(ao.softplus, forward(elementwise.softplus), Elementwise(_BETAS)),
    Subject(ao.sigmoid, forward(elementwise.sigmoid), Elementwise()),
    Subject(ao.selu, forward(elementwise.selu), Elementwise()),
    Subject(ao.leaky_relu, forward(elementwise.leaky_relu), Elementwise(_SLOPES)),
    Subject(ao.safe_sqrt, forward(elementwise.safe_sqrt), Elementwise()),
    Subject(ao.softmax, rows.softmax, Rows()),
    Subject(ao.log_softmax, rows.log_softmax, Rows()),
    Subject(ao.logsumexp, rows.logsumexp, WeightedRows()),
    Subject(ao.cdist, pairs.cdist, Distances(_each("metric", "euclidean", "sqeuclidean"))),
    Subject(ao.rbf, pairs.rbf, Kernels()),
    Subject(ao.matern, pairs.matern, Kernels(_each("nu", 2.5, math.inf, 1.5, 0.5))),
    Subject(ao.softplus_backward, backward(elementwise.softplus), Backward(_BETAS)),
    Subject(ao.selu_backward, backward(elementwise.selu), Backward()),
    Subject(ao.leaky_relu_backward, backward(elementwise.leaky_relu), Backward(_SLOPES)),
    Subject(ao.softmax_backward, rows.softmax_backward, RowsBackward(rows.softmax)),
    Subject(ao.log_softmax_backward, rows.log_softmax_backward, RowsBackward(rows.log_softmax)),
]
SUBJECTS = {subject.name: subject for subject in _SUBJECTS}
