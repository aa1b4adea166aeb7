"""The reference for logcumsumexp."""

from collections.abc import Callable

import numpy as np

from arrayops.conformance._reference.arithmetic import Arithmetic, floats
from arrayops.conformance._reference.autodiff import Node, reciprocal
from arrayops.conformance._reference.formats import Array
from arrayops.conformance._reference.rows import Rows
from arrayops.conformance._reference.terms import Terms, exponent_slack, may_vanish, term

_SHORT = 17


def logcumsumexp(x: Node, axis: int = -1, reverse: bool = False) -> Node:
    if not x.shape:
        return x
    if x.shape[axis] <= _SHORT:
        return by_prefixes(x, axis, reverse)
    return by_doubling(x, axis, reverse)


def by_prefixes(x: Node, axis: int, reverse: bool) -> Node:
    """One logsumexp for each prefix. It takes n² terms, but has no avoidable cancellation."""
    rows = _reordered(x, lambda a: np.swapaxes(a, axis, -1))
    size = x.shape[axis]
    kept = np.tri(size, dtype=bool)
    square = rows.reshape((*rows.shape[:-1], 1, size)).broadcast_to((*rows.shape, size))
    sums = Rows(square, -1, kept.T if reverse else kept, rounds_gaps=True).log_sum()
    sums = sums.reshape(rows.shape)
    return _reordered(sums, lambda a: np.swapaxes(a, axis, -1))


def by_doubling(x: Node, axis: int, reverse: bool) -> Node:
    """An n log n scan for long rows. Its second derivatives cancel, so their bounds are loose."""

    def turned(node: Node) -> Node:
        return _reordered(node, np.flip) if reverse else node

    def swapped(node: Node) -> Node:
        return _reordered(node, lambda a: np.swapaxes(a, axis, 0))

    return swapped(turned(_along_first_axis(turned(swapped(x)))))


def _reordered(x: Node, move: Callable[[Array], Array]) -> Node:
    """Rearrange the entries with ``move``, which must be its own inverse."""
    return Node(x.terms.moved(move), (x, lambda g: _reordered(g, move)))


def _along_first_axis(x: Node) -> Node:
    m, logits = x.m, floats(x.value)
    peaks = np.maximum.accumulate(logits)
    earlier = np.concatenate([np.full_like(peaks[:1], -np.inf), peaks[:-1]])

    def summed(node: Node, backwards: bool) -> Node:
        terms = _running_sums(node.terms, peaks, backwards)
        return Node(terms, (node, lambda g: summed(g, not backwards)))

    e: Node = Node(may_vanish(_exp_of_gap(m, logits, peaks)), (x, lambda g: g * e))
    inverse = reciprocal(summed(e, False))
    rest = _running_sums(_exp_of_gap(m, np.minimum(logits, earlier), peaks), peaks, False)
    value = term(m, m.array(peaks)) + term(m, m.log1p(rest.value), rest.slack)
    return Node(value, (x, lambda g: e * summed(g * inverse, True)))


def _exp_of_gap(m: Arithmetic, x: Array, peaks: Array) -> Terms:
    gaps = m.array(x) - m.array(np.where(peaks == -np.inf, 0, peaks))
    return term(m, m.exp(gaps), exponent_slack(gaps))


def _running_sums(terms: Terms, peaks: Array, backwards: bool) -> Terms:
    """Running sums by doubling. Each term is rescaled from its own peak to that of the sum."""
    m, reach = terms.m, 1
    while reach < len(peaks):
        early, late = slice(None, -reach), slice(reach, None)
        source, target = (late, early) if backwards else (early, late)
        decay = _exp_of_gap(m, peaks[early], peaks[late])

        def placed(values: Array, target: slice = target) -> Array:
            result = np.zeros(peaks.shape, values.dtype)
            result[target] = values
            return result

        part = terms.moved(lambda a, source=source: a[source])  # type: ignore[misc]
        moving = part * may_vanish(decay)
        moving.slack = part.slack + decay.slack
        terms, reach = terms + moving.moved(placed), 2 * reach
    return terms
