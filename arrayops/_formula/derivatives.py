"""Differentiates a graph, in forward and in reverse mode.

An op that the graph applies is differentiated by its own rule. A branch that `where` discards adds
nothing to a derivative, even if it is infinite or NaN.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from arrayops._base.typing import Array
from arrayops._formula.graph import Graph, Node
from arrayops._formula.primitives import Math, added


def _sign(xp: Math, x: Array) -> Array:
    return xp.where(x > 0.0, 1.0, xp.where(x < 0.0, -1.0, 0.0 * x))


def _in_base(xp: Math, d: Array, z: Array, x: Array, y: Array) -> Array:
    # y - 1 may be rounded, and the power would magnify that. So it is used only where z / x fails.
    is_normal = (xp.abs(z) >= xp.smallest_normal) & xp.isfinite(z) & (x != 0.0)
    return d * (y * xp.where(is_normal, z / x, xp.where(y == 0.0, 0.0, xp.pow(x, y - 1.0))))


# For each argument of an elementwise primitive: its partial derivative times d. The function is
# given xp, d, the result and the arguments.
_PARTIALS: dict[str, tuple[Callable[..., Array], ...]] = {
    "add": (lambda xp, d, *_: d, lambda xp, d, *_: d),
    "subtract": (lambda xp, d, *_: d, lambda xp, d, *_: -d),
    "multiply": (lambda xp, d, z, x, y: d * y, lambda xp, d, z, x, y: x * d),
    **dict.fromkeys(
        ["divide", "divide_bounded"],
        (lambda xp, d, z, x, y: d / y, lambda xp, d, z, x, y: -z * (d / y)),
    ),
    "negative": (lambda xp, d, *_: -d,),
    "nonpositive": (lambda xp, d, *_: d,),
    "abs": (lambda xp, d, z, x: d * _sign(xp, x),),
    "minus_abs": (lambda xp, d, z, x: xp.where(x > 0.0, -d, d),),
    "exp": (lambda xp, d, z, x: d * z,),
    "expm1": (lambda xp, d, z, x: d * xp.exp(x),),
    "exp_below": (lambda xp, d, z, *_: d * z, lambda xp, d, z, *_: -d * z),
    "gaussian": (lambda xp, d, z, x, c: -d * x * z, lambda xp, d, z, x, c: d * xp.gaussian(x, 1.0)),
    "log": (lambda xp, d, z, x: d / x,),
    "log1p": (lambda xp, d, z, x: d / (1.0 + x),),
    "sqrt": (lambda xp, d, z, x: 0.5 * d / z,),
    "pow": (_in_base, lambda xp, d, z, x, y: d * xp.where(z == 0.0, 0.0, z * xp.log(x))),
    "remainder": (lambda xp, d, *_: d, lambda xp, d, z, x, y: d * xp.round((z - x) / y)),
    "tanh": (lambda xp, d, z, x: d * (4.0 / (2.0 + xp.exp(2.0 * x) + xp.exp(-2.0 * x))),),
    "sin": (lambda xp, d, z, x: d * xp.cos(x),),
    "cos": (lambda xp, d, z, x: -d * xp.sin(x),),
    "atan": (lambda xp, d, z, x: d / (1.0 + x * x),),
}
_CHOICES = ("where", "where_rarely")


def _moving(graph: Graph, names: Collection[str]) -> set[int]:
    """The nodes that change smoothly with these operands."""
    moving: set[int] = set()
    for index, (op, kind, args, detail, _) in enumerate(graph.nodes):
        is_smooth = kind == "float" and op != "round"
        if (op == "load" and detail in names) or (is_smooth and not moving.isdisjoint(args)):
            moving.add(index)
    return moving


def every_value(xp: Math, graph: Graph, operands: Mapping[str, Any]) -> list[Array]:
    return replace(graph, outputs=(*range(len(graph.nodes)),))(xp, **operands)


def _is_by_row(node: Node) -> bool:
    return node.op == "apply" and node.detail.op.has_rows


def _times_partial(
    xp: Math, node: Node, at: int, d: Array, result: Array, args: Sequence[Array]
) -> Array:
    """d times the partial derivative in argument `at`. The node is no `where`."""
    if node.op == "apply":
        call = node.detail
        return call.op.rule.vjp(xp, d, **call.operands(args))[call.names[at]]
    if node.op == "row_max":  # entries that tie share the derivative
        is_peak = args[0] == result
        count = xp.row_sum(xp.where(is_peak, 1.0, 0.0))
        return xp.where(is_peak, d / count, xp.where(count == 0.0, math.nan, 0.0))
    if node.op in ("row_sum", "spread"):
        return d
    return _PARTIALS[node.op][at](xp, d, result, *args)


def pushed_forward(
    xp: Math, graph: Graph, tangents: Mapping[str, Array], operands: Mapping[str, Any]
) -> list[Array]:
    """The tangent of each of the graph's values. `xp` is a tracer."""
    values, found = every_value(xp, graph, operands), dict[int, Array]()
    for index in sorted(_moving(graph, tangents)):
        node = graph.nodes[index]
        args = [values[arg] for arg in node.args]
        given = {at: found[arg] for at, arg in enumerate(node.args) if arg in found}
        if node.op == "load":
            tangent = tangents[node.detail]
        elif node.op in _CHOICES:
            tangent = xp.call(node.op, args[0], given.get(1, 0.0), given.get(2, 0.0))
        elif _is_by_row(node):
            named = {node.detail.names[at]: d for at, d in given.items()}
            tangent = node.detail.op.rule.jvp(xp, named, **node.detail.operands(args))
        else:
            terms = (
                _times_partial(xp, node, at, d, values[index], args) for at, d in given.items()
            )
            tangent = added(terms)
            tangent = xp.row_sum(tangent) if node.op in ("row_sum", "row_max") else tangent
        found[index] = xp.spread(tangent) if node.in_row else tangent
    return [found.get(index, 0.0) for index in graph.outputs]


