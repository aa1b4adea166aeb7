"""The families of losses: a term for each entry or row, and then their sum or mean.

The terms stay in the working dtype, so the result is rounded once and no 16-bit sum overflows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from arrayops._base.shapes import check_fit, collapsed, without
from arrayops._base.typing import Arguments, Array, Shape
from arrayops._definition.op import Op, Specs, shapes_of
from arrayops._definition.options import axes
from arrayops._definition.rowwise import Rowwise
from arrayops._formula import SUM, Formula, Math, Numbers, normalising_power, rescaled
from arrayops._program import ArraySpec, Job, Program, Step, View

_WHOLE_UP_TO = 2**24  # in float32


def ignored_label(ignore_index: int | None) -> float:
    """The label that a formula ignores. It is a float, so that a new one needs no new kernel.

    No label equals 0.5. If `ignore_index` is too large for a float, its labels are changed to -1.
    """
    if ignore_index is None:
        return 0.5
    return float(ignore_index) if abs(ignore_index) < _WHOLE_UP_TO else -1.0


def is_ignored(xp: Math, target: Array, ignore_index: Numbers) -> Array:
    return xp.as_float(target) == ignore_index[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Loss(Op):
    """A loss with a term for each entry of its logits."""

    data: tuple[str, ...] = ("logits",)

    shape_options: ClassVar[tuple[str, ...]] = ("axis", "ignore_index", "reduced_ndim", "reduction")

    def check(self, specs: Specs, options: Arguments, working_dtype: str) -> None:
        self._check_shapes(specs, options, working_dtype)
        # A vmap may add leading axes later, and the reduction must keep those.
        options["reduced_ndim"] = len(specs["logits"].shape)

    def class_count(self, shapes: Mapping[str, Shape], options: Arguments) -> int:
        """The number of classes, for a call with labels."""
        count: int = shapes["logits"][options["axis"][0]]
        return count

    def _check_shapes(self, specs: Specs, options: Arguments, working_dtype: str) -> None:
        # Logits of (n, 1) with a target of (n,) would silently give the mean of n² terms.
        check_fit(shapes_of(specs), specs["logits"].shape)

    def result_shape(self, shape: Shape, options: Arguments) -> Shape:
        if options["reduction"] == "none":
            return super().result_shape(shape, options)
        return without(shape, _reduced_axes(options))

    def _values(self, program: Program, step: Step, options: Arguments) -> list[View]:
        if options["reduction"] == "none":
            return program.add(step)
        step, divisor = self._with_divisor(program, step, options)
        (terms,) = program.add(unrounded(step))
        return [reduce_terms(program, step, options, terms, divisor)]

    def _gradients(
        self,
        program: Program,
        step: Step,
        specs: Specs,
        options: Arguments,
        wrt: Sequence[str],
        **extra: View,
    ) -> list[View]:
        if options["reduction"] != "none":
            step, divisor = self._with_divisor(program, step, options)
            grad = View("cotangent", collapsed(step.job.shape, _reduced_axes(options)))
            if options["reduction"] == "mean":
                terms = unrounded(step)
                grad = over_terms(program, terms, options, per_term, grad, **divisor)
            extra = {"cotangent": grad, **_mean_for_rule(program, step, options, divisor, wrt)}
        return super()._gradients(program, step, specs, options, wrt, **extra)

    def _tangent(
        self, program: Program, step: Step, options: Arguments, wrt: Sequence[str], **extra: View
    ) -> list[View]:
        if options["reduction"] == "none":
            return super()._tangent(program, step, options, wrt)
        step, divisor = self._with_divisor(program, step, options)
        extra = _mean_for_rule(program, step, options, divisor, wrt)
        (terms,) = super()._tangent(program, unrounded(step), options, wrt, **extra)
        return [reduce_terms(program, step, options, terms, divisor)]

    def _with_divisor(
        self, program: Program, step: Step, options: Arguments
    ) -> tuple[Step, dict[str, View]]:
        """The step of the terms, and the operands from which `per_term` finds their divisor."""
        return step, {}


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassLoss(Loss, Rowwise):
    """A loss with a term for each row of logits.

    `target` has a class label for each row, or a probability for each logit.
    """

    def _check_shapes(self, specs: Specs, options: Arguments, working_dtype: str) -> None:
        shape, given, has_labels = specs["logits"].shape, options["axis"], _has_labels(specs)
        row = axes(given, len(shape))
        rows, own = without(shape, row), specs["target"].shape if "target" in specs else ()
        if has_labels and len(row) != 1:
            raise ValueError(f"axis {given} names {len(row)} axes of the logits; labels need one")
        if own != (rows if has_labels else shape):
            raise ValueError(
                f"target has shape {own} and holds {'' if has_labels else 'no '}integers; pass "
                f"integer labels of shape {rows}, or floating-point probabilities of shape {shape}"
            )
        others = {name: spec for name, spec in specs.items() if name != "target"}
        Rowwise.check(self, others, options, working_dtype)
        if not has_labels and options["ignore_index"] is not None:
            raise ValueError("ignore_index needs integer labels; leave it away with probabilities")

    def align(self, specs: Specs, options: Arguments) -> dict[str, Shape]:
        shapes = super().align(specs, options)
        if _has_labels(specs):
            own = specs["target"].shape
            split = len(own) + 1 + options["axis"][0]
            shapes["target"] = (*own[:split], 1, *own[split:])
        return shapes

    def formula_options(self, specs: Specs, options: Arguments) -> Arguments:
        smoothing = options["label_smoothing"]
        return super().formula_options(specs, options) | {
            "has_labels": _has_labels(specs),
            "ignore_index": Numbers((ignored_label(options["ignore_index"]),)),
            "label_smoothing": Numbers((1 - smoothing, smoothing)),
        }

    def _with_divisor(
        self, program: Program, step: Step, options: Arguments
    ) -> tuple[Step, dict[str, View]]:
        job, terms = step.job, unrounded(step)
        if options["reduction"] != "mean" or not dict(job.constants)["has_labels"]:
            return step, {}
        if ("weight", None) in job.constants:
            return step, {"target": step.operands[job.names.index("target")]}
        (weights,) = program.add(step.varied(_label_weight, terms.job.results, {}))
        scale = over_terms(program, terms, options, _weight_scale, weights)
        total = over_terms(program, terms, options, _total_weight, weights, scale=scale)
        return step.varied(job.formula, job.results, {"weight_scale": scale}), {"divisor": total}


def _label_weight(
    xp: Math, target: Array, weight: Array, ignore_index: Numbers, **unused: Any
) -> tuple[Array]:
    is_label = (xp.position() == target) & ~is_ignored(xp, target, ignore_index)
    return (xp.row_sum(xp.where(is_label, weight, 0.0)),)


# A weighted mean does not depend on the scale of its weights. So they are brought near 1, where
# neither their sum nor their products with the losses can overflow or underflow.


def _weight_scale(xp: Math, terms: Array) -> tuple[Array]:
    """The power of two that brings the largest weight near 1, or 0 if that weight is infinite."""
    peak = xp.row_max(xp.abs(terms))
    return (xp.where(peak == math.inf, 0.0, normalising_power(xp, peak)),)


def _total_weight(xp: Math, terms: Array, scale: Array) -> tuple[Array]:
    return (xp.row_sum(rescaled(xp, terms, scale)),)


def _has_labels(specs: Specs) -> bool:
    return "target" in specs and specs["target"].dtype.startswith("int")


def _reduced_axes(options: Arguments) -> tuple[int, ...]:
    return tuple(range(-options["reduced_ndim"], 0))


def unrounded(step: Step) -> Step:
    """The step with its result in the working dtype."""
    job = step.job
    return Step(job._replace(results=(ArraySpec(job.results[0].shape, job.dtype),)), step.operands)


def _mean_for_rule(
    program: Program, step: Step, options: Arguments, divisor: dict[str, View], wrt: Sequence[str]
) -> dict[str, View]:
    """Class weights are in a mean's divisor too, so their derivative needs the mean itself."""
    if not divisor or "weight" not in wrt:
        return {}
    step = unrounded(step)
    return {"mean": reduce_terms(program, step, options, program.add(step)[0], divisor)}


