"""Lowers a job's graph to the primitives that hardware has.

What is left are the operators, `abs`, `sqrt`, `where`, the C library's functions, the primitives
along the row, and those that `_Lowering` adds. A target translates only these.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import count, islice
from typing import Any

from arrayops.plugin import Array, Graph, Job, Kind, Node, Tracer
from arrayops_fused._functions import FUNCTIONS, KernelValue

_ON_INTS: Any = {("int", "int"): "int"}
_PRODUCT_AND_SUM: Any = {("float", "float", "float"): "float"}
_ZERO = Node("constant", "float", detail=(0.0).hex())


class _Lowering(Tracer):
    primitives = Tracer.primitives | {
        "fma": _PRODUCT_AND_SUM,  # x·y + z, rounded once where the hardware can
        "product_error": _PRODUCT_AND_SUM,  # x·y - z exactly, where z is x·y rounded
        "row_dot": {("float", "float"): "float"},  # the sum of products along the row
        # An int is unsigned, and as wide as a float.
        "bitcast": {("float",): "int", ("int",): "float"},
        "and": {("bool", "bool"): "bool", **_ON_INTS},
        "shift_left": _ON_INTS,
        "shift_right": _ON_INTS,
    }
    reductions = (*Tracer.reductions, "row_dot")
    value_type = KernelValue

    def emit(self, op: str, kind: Kind, args: Sequence[Any], detail: Any = 0) -> Array:
        if op in FUNCTIONS:
            return FUNCTIONS[op](*args)
        x = args[0] if args else None
        # Only a step of Horner's rule becomes an fma. Other products are rounded, since two of them
        # may have to cancel exactly.
        if op == "add" and args[1].node.op in ("constant", "number") and self._factors(x):
            return self.call("fma", *self._factors(x), args[1])
        if op == "row_sum" and args[0].node.in_row:
            return self._sum(args[0])
        if op == "spread" and self.has_row and not args[0].node.in_row:
            return self.record((args[0] + -0.0).node._replace(in_row=True))
        if op == "where" and args[0].only_if is not None and args[0].node.in_row:
            # A guard against a row's infinite value costs nothing in the other rows.
            return self.where_rarely(args[0].only_if, super().emit(op, kind, args), args[2])
        result = super().emit(op, kind, args, detail)
        if op == "and":
            result.only_if = args[1].only_if if args[0].only_if is None else args[0].only_if
        return result

    def _sum(self, x: KernelValue) -> Array:
        if x.known_to_be == "in [0, 1]":
            # Once a running sum holds a peak's 1, smaller terms round away. So ones are kept apart.
            is_one = x == 1.0
            ones = self.row_sum(self.where(is_one, x, 0.0))
            return ones + self.row_sum(self.where(is_one, 0.0, x))
        if x.node.op == "where":
            # A sum starts at 0, so it is the same with -0. Adding that is a masked addition.
            condition, *choices = (self.record(self.nodes[arg]) for arg in x.node.args)
            x = self.where(condition, *[-0.0 if c.node == _ZERO else c for c in choices])
        factors = self._factors(x)
        return super().emit("row_dot" if factors else "row_sum", "float", factors or [x])

    def _factors(self, x: Any) -> list[Array]:
        """The two values that `x` is the product of, or none if it is no product."""
        return [self.record(self.nodes[arg]) for arg in x.node.args if x.node.op == "multiply"]


REDUCTIONS, SCANS = _Lowering.reductions, _Lowering.scans


@lru_cache(maxsize=1024)
def lowered(
    job: Job, dtypes: tuple[str, ...], in_row: tuple[bool, ...], summed: tuple[bool, ...]
) -> Graph:
    """The job's graph, whose leaves are numbered in the order of a kernel's arguments.

    `dtypes` and `in_row` describe the operands, and `summed` says which results sum along the row.
    Leave the job's shapes empty, so that every size finds the same graph.
    """
    graph, xp = job.graph(dtypes, in_row), _Lowering(job.dtype, any(in_row))
    loads = (node for node in graph.nodes if node.op == "load")
    operands = {node.detail: xp.record(node._replace(detail=i)) for i, node in enumerate(loads)}
    numbers = (xp.record(Node("number", "float", detail=index)) for index in count())
    for name, length in job.numbers:
        operands[name] = next(numbers) if length is None else [*islice(numbers, length)]
    values = zip(graph(xp, **operands), summed, strict=True)
    return xp.graph([xp.row_sum(value) if is_summed else value for value, is_summed in values])
