"""A formula as a graph of primitives, and the values that build one by being computed with."""

from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["float", "int", "bool"]
"""A float is of the working dtype, and an int is unsigned and as wide."""

REDUCTIONS = ("sum", "dot", "max")
SCANS = ("sum_before", "max_before")


class Node(NamedTuple):
    """One primitive. These are all that a target has to translate:

    - leaves: `load` (detail: which array), `number` (which number), `constant` (its value),
      `row_size`, `position`;
    - on floats: `add`, `subtract`, `multiply`, `divide`, `negative`, `abs`, `sqrt`, `fma`, and
      `exact_fma`, which must round once on any hardware;
    - to bools: `less`, `equal`; on bools: `and`, `or`, `not`; on any kind: `where`;
    - on ints: `equal`, `add`, `and`, `shift_left`, `shift_right`; `bitcast` to and from floats;
    - along the row: `sum`, `dot` (the sum of products), `max`, and the scans `sum_before` and
      `max_before` (whether in reverse).
    """

    op: str
    kind: Kind
    args: tuple[int, ...] = ()
    """Indices of earlier nodes."""
    detail: int | str = 0
    """A float constant is in hex, so that -0.0 differs from 0.0 and NaN equals itself."""
    in_row: bool = False
    """Whether it varies along the row."""


class Graph:
    """Nodes in the order of their making. A repeated computation gives the same node."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self._indices: dict[Node, int] = {}
        self._nodes: list[Node] = []

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(self._nodes)

    def add(self, node: Node) -> "Value":
        if self._indices.setdefault(node, len(self._nodes)) == len(self._nodes):
            self._nodes.append(node)
        return Value(self, node, self._indices[node])

    def factors(self, x: "Value") -> "list[Value]":
        """The two that make `x` if it is a product, and else none."""
        return [self.add(self._nodes[arg]) for arg in x.node.args if x.node.op == "multiply"]

    def value(self, x: "Value | float", kind: Kind = "float") -> "Value":
        if isinstance(x, Value):
            return x
        return self.add(
            Node("constant", kind, detail=float(x).hex() if kind == "float" else int(x))
        )

    def apply(self, op: str, kind: Kind, *args: "Value | float") -> "Value":
        values = [self.value(arg, "int" if kind == "int" else "float") for arg in args]
        in_row = op not in REDUCTIONS and any(value.node.in_row for value in values)
        return self.add(Node(op, kind, tuple(value.index for value in values), in_row=in_row))


class Value:
    """What a formula sees in place of an array while it is traced."""

    def __init__(self, graph: Graph, node: Node, index: int) -> None:
        self.graph, self.node, self.index = graph, node, index
        self.known_to_be: Literal["nonpositive", "in [0, 1]"] | None = None

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on an operand's values; use xp.where")

    def _apply(self, op: str, *args: "Value | float") -> "Value":
        return self.graph.apply(op, self.node.kind, *args)

    def __add__(self, other: "Value | float") -> "Value":
        # A step of Horner's rule. Other products are rounded, for they may have to cancel exactly.
        is_coefficient = not isinstance(other, Value) or other.node.op == "number"
        if is_coefficient and (factors := self.graph.factors(self)):
            return self._apply("fma", *factors, other)
        return self._apply("add", self, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self._apply("subtract", other, self)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("multiply", self, other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self._apply("divide", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Value":
        return self._apply("negative", self)

    def __abs__(self) -> "Value":
        return self._apply("abs", self)

    def __lt__(self, other: "Value | float") -> "Value":
        return self.graph.apply("less", "bool", self, other)

    def __gt__(self, other: "Value | float") -> "Value":
        return self.graph.apply("less", "bool", other, self)

    def __eq__(self, other: "Value | float") -> "Value":  # type: ignore[override]
        return self.graph.apply("equal", "bool", self, self.graph.value(other, self.node.kind))

    def __ne__(self, other: "Value | float") -> "Value":  # type: ignore[override]
        return ~(self == other)

    def __and__(self, other: "Value | int") -> "Value":
        return self._apply("and", self, other)

    def __or__(self, other: "Value") -> "Value":
        return self._apply("or", self, other)

    def __invert__(self) -> "Value":
        return self._apply("not", self)

    def __lshift__(self, places: int) -> "Value":
        return self._apply("shift_left", self, places)

    def __rshift__(self, places: int) -> "Value":
        return self._apply("shift_right", self, places)

    def bitcast(self) -> "Value":
        """A float's bits as an int, or the float that has an int's bits."""
        return self.graph.apply("bitcast", "int" if self.node.kind == "float" else "float", self)


def where(condition: Value, x: Value | float, y: Value | float) -> Value:
    return condition.graph.apply("where", "float", condition, x, y)


def fma(x: Value, y: Value | float, z: Value | float) -> Value:
    """x·y + z, rounded once where the hardware can."""
    return x.graph.apply("fma", "float", x, y, z)