def reduce_terms(
    program: Program, step: Step, options: Arguments, terms: View, divisor: dict[str, View]
) -> View:
    formula = SUM.combine if options["reduction"] == "sum" else _mean
    return over_terms(program, step, options, formula, terms, **divisor)


def over_terms(
    program: Program,
    step: Step,
    options: Arguments,
    formula: Formula,
    terms: View,
    **others: View,
) -> View:
    """Add a job whose row is all the terms of `step`, and whose result has their dtype."""
    (shape, dtype), row = step.job.results[0], _reduced_axes(options)
    operands = {"terms": terms} | others
    result = ArraySpec(collapsed(shape, row), dtype)
    numbers = step.job.numbers if "target" in others else ()
    job = Job(formula, tuple(operands), shape, row, step.job.dtype, (result,), numbers)
    return program.add(Step(job, tuple(operands.values())))[0]


def per_term(
    xp: Math, terms: Array, divisor: Array = None, target: Array = None, **numbers: Any
) -> tuple[Array]:
    """A total over its divisor, or 0 if there is nothing to take the mean of.

    Unless it is given, the divisor is the number of labels that are not ignored, or else of terms.
    """
    if target is not None:
        divisor = xp.row_sum(xp.where(is_ignored(xp, target, numbers["ignore_index"]), 0.0, 1.0))
    divisor = xp.row_size() if divisor is None else divisor
    is_empty = divisor == 0.0
    return (xp.where(is_empty & ~xp.isnan(terms), 0.0, terms / xp.where(is_empty, 1.0, divisor)),)


def _mean(xp: Math, terms: Array, **divisor: Any) -> tuple[Array]:
    # The sum may overflow where the mean does not, and dividing first may underflow. So the terms
    # are summed both as they are and scaled down.
    total, shrunk = xp.row_sum(terms), xp.row_sum(terms * 2.0**-40)
    fits = xp.isfinite(total)
    (mean,) = per_term(xp, xp.where(fits, total, shrunk), **divisor)
    return (mean * xp.where(fits, 1.0, 2.0**40),)
