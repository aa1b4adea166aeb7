"""Traces a formula without opening the ops that it applies, so that each keeps its own rule."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from arrayops._base.typing import Array
from arrayops._formula.graph import Graph, Node, Operand, Tracer, Value, trace
from arrayops._formula.primitives import Formula, Kind, Math, Numbers

_ONE = Node("constant", "float", detail=(1.0).hex())


class OpCall(NamedTuple):
    op: Any
    names: tuple[str, ...]
    """The operands that the node's arguments stand for."""
    constants: tuple[tuple[str, Any], ...]

    def __repr__(self) -> str:
        return repr((self.op.key, self.names, self.constants))

    def operands(self, args: Sequence[Array]) -> dict[str, Any]:
        return dict(zip(self.names, args, strict=True), **dict(self.constants))


class CallTracer(Tracer):
    def apply(self, op: Any, /, **operands: Any) -> Array:
        args = {
            name: self._as_value(x, False)
            for name, x in operands.items()
            if isinstance(x, Value) or (type(x) is float and name not in op.constants)
        }
        constants = tuple((name, x) for name, x in operands.items() if name not in args)
        in_row = not op.reduces and any(x.node.in_row for x in args.values())
        indices = tuple(x.index for x in args.values())
        return self.record(Node("apply", "float", indices, OpCall(op, (*args,), constants), in_row))

    def emit(self, op: str, kind: Kind, args: Sequence[Value], detail: Any = 0) -> Array:
        if op == "multiply" and _ONE in (args[0].node, args[1].node):  # as the chain rule starts
            return args[args[0].node == _ONE]
        return super().emit(op, kind, args, detail)


def graph_of(
    xp: Math, formula: Formula, operands: Mapping[str, Any], in_row: Collection[str]
) -> Graph:
    """The graph of a formula with one value, for operands like these, without unused nodes."""
    arrays, numbers, constants = [], [], []
    for name, x in operands.items():
        if type(x) is Numbers:
            numbers.append((name, len(x)))
        elif x is None or type(x) in (str, bool):
            constants.append((name, x))
        else:
            arrays.append(Operand(name, "float", name in in_row))
    leaves = (*arrays,), (*numbers,), (*constants,)
    graph = trace(_Listed(formula), xp.working_dtype, *leaves, CallTracer)
    return graph.cut(graph.outputs, {})


class _Listed(NamedTuple):
    formula: Formula

    def __call__(self, xp: Math, /, **operands: Any) -> list[Array]:
        return [self.formula(xp, **operands)]
