"""References for distances and kernels, as functions of the scaled squared distance s.

The chain rule through s splits a Hessian into its radial and tangential terms. At s = 0 a
derivative that diverges counts as 0.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from arrayops.conformance._reference import elementwise
from arrayops.conformance._reference.arithmetic import Arithmetic
from arrayops.conformance._reference.autodiff import (
    Node,
    as_node,
    difference,
    function_of,
    reciprocal,
)
from arrayops.conformance._reference.formats import Array
from arrayops.conformance._reference.terms import exponent_slack, may_vanish, term

DISTANCE_ULPS = 8
"""This plus √d bounds a distance's error. A kernel is allowed as much per unit of its exponent."""


def cdist(
    x: Node,
    y: Node | None = None,
    metric: str = "euclidean",
    feature_ndims: int = 1,
    paired: bool = False,
) -> Node:
    s, _ = _squared_distance(x, y or x, None, feature_ndims, paired)
    if metric == "sqeuclidean":
        return s
    return function_of(s, [term(s.m, each) for each in elementwise.safe_sqrt(s.m, s.value)])


def rbf(x: Node, y: Node | None = None, **options: Any) -> Node:
    return matern(x, y, nu=math.inf, **options)


def matern(
    x: Node,
    y: Node | None = None,
    nu: float = 2.5,
    length_scale: Node | float | None = None,
    inverse_length_scale: Node | float | None = None,
    amplitude: Node | float = 1.0,
    feature_ndims: int = 1,
    paired: bool = False,
) -> Node:
    m = x.m
    inverse = None if inverse_length_scale is None else as_node(m, inverse_length_scale)
    if length_scale is not None:
        inverse = reciprocal(as_node(m, length_scale))
    s, features = _squared_distance(x, y or x, inverse, feature_ndims, paired)
    exponent, factors = _PROFILES[nu](m, s.value) if nu in _PROFILES else _any_order(nu, m, s.value)
    slack = exponent_slack(exponent, DISTANCE_ULPS + math.sqrt(features))
    decay = m.exp(-exponent)
    kernel = function_of(s, [may_vanish(term(m, decay * factor, slack)) for factor in factors])
    amplitude = as_node(m, amplitude)
    return amplitude * amplitude * kernel


# A profile gives the exponent z, and the factors of exp(-z) in the kernel and its derivatives in s.


def _one_half(m: Arithmetic, s: Array) -> tuple[Any, list[Any]]:
    z = m.sqrt(s)
    return z, [1, m.ratio(-1, 2 * z), m.ratio(1 + z, 4 * z * s)]


def _three_halves(m: Arithmetic, s: Array) -> tuple[Any, list[Any]]:
    z = m.sqrt(3 * s)
    return z, [1 + z, -1.5, m.ratio(9, 4 * z)]


def _five_halves(m: Arithmetic, s: Array) -> tuple[Any, list[Any]]:
    z = m.sqrt(5 * s)
    return z, [1 + z + z * z / 3, -5 * (1 + z) / 6, m.array(25) / 12]


def _gaussian(m: Arithmetic, s: Array) -> tuple[Any, list[Any]]:
    return s / 2, [1, -0.5, 0.25]


def _any_order(nu: float, m: Arithmetic, s: Array) -> tuple[Any, list[Any]]:
    """The Bessel form. It returns an exponent of 0, as these orders get no allowance for it."""
    order, z = m.array(nu), m.sqrt(2 * m.array(nu) * np.where(s == 0, 1, s))

    def bessel(a: Array, normalised_at: Array) -> Array:
        return np.asarray(
            z**a * m.bessel_k(a, z) / (2 ** (normalised_at - 1) * m.gamma(normalised_at))
        )

    if nu <= 3:
        derivatives = [(-order) ** k * bessel(order - k, order) for k in range(3)]
    else:  # The upward recurrence in the order adds only positive terms, so it is stable.
        lowest = order - (math.ceil(nu) - 2)
        kernels, squares = [bessel(a, a) for a in (lowest, lowest + 1)], z * z
        for a in range(1, math.ceil(nu) - 2):
            step = kernels[-2] * squares / (4 * (lowest + a) * (lowest + a - 1))
            kernels = [*kernels[-2:], kernels[-1] + step]
        derivatives = kernels[::-1]
    at_zero = [1, -order / (2 * order - 2) if nu > 1 else 0]
    at_zero += [at_zero[1] * -order / (2 * order - 4) if nu > 2 else 0]
    if nu > 3:
        derivatives = [each * factor for each, factor in zip(derivatives, at_zero, strict=True)]
    pairs = zip(at_zero, derivatives, strict=True)
    return m.array(0), [np.where(s == 0, m.array(limit), each) for limit, each in pairs]


_PROFILES: dict[float, Callable[[Arithmetic, Array], tuple[Any, list[Any]]]] = {
    0.5: _one_half,
    1.5: _three_halves,
    2.5: _five_halves,
    math.inf: _gaussian,
}


def _squared_distance(
    x: Node, y: Node, inverse_scale: Node | None, feature_ndims: int, paired: bool
) -> tuple[Node, int]:
    """s for every pair of points, and the number of features."""
    if not paired:
        x, y = _new_axis(x, feature_ndims), _new_axis(y, feature_ndims + 1)
    gap = difference(x, y)
    if inverse_scale is not None:
        batched = not paired and len(inverse_scale.shape) > feature_ndims
        gap = gap * (_new_axis(inverse_scale, feature_ndims) if batched else inverse_scale)
    axes = tuple(range(-feature_ndims, 0))
    square = function_of(gap, [term(x.m, each) for each in _square(x.m, gap.value)])
    return square.sum(axes).squeeze(axes), gap.count(axes)


def _square(m: Arithmetic, x: Array) -> list[Array]:
    return [x * x, x * 2, m.array(2)]


def _new_axis(x: Node, axes_after: int) -> Node:
    split = len(x.shape) - axes_after
    return x.reshape((*x.shape[:split], 1, *x.shape[split:]))
