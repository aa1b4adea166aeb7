"""Makes a kernel's op, and those of its sums, from a user's formula of the squared distance."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from arrayops._base.typing import Array
from arrayops._definition import Op, Pairwise, elementwise
from arrayops._definition.derived import derivative_in, pruned
from arrayops._definition.options import Check
from arrayops._formula import Formula, Graph, Math, Partials
from arrayops._formula.derivatives import every_value
from arrayops._ops.guards import weighted
from arrayops._ops.pairwise import radial
from arrayops._ops.pairwise.distances import PAIR_OPTIONS
from arrayops._ops.pairwise.kernel_logsumexp import log_sum_with
from arrayops._ops.pairwise.kernel_matmul import product_with
from arrayops._ops.pairwise.profiles import FormulaProfile
from arrayops._ops.pairwise.symmetry import symmetric


def kernel_ops(source: Any, formula: Formula, slope: Formula | None, check: Check) -> list[Op]:
    """The ops of the kernel, of `kernel_matmul` with it, and of `kernel_logsumexp` with it."""
    (s,), options = source.arrays, dict.fromkeys(source.options, check)
    log = pruned(partial(_log_of_graph, source.value), [s])

    def log_slope(xp: Math, /, **operands: Any) -> Array:
        derived = derivative_in(s, log)(xp, **operands)
        if slope is not None:  # it serves until the kernel comes near to underflow
            value = formula(xp, **operands)
            is_normal = xp.abs(value) > math.sqrt(xp.smallest_normal)
            derived = xp.where(is_normal, slope(xp, **operands) / value, derived)
        # Where the kernel is 0, the term has no share in a sum.
        return xp.where(log(xp, **operands) == -math.inf, 0.0, derived)

    fields: dict[str, Any] = {"name": "profile", "data": (s,), "options": options}
    profiles = [
        elementwise(value, derivative=partial(_finite_at_zero, derivative, s), **fields)
        for value, derivative in [(formula, slope or derivative_in(s, formula)), (log, log_slope)]
    ]

    def with_profile(of_pair: Formula, xp: Math, /, **operands: Any) -> Any:
        own = {name: operands.pop(name) for name in options}
        return of_pair(xp, nu=FormulaProfile(profiles[0], profiles[1], own), **operands)

    shared = {"name": source.name, "source": source, "options": options | PAIR_OPTIONS}
    kernel = radial.Radial(
        key=source.key,
        value=partial(with_profile, radial.kernel),
        rule=Partials(partial(with_profile, radial.kernel_partials)),
        parameters=radial.SCALES,
        bounds=radial.KERNEL_BOUNDS,
        shortcut=symmetric,
        **shared,
    )
    terms = Pairwise(
        key=f"{source.key}_kernel_logsumexp.terms",
        value=partial(with_profile, radial.log_kernel),
        rule=Partials(partial(with_profile, radial.log_kernel_partials)),
        parameters=(*radial.SCALES, "log_v"),
        **shared,
    )
    return [kernel, product_with(kernel), log_sum_with(kernel, terms)]


def _finite_at_zero(slope: Formula, s: str, xp: Math, /, **operands: Any) -> Array:
    """At equal points the slope multiplies an offset of 0, so 0 stands for one that is infinite."""
    at_zero = xp.call("multiply", slope(xp, **operands | {s: xp.constant(0.0)}), 1.0)
    at_zero = xp.where(xp.isfinite(at_zero), at_zero, 0.0)
    return xp.where(operands[s] == 0.0, at_zero, slope(xp, **operands))


def _log_of_graph(graph: Graph, xp: Math, /, **operands: Any) -> Array:
    values, (output,) = every_value(xp, graph, operands), graph.outputs
    return xp.where(values[output] < 0.0, math.nan, _log_size(xp, graph, values, output))


def _log_size(xp: Math, graph: Graph, values: Sequence[Array], index: int) -> Array:
    """log|node|. It undoes an exponential or power that is a factor, since that may underflow."""
    op, args = graph.nodes[index].op, graph.nodes[index].args
    log = partial(_log_size, xp, graph, values)
    if op == "exp":
        return values[args[0]]
    if op == "multiply":
        return 2.0 * log(args[0]) if args[0] == args[1] else log(args[0]) + log(args[1])
    if op == "divide":
        return log(args[0]) - log(args[1])
    if op in ("sqrt", "pow"):
        return 0.5 * log(args[0]) if op == "sqrt" else weighted(xp, values[args[1]], log(args[0]))
    if op == "where":
        return xp.where(values[args[0]], log(args[1]), log(args[2]))
    return xp.log(xp.abs(values[index]))
