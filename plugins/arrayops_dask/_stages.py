"""Rewrites a job's graph for rows that lie across blocks, and cuts it into stages.

Each sum, maximum and scan along the row gets a node, `across`, that combines what the blocks found.
A stage is all that a block can compute before it needs the next such node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from arrayops.plugin import MAX, SUM, Array, Graph, Kind, Math, Node, Reducer, Tracer, Value


@dataclass(frozen=True)
class CrossBlockScan:
    """A formula that scans one entry for each block, to find the state that reaches each."""

    primitive: str
    reverse: bool

    def __call__(self, xp: Math, **entries: Array) -> tuple[Array]:
        return (xp.call(self.primitive, *entries.values(), reverse=self.reverse),)


def for_blocks(graph: Graph, is_split: bool) -> Graph:
    """The graph as a block runs it.

    It also takes the number `row_size` and, if rows are split, the arrays `block_start` and
    `block_last`: the position of each block in the row, and that of its last entry in the block.
    """
    tracer = _BlockTracer(graph.dtype, any(node.in_row for node in graph.nodes), is_split)
    operands: dict[str, Any] = {}
    for node in graph.nodes:
        if node.op == "load":
            operands[node.detail] = tracer.record(node)
        elif node.op == "number" and node.detail[1] is None:
            operands[node.detail[0]] = tracer.record(node)
        elif node.op == "number":
            operands.setdefault(node.detail[0], []).append(tracer.record(node))
    return tracer.graph(graph(tracer, **operands))


def rounds(graph: Graph) -> list[list[int]]:
    """The `across` nodes that the outputs need. Those of one round need only earlier rounds."""
    depths: dict[int, int] = {}
    found: dict[int, list[int]] = {}
    for index in graph.needed(graph.outputs):
        node = graph.nodes[index]
        depths[index] = max((depths[arg] for arg in node.args), default=0) + (node.op == "across")
        if node.op == "across":
            found.setdefault(depths[index], []).append(index)
    return [found[depth] for depth in sorted(found)]


class _BlockTracer(Tracer):
    _REDUCERS: ClassVar[dict[str, Reducer]] = {"row_sum": SUM, "row_max": MAX}

    def __init__(self, working_dtype: str, has_row: bool, is_split: bool) -> None:
        super().__init__(working_dtype, has_row)
        self._is_split = is_split

    def emit(self, op: str, kind: Kind, args: Sequence[Value], detail: Any = 0) -> Array:
        if op == "row_size":
            return self.record(Node("number", "float", detail=("row_size", None)))
        if self._is_split and op == "sum_before":
            return self._sum_before(args[0], args[1], detail)
        within = super().emit(op, kind, args, detail)
        if not self._is_split:
            return within
        if op == "position":
            return within + self.record(Node("load", "int", detail="block_start"))
        if op == "max_before":
            earlier = self._across(CrossBlockScan(op, detail), self._in_block("row_max", *args))
            return self.where(within > earlier, within, earlier)
        return self._across(self._REDUCERS[op], within) if op in self._REDUCERS else within

    def _in_block(self, op: str, *args: Value, reverse: bool = False) -> Array:
        return super().emit(op, "int" if op == "position" else "float", args, reverse)

    def _across(self, how: Reducer | CrossBlockScan, *parts: Value) -> Array:
        return self.record(Node("across", "float", tuple(part.index for part in parts), how))

    def _sum_before(self, decay: Array, term: Array, reverse: bool) -> Array:
        here, end = self._in_block("position"), self.record(Node("load", "int", (), "block_last"))
        first, last = [here == 0, here == end][:: -1 if reverse else 1]

        def arriving(start: Array, term: Array) -> Array:
            """The sum that reaches each entry, if `start` reaches the block."""
            entered = self.where(first, decay * start + term, term)
            scanned = self._in_block("sum_before", decay, entered, reverse=reverse)
            return self.where(first, start, scanned)

        def leaving(start: float, term: Array) -> Array:
            at_last = self.where(last, decay * arriving(start, term) + term, 0.0)
            return self._in_block("row_sum", at_last)

        # A whole block acts on the sum as a single entry does, with one decay and one term.
        scan = CrossBlockScan("sum_before", reverse)
        return arriving(self._across(scan, leaving(1.0, 0.0), leaving(0.0, term)), term)
