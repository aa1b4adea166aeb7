"""References for distances and kernels, as functions of the scaled squared distance s.

The chain rule through s splits a Hessian into its radial and tangential terms. At s = 0 a
derivative that diverges counts as 0.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from arrayops.conformance._reference import elementwise, norms
from arrayops.conformance._reference.arithmetic import Arithmetic, Multiprecision, floats
from arrayops.conformance._reference.autodiff import (
    Node,
    as_node,
    difference,
    function_of,
    reciprocal,
)
from arrayops.conformance._reference.formats import FLOAT64, Array
from arrayops.conformance._reference.rows import Rows
from arrayops.conformance._reference.terms import Terms, exponent_slack, may_vanish, term

DISTANCE_ULPS = 8
"""This plus √d bounds a distance's error. A kernel is allowed as much per unit of its exponent."""


def cdist(
    x: Node,
    y: Node | None = None,
    metric: str = "euclidean",
    feature_ndims: int = 1,
    paired: bool = False,
) -> Node:
    if metric in ("cosine", "cityblock"):
        x, y = _as_pairs(x, y or x, feature_ndims, paired)
        return (_cosine if metric == "cosine" else _cityblock)(x, y, (*range(-feature_ndims, 0),))
    s, _ = _squared_distance(x, y or x, None, feature_ndims, paired)
    if metric == "sqeuclidean":
        return s
    return function_of(s, [term(s.m, each) for each in elementwise.safe_sqrt(s.m, s.value)])


def _cityblock(x: Node, y: Node, axes: tuple[int, ...]) -> Node:
    gap, m = difference(x, y), x.m
    derivatives = [abs(gap.value), m.array(np.sign(floats(gap.value))), m.array(0)]
    return function_of(gap, [term(m, each) for each in derivatives]).sum(axes).squeeze(axes)


def _cosine(x: Node, y: Node, axes: tuple[int, ...]) -> Node:
    """Half the squared chord between the unit vectors. Its unit of error grows with the chord."""
    m, shape = x.m, np.broadcast_shapes(x.shape, y.shape)
    x, y = x.broadcast_to(shape), y.broadcast_to(shape)
    first, second = (norms.normalize(each, axes).value for each in (x, y))
    is_zero = m.sum(abs(first), axes) * m.sum(abs(second), axes) == 0
    value = np.squeeze(np.where(is_zero, 1, m.sum((first - second) ** 2, axes) / 2), axes)
    grid = 2.0**-22 if m.tiny == FLOAT64.tiny else 2.0**-8
    size = value + m.sqrt(m.array(value)) * grid + grid**7
    return Node(Terms(m, value, size), (norms.cosine_similarity(x, y, axes), lambda g: -g))


def rbf(x: Node, y: Node | None = None, **options: Any) -> Node:
    return matern(x, y, nu=math.inf, **options)


def matern(
    x: Node,
    y: Node | None = None,
    nu: Node | float = 2.5,
    amplitude: Node | float = 1.0,
    **options: Any,
) -> Node:
    m, (s, features) = x.m, _scaled_square(x, y or x, **options)
    amplitude = as_node(m, amplitude)
    if isinstance(nu, Node):
        return amplitude * amplitude * _of_both(s, nu, _in_order_too(m, s.value, nu.value))
    exponent, factors = _profile(nu, m, s.value)
    slack = exponent_slack(exponent, DISTANCE_ULPS + math.sqrt(features))
    decay = m.exp(-exponent)
    kernel = function_of(s, [may_vanish(term(m, decay * factor, slack)) for factor in factors])
    return amplitude * amplitude * kernel


def kernel_matmul(x: Node, y: Node | None, v: Node, kernel: Any = None, **options: Any) -> Node:
    matrix = (rbf if kernel and kernel.__name__ == "rbf" else matern)(x, y, **options)
    if len(v.shape) == 1:
        return (matrix * v).sum((-1,)).squeeze((-1,))
    return (_new_axis(matrix, 0) * _new_axis(v, 2)).sum((-2,)).squeeze((-2,))


