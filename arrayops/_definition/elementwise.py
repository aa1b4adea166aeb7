"""Makes an op of one array from the formulas of its value and of its derivatives.

Each derivative is computed from the input, never from a rounded result. In any formula, give the
branch that `where` discards a harmless input: a tool that differentiates the formula itself would
multiply an infinity there by 0, and get NaN.
"""

from collections.abc import Mapping
from typing import Any

from arrayops._base.typing import Array
from arrayops._definition.op import Bounds, Op
from arrayops._definition.options import Check
from arrayops._formula import Formula, LargePartial, Math, Partials


def elementwise(
    name: str,
    value: Formula,
    slope: Formula,
    curvature: Formula,
    bounds: Bounds | None = None,
    is_near_pole: Formula | None = None,
    **options: Check,
) -> Op:
    """The op f, given f, f′ and f″. Autodiff could get f″ from f′, but would lose it in the tails.

    Where f′ grows as 1/x, `is_near_pole` says whether x is so small that f′ might overflow.
    """

    def flushed_curvature(xp: Math, **operands: Any) -> Mapping[str, Array]:
        # The smallest subnormal numbers can be off by a factor of 2, which a large cotangent would
        # carry into the normal range. So they become 0.
        exact = curvature(xp, **operands)
        is_tiny = xp.abs(1024.0 * exact) < xp.smallest_normal
        return {"x": xp.where(is_tiny & (exact != 0.0), 0.0, exact)}

    slope_op = Op(
        name=f"{name}_slope", options=options, value=slope, rule=Partials(flushed_curvature)
    )

    def partials(xp: Math, x: Array, **rest: Any) -> Mapping[str, Array | LargePartial]:
        if is_near_pole is None:
            return {"x": xp.apply(slope_op, x=x, **rest)}
        root = xp.where(is_near_pole(xp, x, **rest), 2.0**32, 1.0)
        return {"x": LargePartial(xp.apply(slope_op, x=x * (root * root), **rest), root)}

    return Op(name=name, options=options, value=value, rule=Partials(partials), bounds=bounds)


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
