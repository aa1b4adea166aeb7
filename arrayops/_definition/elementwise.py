"""Makes an elementwise op from its formula, and from those of its derivatives if they are given.

Each derivative is computed from the input, never from a rounded result. In the formula of a value,
give the branch that `where` discards a harmless input: `torch.export` differentiates that formula
itself, and would multiply an infinity there by 0.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from arrayops._base.typing import Array
from arrayops._definition.derived import derivative_in, elementwise_rule, pruned
from arrayops._definition.op import Bounds, Op, fields_of
from arrayops._definition.options import Check
from arrayops._formula import Formula, LargePartial, Math, Partials


def elementwise(
    formula: Formula,
    /,
    *,
    derivative: Formula | None = None,
    second_derivative: Formula | None = None,
    is_near_pole: Formula | None = None,
    family: type[Op] = Op,
    **fields: Any,
) -> Op:
    """The op of a formula. `fields` are those of `Op`, and `fields_of` gives the usual ones.

    `derivative` takes the formula's operands, and returns the partial derivative in each array, as
    a tuple if there are several. A derivative that is not given is derived from the one before it,
    which may lose digits in the tails.

    The other two are for an op of x alone. Where its derivative grows as 1/x, `is_near_pole` says
    whether x is so small that the derivative might overflow.
    """
    fields = fields_of(formula, fields)
    data, options = fields["data"], fields["options"]
    if derivative and second_derivative:
        fields["rule"] = _rule_of_one(derivative, second_derivative, is_near_pole, options)
    elif derivative:
        fields["rule"] = elementwise_rule(
            lambda name: pruned(one_of_several(derivative, data, name), data), data, options
        )
    elif "rule" not in fields:
        fields["rule"] = elementwise_rule(partial(derivative_in, formula=formula), data, options)
    return family(**fields)


def one_of_several(formula: Formula, names: tuple[str, ...], name: str) -> Formula:
    """The value for one name, of a formula that has a value for each."""
    if len(names) == 1:
        return formula
    return lambda *args, **operands: formula(*args, **operands)[names.index(name)]


def _rule_of_one(
    slope: Formula, curvature: Formula, is_near_pole: Formula | None, options: Mapping[str, Check]
) -> Partials:
    def flushed_curvature(xp: Math, **operands: Any) -> Mapping[str, Array]:
        # The smallest subnormal numbers can be off by a factor of 2, which a large cotangent would
        # carry into the normal range. So they become 0.
        exact = curvature(xp, **operands)
        is_tiny = xp.abs(1024.0 * exact) < xp.smallest_normal
        return {"x": xp.where(is_tiny & (exact != 0.0), 0.0, exact)}

    slope_op = Op(name="slope", options=options, value=slope, rule=Partials(flushed_curvature))

    def partials(xp: Math, x: Array, **rest: Any) -> Mapping[str, Array | LargePartial]:
        if is_near_pole is None:
            return {"x": xp.apply(slope_op, x=x, **rest)}
        root = xp.where(is_near_pole(xp, x, **rest), 2.0**32, 1.0)
        return {"x": LargePartial(xp.apply(slope_op, x=x * (root * root), **rest), root)}

    return Partials(partials)


def backward(op: Op, slope: Formula, curvature: Formula, bounds: Bounds) -> Op:
    """The op grad · f′(x), given the op f and the formulas of f′ and f″."""
    return Op(
        name=f"{op.name}_backward",
        data=("grad", "x"),
        options=op.options,
        value=lambda xp, grad, **rest: grad * slope(xp, **rest),
        rule=Partials(
            lambda xp, grad, **rest: {"grad": slope(xp, **rest), "x": grad * curvature(xp, **rest)}
        ),
        bounds=bounds,
    )
