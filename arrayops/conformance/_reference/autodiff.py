"""Reverse-mode differentiation of reference formulas, to any order.

The chain rule runs on `Terms`, so each derivative comes with the sizes of the terms in its sum.
Forward mode needs no code: a gradient is linear in its cotangent, and differentiating it in that
cotangent gives the tangent.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from arrayops.conformance._reference.arithmetic import Arithmetic, Axes
from arrayops.conformance._reference.formats import Array
from arrayops.conformance._reference.terms import Terms, term

Shape = tuple[int, ...]
Pullback = Callable[["Node"], "Node"]


class Node:
    """An exact array, with a pullback to each node that it was computed from."""

    def __init__(self, terms: Terms, *sources: tuple["Node", Pullback]) -> None:
        self.terms = terms
        self.sources = sources
        self.m = terms.m
        self.value: Array = terms.value
        self.shape: Shape = terms.value.shape

    def __neg__(self) -> "Node":
        return Node(-self.terms, (self, lambda g: -g))

    def __add__(self, other: "Node") -> "Node":
        return Node(self.terms + other.terms, (self, lambda g: g), (other, lambda g: g))

    def __sub__(self, other: "Node") -> "Node":
        return self + -other

    def __mul__(self, other: "Node") -> "Node":
        product = self.terms * other.terms
        return Node(product, (self, lambda g: g * other), (other, lambda g: g * self))

    def reshape(self, shape: Shape) -> "Node":
        reshaped = self.terms.moved(lambda a: a.reshape(shape))
        return Node(reshaped, (self, lambda g: g.reshape(self.shape)))

    def broadcast_to(self, shape: Shape) -> "Node":
        return Node(self.terms.moved(lambda a: np.broadcast_to(a, shape)), (self, lambda g: g))

    def only(self, kept: Array) -> "Node":
        """Set entries to 0 where ``kept`` is false, even if they are NaN or infinite."""
        masked = self.terms.moved(lambda a: np.where(kept, a, 0))
        return Node(masked, (self, lambda g: g.only(kept)))

    def sum(self, axes: Axes) -> "Node":
        """The sum along ``axes``, which stay with length 1."""
        total = self.terms.summed(lambda a: self.m.sum(a, axes))
        return Node(total, (self, lambda g: g.broadcast_to(self.shape)))

    def others(self, axes: Axes) -> "Node":
        """For each entry, the sum of the rest of its row."""
        rest = self.terms.summed(lambda a: self.m.others(a, axes))
        return Node(rest, (self, lambda g: g.others(axes)))

    def count(self, axes: Axes) -> int:
        """How many entries a sum along ``axes`` has."""
        return math.prod(self.shape[axis] for axis in axes) * self.m.repeats(self.shape, axes)

    def squeeze(self, axes: Axes) -> "Node":
        return self.reshape(np.squeeze(self.value, axes).shape)


def given(m: Arithmetic, values: Array | float) -> Node:
    """An input, taken exactly as it is."""
    return Node(term(m, m.array(values)))


def as_node(m: Arithmetic, value: Node | Array | float) -> Node:
    return value if isinstance(value, Node) else given(m, value)


def reciprocal(x: Node) -> Node:
    """1 / x, or 0 at 0."""
    inverse = x.m.ratio(1, x.value)
    return function_of(x, [term(x.m, each) for each in (inverse, -(inverse**2), 2 * inverse**3)])


def difference(x: Node, y: Node) -> Node:
    """x - y for exact inputs. It counts as one term, so cancellation earns no allowance."""
    return Node(term(x.m, x.value - y.value), (x, lambda g: g), (y, lambda g: -g))


def function_of(x: Node, derivatives: Sequence[Terms]) -> Node:
    """An elementwise function of ``x``, from its value and its successive derivatives there."""
    return Node(derivatives[0], (x, lambda g: g * function_of(x, derivatives[1:])))


def gradients(seeds: Sequence[tuple[Node, Node]], inputs: Sequence[Node]) -> list[Node]:
    """Pull each (output, cotangent) of ``seeds`` back to ``inputs``, and add up what arrives."""
    arrived: dict[Node, Node] = {}

    def send(node: Node, cotangent: Node) -> None:
        cotangent = _undo_broadcast(cotangent, node.shape)
        arrived[node] = arrived[node] + cotangent if node in arrived else cotangent

    for output, cotangent in seeds:
        send(output, cotangent)
    path = _between(inputs, [output for output, _ in seeds])
    for node in reversed(path):
        for source, pullback in node.sources:
            if source in path:
                send(source, pullback(arrived[node]))
    return [arrived.get(x) or given(x.m, np.zeros(x.shape)) for x in inputs]


def _between(inputs: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, None]:
    """The nodes on a path from an input to an output, each after its sources."""
    path: dict[Node, None] = {}
    seen: set[Node] = set()

    def visit(node: Node) -> None:
        if node in seen:
            return
        seen.add(node)
        for source, _ in node.sources:
            visit(source)
        if node in inputs or any(source in path for source, _ in node.sources):
            path[node] = None

    for output in outputs:
        visit(output)
    return path


def _undo_broadcast(cotangent: Node, shape: Shape) -> Node:
    if cotangent.shape == shape:
        return cotangent
    padded = (1,) * (len(cotangent.shape) - len(shape)) + shape
    stretched = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return cotangent.sum(stretched).reshape(shape)
