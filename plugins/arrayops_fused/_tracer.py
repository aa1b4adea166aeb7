"""Runs a formula once on stand-ins, and keeps the graph."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import count, islice
from typing import Any, NamedTuple

from arrayops._base.dtypes import SMALLEST_NORMAL
from arrayops._definition.op import Op
from arrayops._formula.graph import Graph, Kind, Node, Value, where
from arrayops_fused import _functions


class Operand(NamedTuple):
    name: str
    kind: Kind
    in_row: bool


class Trace(NamedTuple):
    dtype: str
    nodes: tuple[Node, ...]
    values: tuple[int, ...]
    """The nodes that the formula returned."""


@lru_cache(maxsize=1024)
def trace(
    formula: Callable[..., Any],
    dtype: str,
    arrays: tuple[Operand, ...],
    numbers: tuple[tuple[str, int | None], ...],
    constants: tuple[tuple[str, Any], ...],
    summed: tuple[bool, ...],
) -> Trace:
    """`numbers` has each one's name and, if it is `Numbers`, their count.

    `summed` says of each value whether only its sum along the row is wanted.
    """
    graph = Graph(dtype)
    operands = dict(constants)
    for index, (name, kind, in_row) in enumerate(arrays):
        operands[name] = graph.add(Node("load", kind, (), index, in_row))
    leaves = (graph.add(Node("number", "float", detail=index)) for index in count())
    for name, size in numbers:
        operands[name] = next(leaves) if size is None else tuple(islice(leaves, size))
    xp = _TracingMath(graph, any(each.in_row for each in arrays))
    values = [
        xp.row_sum(value) if is_summed else value
        for value, is_summed in zip(formula(xp, **operands), summed, strict=True)
    ]
    return Trace(dtype, graph.nodes, tuple(value.index for value in values))


class _TracingMath:
    """`Math` on a graph's values."""

    abs = staticmethod(abs)
    exp = staticmethod(_functions.exp)
    expm1 = staticmethod(_functions.expm1)
    gaussian = staticmethod(_functions.gaussian)
    log = staticmethod(_functions.log)
    log1p = staticmethod(_functions.log1p)
    round = staticmethod(_functions.nearest_integer)
    tanh = staticmethod(_functions.tanh)
    where = staticmethod(where)

    def __init__(self, graph: Graph, has_row: bool) -> None:
        self._graph, self._has_row = graph, has_row
        self.working_dtype, self.smallest_normal = graph.dtype, SMALLEST_NORMAL[graph.dtype]

    @property
    def row_size(self) -> Value:
        return self._graph.add(Node("row_size", "float"))

    @property
    def position(self) -> Value:
        graph = self._graph
        return (
            graph.add(Node("position", "int", in_row=True))
            if self._has_row
            else graph.value(0, "int")
        )

    def sqrt(self, x: Value) -> Value:
        return self._graph.apply("sqrt", "float", x)

    def isnan(self, x: Value) -> Value:
        return x != x

    def isinf(self, x: Value) -> Value:
        return abs(x) == math.inf

    def isfinite(self, x: Value) -> Value:
        return abs(x) < math.inf

    def row_sum(self, x: Value) -> Value:
        if not x.node.in_row:
            return x
        if x.known_to_be == "in [0, 1]":  # a peak's 1 would absorb the small terms that follow it
            is_one = x == 1.0
            return self.row_sum(where(is_one, 1.0, -0.0)) + self.row_sum(where(is_one, -0.0, x))
        factors = self._graph.factors(x)
        return self._graph.apply("dot" if factors else "sum", "float", *factors or [x])

    def row_max(self, x: Value) -> Value:
        return self._graph.apply("max", "float", x) if x.node.in_row else x

    def spread(self, x: Value) -> Value:
        if x.node.in_row or not self._has_row:
            return x
        return self._graph.add((x + -0.0).node._replace(in_row=True))

    def max_before(self, x: Value, reverse: bool) -> Value:
        return self._scan("max_before", [x], reverse, -math.inf)

    def sum_before(self, decay: Value, term: Value, reverse: bool) -> Value:
        return self._scan("sum_before", [decay, term], reverse, 0.0)

    def _scan(self, op: str, args: list[Value], reverse: bool, start: float) -> Value:
        if not self._has_row:
            return self._graph.value(start)
        return self._graph.add(Node(op, "float", tuple(x.index for x in args), reverse, True))

    def minus_abs(self, x: Value) -> Value:
        return self.nonpositive(-abs(x))

    def nonpositive(self, x: Value) -> Value:
        promised = self._graph.add(x.node)
        promised.known_to_be = "nonpositive"
        return promised

    def apply(self, step: Op, **operands: Any) -> Any:
        return step.value(self, **operands)
