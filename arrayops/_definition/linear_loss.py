"""The family of losses whose logits are a matrix product that is never stored whole.

`hidden` is viewed as (*tokens, 1, d) and `weight` as (1, ..., classes, d). A tile has some tokens
and all the classes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from arrayops._base.shapes import broadcast, collapsed, padded
from arrayops._base.sizes import is_unknown, size_needed
from arrayops._base.typing import Arguments, Array, Shape
from arrayops._definition.losses import (
    Loss,
    ignored_label,
    over_terms,
    per_term,
    reduce_terms,
    unrounded,
)
from arrayops._definition.op import Specs, formula_of
from arrayops._formula import Math, Numbers
from arrayops._program import ArraySpec, Job, Program, Step, View


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearLoss(Loss):
    data: tuple[str, ...] = ("hidden", "weight")
    parameters: tuple[str, ...] = ("target", "bias")
    labels: tuple[str, ...] = ("target",)
    optional: tuple[str, ...] = ("bias",)
    reduces: bool = True

    is_pairwise = calls_ops = True

    def check(self, specs: Specs, options: Arguments, working_dtype: str) -> None:
        hidden, weight, target = specs["hidden"].shape, specs["weight"].shape, specs.get("target")
        if not hidden or len(weight) != 2 or weight[1] != hidden[-1]:
            raise ValueError(
                f"hidden has shape {hidden} and weight {weight}; give them the shapes "
                "(..., features) and (classes, features)"
            )
        if any(map(is_unknown, (*weight, hidden[-1]))):
            raise size_needed("the classes or the features")
        if target is None or target.dtype != "integer":
            raise TypeError("target holds no integers; pass integer class labels")
        if target.shape != hidden[:-1]:
            raise ValueError(f"target has shape {target.shape}; give it the shape {hidden[:-1]}")
        if "bias" in specs and specs["bias"].shape not in ((), weight[:1]):
            raise ValueError(
                f"bias has shape {specs['bias'].shape}; give it the shape {weight[:1]}"
            )
        options["reduced_ndim"] = len(hidden) + 1

    def class_count(self, shapes: Mapping[str, Shape], options: Arguments) -> int:
        return shapes["weight"][-2]

    def align(self, specs: Specs, options: Arguments) -> dict[str, Shape]:
        ends = {"hidden": (), "weight": (), "target": (1, 1), "bias": (1,)}
        shapes = {name: (*spec.shape, *ends[name]) for name, spec in specs.items()}
        shapes["hidden"] = (*shapes["hidden"][:-1], 1, shapes["hidden"][-1])
        return {name: padded(shape, options["reduced_ndim"]) for name, shape in shapes.items()}

    def row_axes(self, options: Arguments) -> tuple[int, ...]:
        return (-2, -1)

    def result_shape(self, shape: Shape, options: Arguments) -> Shape:
        return shape[: -(2 if options["reduction"] == "none" else options["reduced_ndim"])]

    def formula_options(self, specs: Specs, options: Arguments) -> Arguments:
        ignored = ignored_label(options["ignore_index"])
        inner = {"ignore_index": None if options["ignore_index"] is None else int(ignored)}
        return {
            "ignore_index": Numbers((ignored,)),
            "options": (*inner.items(), ("label_smoothing", options["label_smoothing"])),
            "token_ndim": options["reduced_ndim"] - 2,
            **({} if "bias" in specs else {"bias_number": (options["bias"],)}),
        }

    def saves_gradients(self, options: Arguments) -> bool:
        # Computing the logits again in the backward pass would be a fourth matrix product.
        return bool(options["reduction"] != "none")

    def _job_shapes(self, views: Mapping[str, View], options: Arguments) -> tuple[Shape, Shape]:
        shape = broadcast({name: (*view.shape[:-1], 1) for name, view in views.items()})
        return shape, collapsed(shape, (-2,))

    def _value_step(self, program: Program, specs: Specs, options: Arguments) -> Step:
        job, views = super()._value_step(program, specs, options)
        return Step(job._replace(sums_in_place=True), views)

    def _with_divisor(
        self, program: Program, step: Step, options: Arguments
    ) -> tuple[Step, dict[str, View]]:
        target = step.operands[step.job.names.index("target")]
        return step, {"target": target} if options["reduction"] == "mean" else {}

    def _gradients(
        self,
        program: Program,
        step: Step,
        specs: Specs,
        options: Arguments,
        wrt: Sequence[str],
        **extra: View,
    ) -> list[View]:
        if not self.saves_gradients(options):
            return super()._gradients(program, step, specs, options, wrt)
        _, *of_sum = _terms_and_gradients(self, program, step, specs, wrt)
        return self._scaled(program, step, specs, options, dict(zip(wrt, of_sum, strict=True)))

    def _with_statistics(
        self, specs: Specs, options: Arguments, wrt: tuple[str, ...], is_forward: bool
    ) -> Program:
        program = Program((*specs,), {})
        step = self._value_step(program, specs, options)
        if not is_forward:
            saved = {name: View(f"saved_{name}", specs[name].shape) for name in wrt}
            program.inputs += ("cotangent", *[f"saved_{name}" for name in wrt])
            program.outputs = self._scaled(program, step, specs, options, saved)
            return program
        terms, *of_sum = _terms_and_gradients(self, program, step, specs, wrt)
        total = reduce_terms(
            program, step, options, terms, self._with_divisor(program, step, options)[1]
        )
        program.outputs = [View(total.source, self.result_shape(terms.shape, options)), *of_sum]
        return program

    def _scaled(
        self,
        program: Program,
        step: Step,
        specs: Specs,
        options: Arguments,
        of_sum: dict[str, View],
    ) -> list[View]:
        """The gradients, given those of the terms' sum."""
        job, (_, divisor) = step.job, self._with_divisor(program, step, options)
        grad = View("cotangent", collapsed(job.shape, (*range(-options["reduced_ndim"], 0),)))
        if divisor:
            grad = over_terms(program, unrounded(step), options, per_term, grad, **divisor)
        jobs = [
            Job(_times, ("of_sum", "grad"), specs[n].shape, (), job.dtype, (specs[n],))
            for n in of_sum
        ]
        return [
            program.add(Step(each, (view, grad)))[0]
            for each, view in zip(jobs, of_sum.values(), strict=True)
        ]


def _terms_and_gradients(
    op: LinearLoss, program: Program, step: Step, specs: Specs, wrt: Sequence[str]
) -> list[View]:
    """Each token's loss, and the gradients of their sum, all in the working dtype."""
    job = unrounded(step).job
    results = (*job.results, *[ArraySpec(specs[name].shape, job.dtype) for name in wrt])
    formula, constants = (
        formula_of(op, "forward", tuple(wrt)),
        (*job.constants, ("cotangent", None)),
    )
    return program.add(
        Step(job._replace(formula=formula, results=results, constants=constants), step.operands)
    )


def _times(xp: Math, of_sum: Array, grad: Array) -> tuple[Array]:
    # An ignored token's gradient stays 0, even if the cotangent is NaN or infinite.
    return (of_sum * xp.where((of_sum == 0.0) & ~xp.isfinite(grad), 0.0, grad),)
