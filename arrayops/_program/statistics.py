"""Lets a backward pass start from the row statistics that the forward pass found.

A statistic is a sum or maximum along the row that does not depend on the cotangent, such as
softmax's peak and total. It is kept in the working dtype, so the gradient has the same bits as one
that computes it again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from arrayops._base.typing import Array
from arrayops._formula import Formula, Graph, Math, Tracer
from arrayops._program.job import ArraySpec, Job
from arrayops._program.program import Step, View


@dataclass(frozen=True)
class _Together:
    """Two formulas of the same operands, as one that returns the values of both."""

    first: Formula
    second: Formula

    def __call__(self, xp: Math, **operands: Any) -> list[Array]:
        return [*self.first(xp, **operands), *self.second(xp, **operands)]


def statistics_of(value: Step, vjp: Step, dtypes: Mapping[Any, str]) -> Graph:
    """The graph of the statistics. `vjp` has the operands of `value`, and then the cotangent."""
    return _statistics(value.job.formula, *_traceable(vjp, dtypes))


def saving(step: Step, statistics: Graph) -> Step:
    """The step with the statistics as further results."""
    job = step.job
    results = (ArraySpec(job.per_row_shape, job.dtype),) * len(statistics.outputs)
    formula = _Together(job.formula, statistics)
    return step.varied(formula, job.results + results, {})


def resuming(step: Step, statistics: Graph, dtypes: Mapping[Any, str]) -> tuple[Step, list[str]]:
    """A vjp's step that reads the statistics, and the names of the inputs that hold them."""
    job, names = step.job, [f"statistic{index}" for index in range(len(statistics.outputs))]
    formula = _resumed(statistics, tuple(names), *_traceable(step, dtypes))
    return step.varied(formula, job.results, {n: View(n, job.per_row_shape) for n in names}), names


def _traceable(step: Step, dtypes: Mapping[Any, str]) -> tuple[Job, Any, Any]:
    """All that a step's graph depends on, which includes no size."""
    job, views = step
    kinds = tuple([dtypes.get(source, job.dtype) for source, _ in views])
    in_row = tuple([any([shape[axis] != 1 for axis in job.axes]) for _, shape in views])
    return job._replace(shape=(), results=(), reducer=None), kinds, in_row


@lru_cache(maxsize=1024)
def _statistics(value: Formula, vjp: Job, dtypes: Sequence[str], in_row: Sequence[bool]) -> Graph:
    forward = vjp._replace(formula=value, names=vjp.names[:-1]).graph(dtypes[:-1], in_row[:-1])
    graph, depths = vjp.graph(dtypes, in_row), _depths(forward)
    # A statistic from a later pass than the value's last would give the forward call a new pass.
    last = 0 if graph.has_scans else max([depths[index] for index in forward.outputs])
    depths = _depths(graph, vjp.names[-1])
    reductions = [i for i in graph.needed(graph.outputs) if graph.nodes[i].op in Tracer.reductions]
    return graph.cut([index for index in reductions if depths[index] <= last], {})


def _depths(graph: Graph, unknown: str = "") -> list[float]:
    """How many passes over the row each node takes. It is inf if it needs the unknown operand."""
    depths: list[float] = []
    for op, _, args, detail, _ in graph.nodes:
        start = float("inf") if (op, detail) == ("load", unknown) else 0
        depths.append(max([start, *[depths[arg] for arg in args]]) + (op in Tracer.reductions))
    return depths


@lru_cache(maxsize=1024)
def _resumed(
    statistics: Graph, names: Sequence[str], vjp: Job, dtypes: Sequence[str], in_row: Sequence[bool]
) -> Graph:
    # Traced together, the two share each node that they both compute.
    formula = _Together(statistics, vjp.formula)
    graph = vjp._replace(formula=formula).graph(dtypes, in_row)
    return graph.cut(graph.outputs[len(names) :], dict(zip(graph.outputs, names, strict=False)))