class _Cotangent(NamedTuple):
    value: Array
    is_used: Array | None = None
    """Where the node reaches the result, if not everywhere. Elsewhere the value may be NaN."""

    def masked(self, xp: Math) -> Array:
        return self.value if self.is_used is None else xp.where(self.is_used, self.value, 0.0)

    def plus(self, xp: Math, other: "_Cotangent") -> "_Cotangent":
        if self.is_used is other.is_used:
            return _Cotangent(self.value + other.value, self.is_used)
        is_everywhere = self.is_used is None or other.is_used is None
        is_used = None if is_everywhere else xp.call("or", self.is_used, other.is_used)
        return _Cotangent(self.masked(xp) + other.masked(xp), is_used)

    def is_used_in_row(self, xp: Math) -> Array | None:
        if self.is_used is None:
            return None
        return xp.row_max(xp.where(self.is_used, 1.0, 0.0)) > 0.0


def pulled_back(
    xp: Math, graph: Graph, grad: Array, name: str, operands: Mapping[str, Any], has_rows: bool
) -> Array:
    """The gradient in one operand, given the cotangent of the graph's value. `xp` is a tracer."""
    values, moving = every_value(xp, graph, operands), _moving(graph, [name])
    found = {graph.outputs[0]: _Cotangent(grad * xp.constant(1.0))}
    for index in sorted(moving, reverse=True):
        if index not in found:
            continue
        node, cotangent = graph.nodes[index], found[index]
        if node.op == "load":
            return cotangent.masked(xp)
        args = [values[arg] for arg in node.args]
        for at, arg in enumerate(node.args):
            if arg in moving:
                part = _passed_on(xp, node, at, cotangent, values[index], args)
                if has_rows and node.in_row and not graph.nodes[arg].in_row:
                    # A row's own value gets the sum over all the entries that use it.
                    terms = part.masked(xp) if _is_by_row(node) else xp.spread(part.masked(xp))
                    part = _Cotangent(xp.row_sum(terms), part.is_used_in_row(xp))
                found[arg] = found[arg].plus(xp, part) if arg in found else part
    return 0.0


def _passed_on(
    xp: Math, node: Node, at: int, cotangent: _Cotangent, result: Array, args: Sequence[Array]
) -> _Cotangent:
    value, is_used = cotangent
    if node.op in _CHOICES:
        is_chosen = args[0] if at == 1 else ~args[0]
        return _Cotangent(value, is_chosen if is_used is None else is_used & is_chosen)
    if _is_by_row(node):  # any entry of its result may depend on the whole row
        value, is_used = cotangent.masked(xp), cotangent.is_used_in_row(xp)
        value = xp.spread(value) if node.in_row else value
    elif node.op == "row_max":
        is_peak = ~(args[0] < result)
        is_used = is_peak if is_used is None else is_used & is_peak
    return _Cotangent(_times_partial(xp, node, at, value, result, args), is_used)
