"""References for ops along a row of logits. `_cases/edges` covers rows with NaN or +inf.

Derivatives write 1 - p as the sum of the other probabilities. A cancellation that a better formula
avoids therefore earns no allowance, and the small gradient of a confident row must be accurate
relative to its own size.
"""

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from arrayops.conformance._reference.arithmetic import Axes, floats
from arrayops.conformance._reference.autodiff import Node, difference, function_of, given
from arrayops.conformance._reference.formats import Array
from arrayops.conformance._reference.terms import (
    ULPS_PER_EXPONENT,
    Terms,
    exponent_slack,
    may_vanish,
    term,
)

Axis = int | Axes | None


def softmax(x: Node, axis: Axis = -1, where: Array | None = None) -> Node:
    return Rows(x, axis, where).shares


def log_softmax(x: Node, axis: Axis = -1, where: Array | None = None) -> Node:
    rows = Rows(x, axis, where)
    p, axes = rows.shares, rows.axes

    def pullback(g: Node) -> Node:
        g = g.only(rows.live)
        return g * p.others(axes) - p * g.others(axes)

    return Node(term(x.m, rows.gaps) + -rows.log_total(), (x, pullback))


def log1m_softmax(x: Node, axis: Axis = -1, where: Array | None = None) -> Node:
    m, rows = x.m, Rows(x, axis, where)
    p, axes, is_top = rows.shares, rows.axes, floats(rows.shares.value) > 0.5
    others = Rows(x, axis, rows.live & ~is_top)
    small = p.only(~is_top)
    odds = small * function_of(small, [term(m, 1 / (1 - small.value) ** n) for n in (1, 2)])
    is_alone = is_top & (floats(others.total.value) == 0)
    at_top = (
        others.peak - rows.peak + m.log(others.total.value / np.where(is_top, rows.total.value, 1))
    )
    value = m.array(np.where(is_top, at_top, m.log1p(-small.value)))

    def pullback(g: Node) -> Node:
        g = g.only(rows.live & ~is_alone)
        from_top = (g * p).only(is_top).sum(axes)
        return p * (g * odds).others(axes) - g * p + others.shares * from_top

    return Node(term(m, value, p.terms.slack), (x, pullback))


