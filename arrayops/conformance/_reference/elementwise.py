"""References for elementwise ops. Each returns the value and its successive derivatives.

Two derivatives are enough, or three where the op has a ``*_backward`` function. An entry is a plain
array unless it has an allowance.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arrayops.conformance._reference.arithmetic import Arithmetic, floats
from arrayops.conformance._reference.autodiff import Node, function_of
from arrayops.conformance._reference.formats import Array
from arrayops.conformance._reference.terms import Terms, exponent_slack, may_vanish, term

Derivatives = Callable[..., Sequence[Any]]

SELU_ALPHA = "1.6732632423543772848170429916717"
SELU_SCALE = "1.0507009873554804934193349852946"
PI = "3.1415926535897932384626433832795"


def sigmoid(m: Arithmetic, x: Array) -> list[Any]:
    up, down = 1 / (1 + m.exp(-x)), 1 / (1 + m.exp(x))
    return [up, up * down, -up * down * m.tanh(x / 2)]


def softplus(m: Arithmetic, x: Array, beta: float = 1.0) -> list[Any]:
    t = x * beta
    slack = exponent_slack(t) * (beta != 1)
    slope, second, third = sigmoid(m, t)
    return [
        term(m, np.where(x > 0, x, 0)) + term(m, m.log1p(m.exp(-abs(t))) / beta, slack),
        # The slope's relative error is that of exp(-t), times 1 - slope.
        term(m, slope, slack * floats(1 - slope)),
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


def softplus_inverse(m: Arithmetic, x: Array, beta: float = 1.0) -> list[Any]:
    t = x * beta
    slack = exponent_slack(t) * (beta != 1)
    log, slope, curvature = log1mexp(m, -t)
    return [term(m, x) + term(m, log / beta, slack), 1 - slope, term(m, curvature * beta, slack)]


def log_sigmoid(m: Arithmetic, x: Array) -> list[Any]:
    value, slope, curvature, _ = softplus(m, -x)
    return [-value, slope, -curvature]


def logit(m: Arithmetic, x: Array) -> list[Any]:
    slope = m.reciprocal(x * (1 - x)) * _unless(m, (x < 0) | (x > 1))
    is_central = abs(x - 0.5) < 0.25
    value = np.where(is_central, m.log1p(2 * x - 1) - m.log1p(1 - 2 * x), m.log(x) - m.log1p(-x))
    return [value, slope, (2 * x - 1) * slope * slope]


def tanh(m: Arithmetic, x: Array) -> list[Any]:
    _, slope, curvature = sigmoid(m, 2 * x)
    return [m.tanh(x), 4 * slope, 8 * curvature]


def elu(m: Arithmetic, x: Array, alpha: float = 1.0) -> list[Any]:
    tail = m.exp(np.where(x > 0, -np.inf, x)) * alpha
    value = np.where(x > 0, x, m.expm1(np.where(x > 0, 0, x)) * alpha)
    return [value, np.where(x > 0, 1, tail), tail]


def celu(m: Arithmetic, x: Array, alpha: float = 1.0) -> list[Any]:
    value, slope, curvature = elu(m, x / alpha)
    slack = exponent_slack(x / alpha) * (x <= 0) * (alpha != 1)
    return [value * alpha, term(m, slope, slack), term(m, curvature / alpha, slack)]


def silu(m: Arithmetic, x: Array) -> list[Any]:
    return _gated(m, x, [term(m, each) for each in sigmoid(m, _within_reach(m, x))])


def gelu(m: Arithmetic, x: Array, approximate: str = "none") -> list[Any]:
    near, pi = _within_reach(m, x), m.array(PI)
    if approximate == "none":
        density = m.exp(-near * near / 2) / m.sqrt(2 * pi)
        gate = [m.erfc(-near / m.sqrt(m.array(2))) / 2, density, -near * density]
        return _gated(m, x, [term(m, each) for each in gate])
    linear = m.sqrt(8 / pi)
    cubic = linear * m.array("0.044715")
    t = near * linear + near**3 * cubic
    up, slope, curvature = (term(m, each, exponent_slack(t)) for each in sigmoid(m, t))
    up = term(m, up.value, up.slack * floats(1 - up.value))
    rate, bend = term(m, linear + 3 * near**2 * cubic), term(m, 6 * near * cubic)
    return _gated(m, x, [up, slope * rate, curvature * rate * rate + slope * bend])


def mish(m: Arithmetic, x: Array) -> list[Any]:
    inner, rate, bend, _ = softplus(m, _within_reach(m, x))
    gate, slope, curvature = (term(m, each) for each in tanh(m, inner.value))
    return _gated(m, x, [gate, slope * rate, curvature * rate * rate + slope * bend])


def log1mexp(m: Arithmetic, x: Array) -> list[Any]:
    value = np.where(x < -1, m.log1p(-m.exp(x)), m.log(-m.expm1(x)))
    over_gap = m.reciprocal(-m.expm1(x)) * _unless(m, x > 0)
    return [value, -m.exp(x) * over_gap, -m.exp(x) * over_gap * over_gap]


def log_cosh(m: Arithmetic, x: Array) -> list[Any]:
    size, near = abs(x), np.where(abs(x) < 2, x, 0)
    far = size - m.log(m.array(2)) + m.log1p(m.exp(-2 * size))
    cosh_less_1 = -m.expm1(near) * m.expm1(-near) / 2
    return [np.where(size < 2, m.log1p(cosh_less_1), far), *tanh(m, x)[:2]]


def _gated(m: Arithmetic, x: Array, gate: list[Terms]) -> list[Any]:
    """x·gate(x) by the product rule, whose terms cancel at the derivatives' roots."""
    near = term(m, _within_reach(m, x))
    value = term(m, np.where(x > 0, x, near.value)) * gate[0]
    return [value, gate[0] + near * gate[1], gate[1] + gate[1] + near * gate[2]]


def _within_reach(m: Arithmetic, x: Array) -> Array:
    """Clamp x to ±2000, where every gate is 0 or 1 to hundreds of digits. This avoids 0·inf."""
    return m.array(np.where(x > 2000, 2000, np.where(x < -2000, -2000, x)))


def _unless(m: Arithmetic, is_outside: Array) -> Array:
    return m.array(np.where(is_outside, np.nan, 1))


def forward(derivatives: Derivatives) -> Callable[..., Node]:
    """The formula of the op that has these derivatives."""

    def formula(x: Node, **options: float) -> Node:
        return function_of(x, _as_terms(derivatives, x, options))

    return formula


def backward(derivatives: Derivatives) -> Callable[..., Node]:
    """The formula of the ``*_backward`` function of the op that has these derivatives."""

    def formula(grad: Node, x: Node, **options: float) -> Node:
        return grad * function_of(x, _as_terms(derivatives, x, options)[1:])

    return formula


def _as_terms(derivatives: Derivatives, x: Node, options: dict[str, float]) -> list[Terms]:
    nan_at_nan = term(x.m, x.m.array(np.where(x.value == x.value, 1, np.nan)))
    return [
        may_vanish(nan_at_nan * (entry if isinstance(entry, Terms) else term(x.m, entry)))
        for entry in derivatives(x.m, x.value, **options)
    ]