def kernel_logsumexp(
    x: Node,
    y: Node | None = None,
    log_v: Node | None = None,
    kernel: Any = None,
    amplitude: Node | float = 1.0,
    **options: Any,
) -> Node:
    m = x.m
    nu = options.pop("nu", 2.5 if kernel and kernel.__name__ == "matern" else math.inf)
    s, features = _scaled_square(x, y or x, **options)
    if isinstance(nu, Node):
        logs = _log(_of_both(s, nu, _in_order_too(m, s.value, nu.value)))
    else:  # the exponent is kept apart, since its exponential may underflow
        exponent, (value, slope, bend) = _profile(nu, m, s.value)
        value = np.broadcast_to(m.array(value), s.shape)
        slope = term(m, slope / value)
        log = term(m, m.log(value)) + term(m, -exponent)
        logs = function_of(s, [log, slope, term(m, bend / value) + -(slope * slope)])
    amplitude = as_node(m, amplitude)
    logs = logs + _log(amplitude * amplitude)
    logs = logs if log_v is None else logs + _new_axis(log_v, 1)

    # A term's logarithm is rounded, so its error is that of its own terms, and at least 1 ULP of 1.
    rows = Rows(logs, -1, None, is_rounded=True)
    size = m.sum(rows.shares.value * np.where(rows.live, logs.terms.size + 1, 0), rows.axes)
    total = rows.log_sum()
    slack = exponent_slack(size, DISTANCE_ULPS + math.sqrt(features))
    terms = Terms(m, total.value, total.terms.size + size)
    return Node(terms, (total, lambda g: g * Node(term(m, m.array(1), slack)))).squeeze((-1,))


def _log(x: Node) -> Node:
    m, inverse = x.m, x.m.ratio(1, x.value)
    return function_of(x, [term(m, each) for each in (m.log(x.value), inverse, -(inverse**2))])


def _scaled_square(
    x: Node,
    y: Node,
    length_scale: Node | float | None = None,
    inverse_length_scale: Node | float | None = None,
    feature_ndims: int = 1,
    paired: bool = False,
) -> tuple[Node, int]:
    inverse = None if inverse_length_scale is None else as_node(x.m, inverse_length_scale)
    if length_scale is not None:
        inverse = reciprocal(as_node(x.m, length_scale))
    return _squared_distance(x, y, inverse, feature_ndims, paired)


def _in_order_too(m: Arithmetic, s: Array, order: Array) -> list[list[Terms]]:
    """The kernel's derivatives, by their order in ν and then in s.

    Those in ν are differences. They are always taken in mpmath, since they cancel in float64.
    """
    nu, exact = float(floats(order)), Multiprecision(m.tiny)
    step, s = 2.0 ** (math.floor(math.log2(nu)) - 24), exact.array(s)
    below, at, above = (_any_order(nu + k * step, exact, s)[1] for k in (-1, 0, 1))
    first = [(high - low) / (2 * step) for low, high in zip(below[:2], above, strict=False)]
    second = (above[0] - 2 * at[0] + below[0]) / step**2
    floors = [at[0] * np.where(s < 1, s, 1) / 100, abs(at[1])]

    def in_nu(value: Array, floor: Array) -> Terms:
        # The bound on a derivative in ν is ten times that on one in a point.
        return may_vanish(Terms(m, m.array(value), m.array(10 * (abs(value) + floor))))

    plain = [may_vanish(term(m, m.array(each))) for each in at]
    return [plain, [*map(in_nu, first, floors)], [in_nu(second, floors[0] + abs(first[0]))]]


def _of_both(s: Node, nu: Node, table: list[list[Terms]]) -> Node:
    return Node(
        table[0][0],
        (s, lambda g: g * _of_both(s, nu, [row[1:] for row in table])),
        (nu, lambda g: g * _of_both(s, nu, table[1:])),
    )


def _profile(nu: float, m: Arithmetic, s: Array) -> tuple[Any, list[Any]]:
    return _PROFILES[nu](m, s) if nu in _PROFILES else _any_order(nu, m, s)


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
    gap = difference(*_as_pairs(x, y, feature_ndims, paired))
    if inverse_scale is not None:
        batched = not paired and len(inverse_scale.shape) > feature_ndims
        gap = gap * (_new_axis(inverse_scale, feature_ndims) if batched else inverse_scale)
    axes = tuple(range(-feature_ndims, 0))
    square = function_of(gap, [term(x.m, each) for each in _square(x.m, gap.value)])
    return square.sum(axes).squeeze(axes), gap.count(axes)


def _as_pairs(x: Node, y: Node, feature_ndims: int, paired: bool) -> tuple[Node, Node]:
    return (x, y) if paired else (_new_axis(x, feature_ndims), _new_axis(y, feature_ndims + 1))


def _square(m: Arithmetic, x: Array) -> list[Array]:
    return [x * x, x * 2, m.array(2)]


def _new_axis(x: Node, axes_after: int) -> Node:
    split = len(x.shape) - axes_after
    return x.reshape((*x.shape[:split], 1, *x.shape[split:]))