def logsumexp(
    x: Node,
    axis: Axis = None,
    b: Node | None = None,
    where: Array | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Node | tuple[Node, Node]:
    rows = Rows(x, axis, where, b)
    value, sign = rows.log_sum(), given(x.m, np.sign(floats(rows.total.value)))
    if not keepdims:
        value, sign = value.squeeze(rows.axes), sign.squeeze(rows.axes)
    return (value, sign) if return_sign else value


def logmeanexp(
    x: Node, axis: Axis = None, where: Array | None = None, keepdims: bool = False
) -> Node:
    m, rows = x.m, Rows(x, axis, where)
    kept = np.broadcast_to(True if where is None else where, x.shape)
    count = m.sum(m.array(kept), rows.axes)
    mean = m.ratio(rows.total.value, count)
    shortfall = m.ratio(m.sum(np.where(kept, m.expm1(rows.gaps), 0), rows.axes), count)
    log = np.where(mean > 0.5, m.log1p(shortfall), m.log(mean))
    log = m.array(np.where(count == 0, np.nan, log))
    terms = term(m, rows.peak) + term(m, log, rows.total.slack)
    value = Node(terms, (rows.x, lambda g: g * rows.shares))
    return value if keepdims else value.squeeze(rows.axes)


def logmatmulexp(a: Node, b: Node) -> Node:
    shape = np.matmul(np.empty(a.shape, bool), np.empty(b.shape, bool)).shape
    b = b.reshape((*b.shape, 1)) if len(b.shape) == 1 else b
    x = difference(a.reshape((*a.shape, 1)), -b.reshape((*b.shape[:-2], 1, *b.shape[-2:])))
    return Rows(x, -2, None, is_rounded=True).log_sum().reshape(shape)


def softmax_backward(grad: Node, y: Node, axis: Axis = -1) -> Node:
    return y * (grad - (grad * y).sum(row_axes(axis, y)))


def log_softmax_backward(grad: Node, y: Node, axis: Axis = -1) -> Node:
    m = y.m
    exp = may_vanish(term(m, m.exp(y.value)))
    p = function_of(y, [exp, exp, exp])
    one_minus_p = function_of(y, [term(m, -m.expm1(y.value)), -exp, -exp])
    grad = grad.only(y.value != -np.inf)
    return grad * one_minus_p - p * grad.others(row_axes(axis, y))


def row_axes(axis: Axis, x: Node) -> Axes:
    ndim = len(x.shape)
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


class Rows:
    """The row sums of b·exp(x), computed relative to each row's maximum, `peak`.

    ``is_rounded`` says that the op computes x and so rounds it, which earns an allowance.
    ``rounds_gaps`` gives the allowance for rounding x - peak alone.
    """

    def __init__(
        self,
        x: Node,
        axis: Axis,
        where: Array | None,
        b: Node | None = None,
        is_rounded: bool = False,
        rounds_gaps: bool = False,
    ) -> None:
        m = self.m = x.m
        b = b or given(m, 1.0)
        shape = np.broadcast_shapes(x.shape, b.shape)
        self.x, self.b = x.broadcast_to(shape), b.broadcast_to(shape)
        self.axes = row_axes(axis, self.x)
        self.live = np.asarray((self.x.value != -np.inf) & (True if where is None else where))

        logits = np.where(self.live & (self.b.value != 0), floats(self.x.value), -np.inf)
        peak = np.max(logits, self.axes, keepdims=True, initial=-np.inf)
        self.at_peak = self._first((logits == peak) & (peak > -np.inf))
        self.peak = m.array(self._pick_peak(self.x.value))
        self.gaps = m.array(np.where(self.live, self.x.value - self.peak, -np.inf))

        # x - peak must not be rounded, unless it is small or its exponential is subnormal anyway.
        slack = exponent_slack(self.gaps)
        is_exact = (floats(self.gaps) > np.log(m.tiny)) & (not (is_rounded or rounds_gaps))
        slack = np.where(is_exact, np.fmin(slack, ULPS_PER_EXPONENT), slack)
        slack = slack + is_rounded * exponent_slack(self.x.value)
        self.exps = term(m, m.exp(self.gaps), slack)
        terms = self.exps * self.b.terms
        self.total = terms.summed(lambda a: m.sum(a, self.axes))
        self.others = terms.summed(lambda a: m.others(a, self.axes))
        self.shares = Node(self._shares(), (self.x, self._shares_to_x), (self.b, self._shares_to_b))
        self.weighted_shares = self.shares * self.b

    def log_sum(self) -> Node:
        peak = np.where(floats(self.total.value) == 0, -np.inf, self.peak)
        return Node(
            term(self.m, peak) + self.log_total(),
            (self.x, lambda g: g * self.weighted_shares),
            (self.b, lambda g: g * self.shares),
        )

    def log_total(self) -> Terms:
        """log|total|, as log|b| at the peak plus log|1 + rest|."""
        m = self.m
        weight = self._pick_peak(self.b.value)
        weight = m.array(np.where(weight == 0, 1, weight))
        rest = self.others.summed(self._pick_peak) * term(m, 1 / weight)
        log = m.log1p(np.where(rest.value < -1, -2 - rest.value, rest.value))
        # Where weights of both signs cancel, the total's relative error is the logarithm's error.
        size = np.maximum(abs(log), m.ratio(rest.size, abs(1 + rest.value)))
        return term(m, m.log(abs(weight))) + Terms(m, log, size, rest.slack)

    def _shares(self) -> Terms:
        """exp(x) / total: the softmax, or with weights the derivative of logsumexp in them."""
        m, total = self.m, self.total
        value = m.ratio(self.exps.value, total.value)
        size = abs(value) * m.ratio(total.size, abs(total.value))
        slack = self.exps.slack + self.others.slack * floats(m.ratio(self.others.size, total.size))
        return may_vanish(Terms(m, value, size, slack))

    def _shares_to_x(self, g: Node) -> Node:
        pulled, weighted = g * self.shares, self.weighted_shares
        return pulled * weighted.others(self.axes) - weighted * pulled.others(self.axes)

    def _shares_to_b(self, g: Node) -> Node:
        return -self.shares * (g * self.shares).sum(self.axes)

    def _first(self, chosen: Array) -> Array:
        """Keep only the first true entry in each row of a mask."""
        order = np.where(chosen, np.arange(chosen.size).reshape(chosen.shape), np.inf)
        return np.asarray(chosen & (order == order.min(self.axes, keepdims=True, initial=np.inf)))

    def _pick_peak(self, values: Array) -> Array:
        return np.asarray(np.where(self.at_peak, values, 0).sum(self.axes, keepdims=True))
