"""Elementwise ops. Each reference lists the value and its successive derivatives.

Two derivatives are enough, or three where the op has a ``*_backward`` function. An entry is a plain
array unless it has an allowance.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arrayops.conformance._formats import Array
from arrayops.conformance._reference.arithmetic import Arithmetic, floats
from arrayops.conformance._reference.autodiff import Node, function_of
from arrayops.conformance._reference.terms import Terms, exponent_slack, may_vanish, term

Derivatives = Callable[..., Sequence[Any]]

SELU_ALPHA = "1.6732632423543772848170429916717"
SELU_SCALE = "1.0507009873554804934193349852946"


def sigmoid(m: Arithmetic, x: Array) -> list[Any]:
    up, down = 1 / (1 + m.exp(-x)), 1 / (1 + m.exp(x))
    return [up, up * down, -up * down * m.tanh(x / 2)]


def softplus(m: Arithmetic, x: Array, beta: float = 1.0) -> list[Any]:
    t = x * beta
    slack = exponent_slack(t) * (beta != 1)
    slope, second, third = sigmoid(m, t)
    return [
        term(m, np.where(x > 0, x, 0)) + term(m, m.log1p(m.exp(-abs(t))) / beta, slack),
        term(m, slope, slack * floats(1 - slope)),  # only the exponential's share of it is in doubt
        term(m, second * beta, slack),
        term(m, third * beta * beta, slack),
    ]


def selu(m: Arithmetic, x: Array) -> list[Any]:
    scale = m.array(SELU_SCALE)
    depth = scale * m.array(SELU_ALPHA)
    tail = m.exp(np.where(x > 0, -np.inf, x)) * depth
    value = np.where(x > 0, x * scale, m.expm1(np.where(x > 0, 0, x)) * depth)
    return [value, np.where(x > 0, scale, tail), tail, tail]


def leaky_relu(m: Arithmetic, x: Array, negative_slope: float = 0.01) -> list[Any]:
    slope = m.array(np.where(x > 0, 1, negative_slope))
    return [np.where(slope == 0, 0, x * slope), slope, slope * 0, slope * 0]


def safe_sqrt(m: Arithmetic, x: Array) -> list[Any]:
    root = m.sqrt(x)
    return [root, m.ratio(0.5, root), m.ratio(-0.25, root * x)]


def forward(derivatives: Derivatives) -> Callable[..., Node]:
    """The formula of the op that has these derivatives."""

    def formula(x: Node, **options: float) -> Node:
        return function_of(x, _as_terms(derivatives, x, options))

    return formula


def backward(derivatives: Derivatives) -> Callable[..., Node]:
    """The formula of that op's ``*_backward`` function."""

    def formula(grad: Node, x: Node, **options: float) -> Node:
        return grad * function_of(x, _as_terms(derivatives, x, options)[1:])

    return formula


def _as_terms(derivatives: Derivatives, x: Node, options: dict[str, float]) -> list[Terms]:
    nan_at_nan = term(x.m, x.m.array(np.where(x.value == x.value, 1, np.nan)))
    return [
        may_vanish(nan_at_nan * (entry if isinstance(entry, Terms) else term(x.m, entry)))
        for entry in derivatives(x.m, x.value, **options)
    ]
