"""Derives an op's rule from its formula.

Each derivative is itself an op with a derived rule. So a library's autodiff never sees a formula,
and a branch that `where` discards cannot spoil a derivative of any order.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any

from arrayops._base.typing import Array
from arrayops._definition.op import Op
from arrayops._definition.options import Check
from arrayops._formula import Formula, Math, Partials, Products
from arrayops._formula.calls import graph_of
from arrayops._formula.derivatives import pulled_back, pushed_forward


def pruned(formula: Formula, in_row: Collection[str]) -> Formula:
    """The formula, less the steps that its value does not need."""
    return lambda xp, /, **operands: graph_of(xp, formula, operands, in_row)(xp, **operands)[0]


def derivative_in(name: str, formula: Formula) -> Formula:
    """The formula of an elementwise formula's partial derivative."""

    def derivative(xp: Math, /, **operands: Any) -> Array:
        graph = graph_of(xp, formula, operands, [name])
        return pulled_back(xp, graph, 1.0, name, operands, has_rows=False)

    return pruned(derivative, [name])


def elementwise_rule(
    partial_in: Callable[[str], Formula], data: tuple[str, ...], options: Mapping[str, Check]
) -> Partials:
    """The rule from the formula of the partial derivative in each array."""

    @cache
    def partial_op(name: str) -> Op:
        formula = partial_in(name)
        rule = elementwise_rule(partial(derivative_in, formula=formula), data, options)
        return Op(name="partial", data=data, options=options, value=formula, rule=rule)

    return Partials(
        lambda xp, /, **operands: {name: xp.apply(partial_op(name), **operands) for name in data}
    )


def row_rule(
    make_op: Callable[..., Op],
    formula: Formula,
    data: tuple[str, ...],
    per_row: frozenset[str],
    reduces: bool,
    gradient_in: Callable[[str], Formula] | None = None,
) -> Products:
    """The rule of a row formula. `per_row` names the arrays that have one entry for each row.

    `gradient_in` may give an array's gradient, as a formula that takes the cotangent after `xp`.
    """
    # With a space in their names, these operands differ from any of the formula's own.
    grad_name, in_row = f"grad {len(data)}", {*data} - per_row

    def op_of(value: Formula, extra: Mapping[str, bool], gives_one: bool) -> Op:
        """`extra` says, for each further array, whether it has one entry for each row."""
        arrays, ones = (*data, *extra), per_row | {name for name in extra if extra[name]}
        varying = {*arrays} - ones
        value = on_whole_rows(pruned(value, varying), varying, gives_one)
        rule = row_rule(make_op, value, arrays, ones, gives_one)
        return make_op(name="product", data=arrays, value=value, rule=rule, reduces=gives_one)

    @cache
    def gradient_op(name: str) -> Op:
        def gradient(xp: Math, /, **operands: Any) -> Array:
            grad = operands.pop(grad_name)
            if gradient_in is not None:
                return gradient_in(name)(xp, grad, **operands)
            graph = graph_of(xp, formula, operands, in_row)
            return pulled_back(xp, graph, grad, name, operands, has_rows=True)

        return op_of(gradient, {grad_name: reduces}, name in per_row)

    @cache
    def tangent_op(*names: str) -> Op:
        def tangent(xp: Math, /, **operands: Any) -> Array:
            tangents = {name: operands.pop(f"{grad_name} {name}") for name in names}
            if gradient_in is None:
                graph = graph_of(xp, formula, operands, in_row)
                return pushed_forward(xp, graph, tangents, operands)[0]
            # A gradient is linear in the cotangent, and its transpose gives the tangent.
            zero, total = xp.constant(0.0), 0.0
            operands[grad_name] = zero if reduces else xp.spread(zero)
            varying = in_row if reduces else {*in_row, grad_name}
            for name, v in tangents.items():
                graph = graph_of(xp, gradient_op(name).value, operands, varying)
                total = total + pulled_back(xp, graph, v, grad_name, operands, has_rows=True)
            return total

        return op_of(tangent, {f"{grad_name} {name}": name in per_row for name in names}, reduces)

    def vjp(xp: Math, grad: Array, /, **operands: Any) -> dict[str, Array]:
        operands[grad_name] = grad
        return {name: xp.apply(gradient_op(name), **operands) for name in data}

    def jvp(xp: Math, tangents: Mapping[str, Array], /, **operands: Any) -> Array:
        operands |= {f"{grad_name} {name}": v for name, v in tangents.items()}
        return xp.apply(tangent_op(*tangents), **operands)

    return Products(vjp, jvp)


def on_whole_rows(formula: Formula, in_row: Collection[str], reduces: bool) -> Formula:
    """The formula, with these arrays broadcast along the row, so that a sum counts every entry."""

    def spread(xp: Math, /, **operands: Any) -> Array:
        operands |= {name: xp.spread(operands[name]) for name in in_row}
        value = formula(xp, **operands)
        # The product is a new array, where the value may be an input or a view.
        return xp.call("multiply", value if reduces else xp.spread(value), 1.0)

    return spread
