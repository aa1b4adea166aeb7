"""References for elementwise ops of two arrays, at finite points inside their domains."""

from typing import Any

import numpy as np

from arrayops.conformance._reference import elementwise
from arrayops.conformance._reference.autodiff import Node, difference, function_of
from arrayops.conformance._reference.formats import Array
from arrayops.conformance._reference.terms import Terms, exponent_slack, may_vanish, term


def logaddexp(x1: Node, x2: Node) -> Node:
    m, gap = x1.m, difference(x1, x2)
    slack, rest = exponent_slack(gap.value), m.log1p(m.exp(-abs(gap.value)))
    larger = np.where(gap.value > 0, x1.value, x2.value)

    def share(gap: Node) -> Node:
        up, slope, _ = elementwise.sigmoid(m, gap.value)
        shares = [term(m, up, slack * (gap.value < 0)), term(m, slope, slack)]
        return function_of(gap, [*map(may_vanish, shares)])

    return with_partials(
        term(m, larger) + term(m, rest, slack), (x1, share(gap)), (x2, share(-gap))
    )


def logsubexp(x1: Node, x2: Node) -> Node:
    m, gap = x1.m, difference(x2, x1)
    rest, slope, curvature = (
        may_vanish(term(m, each, exponent_slack(gap.value)))
        for each in elementwise.log1mexp(m, gap.value)
    )
    in_x1 = function_of(gap, [term(m, 1 - slope.value), -curvature])
    in_x2 = function_of(gap, [slope, curvature])
    return with_partials(term(m, x1.value) + rest, (x1, in_x1), (x2, in_x2))


def xlogy(x: Node, y: Node) -> Node:
    return _times_log(x, y, x.m.log(y.value), y.value)


def xlog1py(x: Node, y: Node) -> Node:
    return _times_log(x, y, x.m.log1p(y.value), 1 + y.value)


def _times_log(x: Node, y: Node, log: Array, base: Array) -> Node:
    def local(value: Any) -> Terms:
        return may_vanish(term(x.m, value))

    inverse = local(1 / base)
    in_y = with_partials(
        local(x.value / base), (x, Node(inverse)), (y, Node(local(-x.value / base / base)))
    )
    in_x = function_of(y, [local(log), inverse])
    return with_partials(term(x.m, x.value * log), (x, in_x), (y, in_y))


def with_partials(value: Terms, *partials: tuple[Node, Node]) -> Node:
    return Node(value, *((x, partial.__mul__) for x, partial in partials))
