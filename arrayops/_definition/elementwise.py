"""Makes the record of a function of one array from its formula and those of its derivatives.

Each derivative is taken from the input, never from a rounded result. In any formula, the branch
that `where` discards is given a harmless input, because a tool that differentiates the formula
itself would multiply its infinity by 0.
"""

from collections.abc import Mapping
from typing import Any

from arrayops._base.dtypes import Array
from arrayops._definition.op import Bounds, Op
from arrayops._definition.options import Check
from arrayops._formula.primitives import Formula, Math
from arrayops._formula.rules import Huge, Partials
from arrayops._ops.guards import is_below_normal


def smooth(
    name: str,
    value: Formula,
    slope: Formula,
    curvature: Formula,
    bounds: Bounds | None = None,
    is_near_pole: Formula | None = None,
    **options: Check,
) -> Op:
    """The op f, given f, f′ and f″. Autodiff would get f″ from f′, but lose it in the tails.

    If f′ goes as 1/x, `is_near_pole` says where it is beyond the reciprocal of a normal number.
    """

    def flushed_curvature(xp: Math, **operands: Any) -> Mapping[str, Array]:
        # Rounding may double the very least numbers, and a large cotangent would make that count.
        exact = curvature(xp, **operands)
        return {"x": xp.where(is_below_normal(xp, 1024.0 * exact) & (exact != 0.0), 0.0, exact)}

    step = Op(name=f"{name}_slope", options=options, value=slope, rule=Partials(flushed_curvature))

    def partials(xp: Math, x: Array, **rest: Any) -> Mapping[str, Array | Huge]:
        if is_near_pole is None:
            return {"x": xp.apply(step, x=x, **rest)}
        root = xp.where(is_near_pole(xp, x, **rest), 2.0**32, 1.0)
        return {"x": Huge(xp.apply(step, x=x * (root * root), **rest), root)}

    return Op(name=name, options=options, value=value, rule=Partials(partials), bounds=bounds)


def backward(op: Op, slope: Formula, curvature: Formula, bounds: Bounds) -> Op:
    """The op grad · f′(x), given f′ and f″."""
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
