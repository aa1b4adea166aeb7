"""A formula as a graph, which can be cut wherever a row's blocks have to meet."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, partialmethod
from typing import Any, NamedTuple

from arrayops._base.dtypes import SMALLEST_NORMAL, Array
from arrayops._definition.op import Op
from arrayops._formula.primitives import Formula, Job, Math, Numbers, row_total


class Node(NamedTuple):
    kind: str
    """One of operand, constant, position, operator, function and meeting."""
    detail: Any = None
    args: tuple[int, ...] = ()
    in_row: bool = False


class Meeting(NamedTuple):
    """A job on arrays that have one entry for each block of a row."""

    formula: Formula
    reverse: bool | None = None
    """If it is a scan, which gives each block an entry of its own, its direction."""


def _row_peak(xp: Math, terms: Array) -> tuple[Array]:
    return (xp.row_max(terms),)


def _earlier_peak(xp: Math, terms: Array, reverse: bool) -> tuple[Array]:
    return (xp.max_before(terms, reverse),)


def _earlier_sum(xp: Math, terms: Array, decay: Array, reverse: bool) -> tuple[Array]:
    return (xp.sum_before(decay, terms, reverse),)


@dataclass(frozen=True)
class Stage:
    """The formula of some nodes. It takes each meeting that they need as an operand."""

    nodes: tuple[tuple[int, Node], ...]
    outputs: tuple[int, ...]

    def __call__(self, xp: Math, /, **operands: Any) -> Sequence[Array]:
        values: dict[int, Any] = {}
        last_use = {arg: index for index, node in self.nodes for arg in node.args}
        for index, (kind, detail, args, _) in self.nodes:
            if kind == "operand":
                name, item = detail
                values[index] = operands[name] if item is None else operands[name][item]
            elif kind == "constant":
                values[index] = float.fromhex(detail) if isinstance(detail, str) else detail
            elif kind == "position":
                values[index] = xp.position
            else:
                function = getattr(operator if kind == "operator" else xp, detail)
                values[index] = function(*[values[arg] for arg in args])
            for arg in {arg for arg in args if last_use[arg] == index} - {*self.outputs}:
                del values[arg]  # on the portable path, each is as large as a block
        return [values[index] for index in self.outputs]


class Value:
    """What a formula sees in place of an array."""

    def __init__(self, graph: "Graph", index: int) -> None:
        self.graph, self.index = graph, index

    def _operate(self, name: str, *others: Any, is_reflected: bool = False) -> "Value":
        args = (*others, self) if is_reflected else (self, *others)
        return self.graph.call("operator", name, *args)


for _name in ("add", "sub", "mul", "truediv", "and", "or", "lt", "gt", "eq", "ne", "neg", "invert"):
    setattr(Value, f"__{_name}__", partialmethod(Value._operate, f"__{_name}__"))
for _name in ("add", "sub", "mul", "truediv"):
    setattr(
        Value, f"__r{_name}__", partialmethod(Value._operate, f"__{_name}__", is_reflected=True)
    )


class Graph:
    """`Math` that only takes notes. If rows are split, each sum, maximum and scan has a meeting.

    Its own operands are `row_size`, and each block's `block_start` and `block_last` position.
    """

    def __init__(self, job: Job, is_split: bool) -> None:
        self.working_dtype, self.smallest_normal = job.dtype, SMALLEST_NORMAL[job.dtype]
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}
        self._is_split = is_split
        self._has_row = any(job.shape[axis] != 1 for axis in job.axes)
        operands: dict[str, Any] = {
            name: self._operand(name, in_row=any(x.shape[axis] != 1 for axis in job.axes))
            for name, x in job.arrays.items()
        }
        for name, number in job.numbers.items():
            items = range(len(number)) if type(number) is Numbers else None
            operands[name] = (
                Numbers(self._operand(name, i) for i in items) if items else self._operand(name)
            )
        self.outputs = [value.index for value in job.formula(self, **operands, **job.constants)]

    def stage(self, outputs: Sequence[int]) -> Stage:
        needed, nodes = set(outputs), []
        for index in range(max(outputs), -1, -1):
            node = self.nodes[index]
            if index in needed:
                is_given = node.kind == "meeting"
                nodes.append((index, Node("operand", (f"met{index}", None)) if is_given else node))
                needed.update(() if is_given else node.args)
        return Stage(tuple(reversed(nodes)), tuple(outputs))

    def rounds(self) -> list[list[int]]:
        """The meetings that the outputs need. Those of one round need only earlier rounds'."""
        depths: list[int] = []
        for node in self.nodes:
            depth = max((depths[arg] for arg in node.args), default=0)
            depths.append(depth + (node.kind == "meeting"))
        needed = set(self.outputs)
        rounds: list[list[int]] = [[] for _ in range(max(depths[index] for index in needed))]
        for index, node in reversed([*enumerate(self.nodes)]):
            if index in needed:
                needed.update(node.args)
                if node.kind == "meeting":
                    rounds[depths[index] - 1].append(index)
        return rounds

    def call(self, kind: str, detail: Any, *args: Any, in_row: bool | None = None) -> Value:
        indices = tuple(self._index_of(arg) for arg in args)
        if in_row is None:
            in_row = any(self.nodes[index].in_row for index in indices)
        node = Node(kind, detail, indices, in_row)
        if node not in self._indices:
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
        return Value(self, self._indices[node])

    def _index_of(self, x: Any) -> int:
        if not isinstance(x, Value):  # in hex, -0.0 differs from 0.0, and NaN equals itself
            x = self.call("constant", x.hex() if isinstance(x, float) else x)
        return int(x.index)

    def _operand(self, name: str, item: int | None = None, in_row: bool = False) -> Array:
        return self.call("operand", (name, item), in_row=in_row)

    # Math

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return partial(self.call, "function", name)

    @property
    def row_size(self) -> Array:
        return self._operand("row_size")

    @property
    def position(self) -> Array:
        here: Array = self.call("position", None, in_row=self._has_row)
        return here + self._operand("block_start") if self._is_split else here

    def apply(self, step: Op, **operands: Any) -> Array:
        return step.value(self, **operands)

    def spread(self, x: Value) -> Value:
        return self.call("function", "spread", x, in_row=self._has_row)

    def row_sum(self, x: Value) -> Value:
        return self._reduce("row_sum", row_total, x)

    def row_max(self, x: Value) -> Value:
        return self._reduce("row_max", _row_peak, x)

    def _reduce(self, name: str, across: Formula, x: Value) -> Value:
        if not self.nodes[x.index].in_row:
            return x
        part = self._in_block(name, x)
        return self.call("meeting", Meeting(across), part) if self._is_split else part

    def _in_block(self, name: str, x: Value) -> Value:
        return self.call("function", name, x, in_row=False)

    def max_before(self, x: Array, reverse: bool) -> Array:
        within: Array = self.call("function", "max_before", x, reverse)
        if not self._is_split:
            return within
        earlier = self.call(
            "meeting", Meeting(_earlier_peak, reverse), self._in_block("row_max", x)
        )
        return self.where(within > earlier, within, earlier)

    def sum_before(self, decay: Array, term: Array, reverse: bool) -> Array:
        if not self._is_split:
            return self.call("function", "sum_before", decay, term, reverse)
        here: Array = self.call("position", None, in_row=True)
        first, last = [here == 0, here == self._operand("block_last")][:: -1 if reverse else 1]

        def arriving(start: Any, term: Any) -> Array:
            entered = self.where(first, decay * start + term, term)
            return self.where(
                first, start, self.call("function", "sum_before", decay, entered, reverse)
            )

        def leaving(start: float, term: Any) -> Value:
            return self._in_block(
                "row_sum", self.where(last, decay * arriving(start, term) + term, 0.0)
            )

        # A whole block acts on the sum as one entry does, with a term and a decay.
        meeting = Meeting(_earlier_sum, reverse)
        return arriving(self.call("meeting", meeting, leaving(0.0, term), leaving(1.0, 0.0)), term)
