"""Traces a formula into a graph of primitives.

A graph is itself a formula. So an engine rewrites one by calling it with a subclass of `Tracer`.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partialmethod
from typing import Any, ClassVar, NamedTuple

from arrayops._base.forks import cached_property
from arrayops._base.typing import Array
from arrayops._formula.primitives import (
    FUNCTIONS,
    OPERATORS,
    Formula,
    Kind,
    Math,
    Numbers,
    Signatures,
)

_SCAN_STARTS = {"max_before": -math.inf, "sum_before": 0.0}


class Node(NamedTuple):
    """One primitive, or a leaf: `load` for an array, `number` for a float option, or `constant`.

    A graph from `CallTracer` also has `apply` nodes, whose detail is an `OpCall`.
    """

    op: str
    kind: Kind
    args: tuple[int, ...] = ()
    """The indices of earlier nodes."""
    detail: Any = 0
    """Which array or number a leaf is, a constant's value, or whether a scan runs in reverse.

    A float constant is written in hex, so that -0.0 differs from 0.0 and NaN equals itself.
    """
    in_row: bool = False
    """Whether it varies along the row."""


@dataclass(frozen=True)
class Graph:
    """Nodes in an order that can be computed, and the indices of those that it returns."""

    dtype: str
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def __hash__(self) -> int:
        # Hashing every node would take longer than a small call.
        return hash((self.dtype, len(self.nodes), self.outputs))

    @cached_property
    def has_scans(self) -> bool:
        return any(node.op in _SCAN_STARTS for node in self.nodes)

    def __call__(self, xp: Math, /, **operands: Any) -> list[Array]:
        values: list[Array] = []
        last_uses = {arg: index for index, node in enumerate(self.nodes) for arg in node.args}
        for index, (op, kind, args, detail, _) in enumerate(self.nodes):
            if op == "load":
                values.append(operands[detail])
            elif op == "number":
                name, item = detail
                values.append(operands[name] if item is None else operands[name][item])
            elif op == "constant":
                values.append(xp.constant(float.fromhex(detail) if kind == "float" else detail))
            elif op == "apply":
                values.append(xp.apply(detail.op, **detail.operands([values[i] for i in args])))
            else:
                values.append(xp.call(op, *[values[arg] for arg in args], reverse=bool(detail)))
            for arg in args:
                if last_uses[arg] == index and arg not in self.outputs:
                    values[arg] = None  # an array's memory is freed as soon as possible
        return [values[index] for index in self.outputs]

    def needed(self, outputs: Iterable[int], given: Collection[int] = ()) -> list[int]:
        """These nodes and all that they are computed from, stopping at those that are given."""
        needed = set(outputs)
        for index in reversed(range(len(self.nodes))):
            if index in needed and index not in given:
                needed.update(self.nodes[index].args)
        return sorted(needed)

    def cut(self, outputs: Sequence[int], given: Mapping[int, str]) -> "Graph":
        """The part that computes these nodes. It loads each given node as the named operand."""
        renumbered = {old: new for new, old in enumerate(self.needed(outputs, given))}
        nodes = tuple(
            node._replace(op="load", args=(), detail=given[index])
            if index in given
            else node._replace(args=tuple(renumbered[arg] for arg in node.args))
            for index in renumbered
            for node in [self.nodes[index]]
        )
        return Graph(self.dtype, nodes, tuple(renumbered[index] for index in outputs))


class Value:
    """What a formula sees in place of an array while it is traced."""

    __array_ufunc__ = None  # NumPy then refuses it, and does not wrap it in an array of objects

    def __init__(self, tracer: "Tracer", node: Node, index: int) -> None:
        self.tracer, self.node, self.index = tracer, node, index

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on an operand's values; use xp.where")

    def _call(self, op: str, *others: Any, is_reflected: bool = False) -> Any:
        return self.tracer.call(op, *((*others, self) if is_reflected else (self, *others)))

    __add__ = __radd__ = partialmethod(_call, "add")
    __sub__ = partialmethod(_call, "subtract")
    __rsub__ = partialmethod(_call, "subtract", is_reflected=True)
    __mul__ = __rmul__ = partialmethod(_call, "multiply")
    __truediv__ = partialmethod(_call, "divide")
    __rtruediv__ = partialmethod(_call, "divide", is_reflected=True)
    __neg__ = partialmethod(_call, "negative")
    __abs__ = partialmethod(_call, "abs")
    __lt__ = partialmethod(_call, "less")
    __gt__ = partialmethod(_call, "less", is_reflected=True)
    __and__ = partialmethod(_call, "and")
    __or__ = partialmethod(_call, "or")
    __invert__ = partialmethod(_call, "not")

    def __eq__(self, other: object) -> Any:
        return self._call("equal", other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __le__(self, other: Any) -> Any:
        return (self < other) | (self == other)

    def __ge__(self, other: Any) -> Any:
        return (self > other) | (self == other)

    def __xor__(self, other: Any) -> Any:
        return (self | other) & ~(self & other)

    def __pow__(self, power: Any) -> Any:
        if type(power) not in (int, float) or power < 1 or power % 1:
            raise TypeError("a formula's powers are whole numbers from 1 up; use xp.pow")
        if power == 1:
            return self
        root = self ** (power // 2)
        return root * root * self if power % 2 else root * root


class Tracer(Math):
    """The `xp` that records a graph. Computing the same thing twice gives the same node."""

    primitives: ClassVar[dict[str, Signatures]] = OPERATORS | FUNCTIONS
    reductions: ClassVar[tuple[str, ...]] = ("row_sum", "row_max")
    scans: ClassVar[tuple[str, ...]] = tuple(_SCAN_STARTS)
    value_type: ClassVar[type[Value]] = Value

    def __init__(self, working_dtype: str, has_row: bool) -> None:
        super().__init__(working_dtype)
        self.has_row = has_row
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}

    def call_op(self, op: Any, arguments: Mapping[str, Any]) -> Array:
        """What an op's public function gives for traced arguments."""
        raise TypeError(f"our own formulas use {op.name} through xp.apply")

    def graph(self, outputs: Iterable[Array]) -> Graph:
        indices = tuple(self._as_value(output, False).index for output in outputs)
        return Graph(self.working_dtype, tuple(self.nodes), indices)

    def record(self, node: Node) -> Array:
        index = self._indices.setdefault(node, len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(node)
        return self.value_type(self, node, index)

    def constant(self, value: float) -> Array:
        if type(value) is int:
            return self.record(Node("constant", "int", detail=value))
        return self.record(Node("constant", "float", detail=value.hex()))

    def call(self, primitive: str, *args: Array, reverse: bool = False) -> Array:
        has_int = any(isinstance(arg, Value) and arg.node.kind == "int" for arg in args)
        values = [self._as_value(arg, has_int) for arg in args]
        kinds = tuple(value.node.kind for value in values)
        if kinds not in self.primitives[primitive]:
            wanted = " or ".join(f"({', '.join(each)})" for each in self.primitives[primitive])
            raise TypeError(f"in a formula, {primitive} takes {wanted}, not ({', '.join(kinds)})")
        return self.emit(primitive, self.primitives[primitive][kinds], values, reverse)

    def emit(self, op: str, kind: Kind, args: Sequence[Value], detail: Any = 0) -> Array:
        """Record a primitive whose arguments are checked. A subclass may record others for it."""
        in_row = any(arg.node.in_row for arg in args)
        if op in self.reductions:
            if not in_row:
                return args[0]
            in_row = False
        elif op == "spread":
            if in_row or not self.has_row:
                return args[0]
            in_row = True
        elif op == "position" or op in self.scans:
            if not self.has_row:
                return self.constant(_SCAN_STARTS.get(op, 0))
            in_row = True
        return self.record(Node(op, kind, tuple(arg.index for arg in args), detail, in_row))

    def _as_value(self, x: Any, keeps_int: bool) -> Value:
        if not isinstance(x, Value):
            if type(x) not in (float, int):
                raise TypeError(
                    f"a formula computes with its operands and Python numbers, not with a "
                    f"{type(x).__name__}"
                )
            x = self.constant(x if keeps_int else float(x))
        return x  # type: ignore[no-any-return]


class Operand(NamedTuple):
    """All that a graph depends on of an array."""

    name: str
    kind: Kind
    in_row: bool


@lru_cache(maxsize=1024)
def trace(
    formula: Formula,
    dtype: str,
    arrays: tuple[Operand, ...],
    numbers: tuple[tuple[str, int | None], ...],
    constants: tuple[tuple[str, Any], ...],
    tracer_type: type[Tracer] = Tracer,
) -> Graph:
    """The formula's graph. `numbers` has each one's name, and its length if it is `Numbers`."""
    tracer, operands = tracer_type(dtype, any(each.in_row for each in arrays)), dict(constants)
    for name, kind, in_row in arrays:
        operands[name] = tracer.record(Node("load", kind, (), name, in_row))
    for name, length in numbers:
        items = [None] if length is None else range(length)
        leaves = [tracer.record(Node("number", "float", detail=(name, item))) for item in items]
        operands[name] = leaves[0] if length is None else Numbers(leaves)
    return tracer.graph(formula(tracer, **operands))
