"""The jobs that one call of an op takes, and how arrays pass from one to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from arrayops._base.typing import Shape
from arrayops._formula import Formula, Numbers
from arrayops._program.job import ArraySpec, Job

Source: TypeAlias = str | tuple[int, int]
"""An input's name, or the index of a step and of one of its results."""


class View(NamedTuple):
    """An array with axes of size 1 added or removed, which never takes a copy."""

    source: Source
    shape: Shape


class Step(NamedTuple):
    job: Job
    operands: tuple[View, ...]

    def varied(
        self, formula: Formula, results: tuple[ArraySpec, ...], extra: Mapping[str, View]
    ) -> "Step":
        """Another formula on the same operands, and on some extra ones."""
        names = (*self.job.names, *extra)
        job = self.job._replace(formula=formula, names=names, results=results, reducer=None)
        return Step(job, (*self.operands, *extra.values()))


@dataclass(slots=True)
class Program:
    inputs: tuple[str, ...]
    numbers: dict[str, float | Numbers]
    """The float operands. A job takes all of them or none, and no plan depends on their values."""
    steps: list[Step] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)

    @property
    def calls_ops(self) -> bool:
        return any([step.job.calls_ops for step in self.steps])

    def add(self, step: Step) -> list[View]:
        """Append a step, and return its results."""
        index = len(self.steps)
        self.steps.append(step)
        return [View((index, i), result.shape) for i, result in enumerate(step.job.results)]
