"""Runs a formula once on stand-ins, and keeps the graph."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from arrayops._op import Op
from arrayops._types import SMALLEST_NORMAL
from arrayops_fused import _functions
from arrayops_fused._graph import Graph, Node, Value, where


class Operand(NamedTuple):
    name: str
    is_mask: bool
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
    numbers: tuple[str, ...],
    constants: tuple[tuple[str, Any], ...],
) -> Trace:
    graph = Graph(dtype)
    operands = dict(constants)
    for index, (name, is_mask, in_row) in enumerate(arrays):
        operands[name] = graph.add(Node("load", "bool" if is_mask else "float", (), index, in_row))
    for index, name in enumerate(numbers):
        operands[name] = graph.add(Node("number", "float", detail=index))
    values = formula(_TracingMath(graph), **operands)
    return Trace(dtype, graph.nodes, tuple(value.index for value in values))


class _TracingMath:
    """`Math` on a graph's values."""

    abs = staticmethod(abs)
    exp = staticmethod(_functions.exp)
    expm1 = staticmethod(_functions.expm1)
    log = staticmethod(_functions.log)
    log1p = staticmethod(_functions.log1p)
    round = staticmethod(_functions.nearest_integer)
    tanh = staticmethod(_functions.tanh)
    where = staticmethod(where)

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.smallest_normal = SMALLEST_NORMAL[graph.dtype]

    def sqrt(self, x: Value) -> Value:
        return self._graph.apply("sqrt", "float", x)

    def isnan(self, x: Value) -> Value:
        return x != x

    def isinf(self, x: Value) -> Value:
        return abs(x) == math.inf

    def isfinite(self, x: Value) -> Value:
        return abs(x) < math.inf

    def row_sum(self, x: Value) -> Value:
        return self._graph.apply("sum", "float", x) if x.node.in_row else x

    def row_max(self, x: Value) -> Value:
        return self._graph.apply("max", "float", x) if x.node.in_row else x

    def nonpositive(self, x: Value) -> Value:
        promised = self._graph.add(x.node)
        promised.known_to_be = "nonpositive"
        return promised

    def apply(self, step: Op, **operands: Any) -> Any:
        return step.value(self, **operands)
