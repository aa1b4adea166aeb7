"""References for norms. `_cases/edges` covers rows that contain NaN or infinity."""

import numpy as np

from arrayops.conformance._reference.autodiff import Node, given
from arrayops.conformance._reference.losses import along
from arrayops.conformance._reference.rows import Axis, row_axes
from arrayops.conformance._reference.terms import Terms, may_vanish, term


def vector_norm(x: Node, axis: Axis = None, keepdims: bool = False) -> Node:
    row = _Standardised(x, axis)
    norm = Node(term(x.m, row.size), (x, lambda g: g * row.entries))
    return norm if keepdims else norm.squeeze(row.axes)


def normalize(x: Node, axis: Axis = -1) -> Node:
    return _Standardised(x, axis).entries


def cosine_similarity(x1: Node, x2: Node, axis: Axis = -1) -> Node:
    shape = np.broadcast_shapes(x1.shape, x2.shape)
    first, second = (_Standardised(x.broadcast_to(shape), axis) for x in (x1, x2))
    return (first.entries * second.entries).sum(first.axes).squeeze(first.axes)


def layer_norm(
    x: Node,
    weight: Node | None = None,
    bias: Node | None = None,
    axis: Axis = -1,
    eps: float = 1e-5,
) -> Node:
    y = _Standardised(x, axis, eps, is_centred=True).times(weight)
    return y + along(x, bias, row_axes(axis, x)) if bias else y


def rms_norm(x: Node, weight: Node | None = None, axis: Axis = -1, eps: float = 1e-6) -> Node:
    return _Standardised(x, axis, eps).times(weight)


class _Standardised:
    """A row divided by its Euclidean norm or, given ``eps``, by its root mean square."""

    def __init__(
        self, x: Node, axis: Axis, eps: float | None = None, is_centred: bool = False
    ) -> None:
        m = x.m
        self.axes, self._is_centred = row_axes(axis, x), is_centred
        self._share = given(m, m.ratio(m.array(1), 1 if eps is None else x.count(self.axes)))
        values = x.value
        if is_centred and values.size:  # Subtracting the maximum first is exact for close entries.
            values = np.asarray(values - np.max(values, self.axes, keepdims=True))
            values = values - m.sum(values, self.axes) * self._share.value
        square = m.sum(np.asarray(values * values), self.axes) * self._share.value
        self.size = m.sqrt(square + m.array(eps or 0))
        inverse = m.ratio(1, self.size)
        values = np.asarray(values * inverse)
        # An entry near the mean is a difference of terms as large as the deviation.
        sizes = np.maximum(abs(values), m.array(1)) if is_centred else abs(values)
        self.entries = Node(may_vanish(Terms(m, values, sizes)), (x, self._pull_entries))
        self._inverse = Node(may_vanish(term(m, inverse)), (x, self._pull_inverse))

    def times(self, weight: Node | None) -> Node:
        return self.entries * along(self.entries, weight, self.axes) if weight else self.entries

    def _mean(self, v: Node) -> Node:
        return v.sum(self.axes) * self._share

    def _pull_entries(self, g: Node) -> Node:
        across = g - self.entries * self._mean(g * self.entries)
        return self._inverse * (across - self._mean(g) if self._is_centred else across)

    def _pull_inverse(self, g: Node) -> Node:
        return -g * self._inverse * self._inverse * self.entries * self._share
