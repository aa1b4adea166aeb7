"""Runs a check on an op and dtype, and says which implementation answered."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

import arrayops as ao
from arrayops._call import watching
from arrayops._registry import PORTABLE
from arrayops.conformance._case import Case
from arrayops.conformance._catalogue import SUBJECTS, Subject
from arrayops.conformance._checks import accuracy, edges, leaks, mutation, second_order
from arrayops.conformance._formats import FORMATS, Format
from arrayops.conformance._inputs import dtypes, layouts
from arrayops.conformance._inputs.edges import edges_of
from arrayops.conformance._libraries import Library, load_library
from arrayops.conformance._trial import Error, Failure, Trial


@dataclass(frozen=True)
class Target:
    """What is under test, written ``LIBRARY[:IMPLEMENTATION]``."""

    library_name: str
    implementation: str | None = None
    """None takes whichever the dispatcher chooses."""

    @classmethod
    def parse(cls, text: str) -> "Target":
        library, _, implementation = text.partition(":")
        if (library, implementation) == ("torch", "fused-cuda"):
            library = "torch.cuda"
        return cls(library, implementation or None)

    @cached_property
    def library(self) -> Library:
        return load_library(self.library_name)

    def preferred(self) -> AbstractContextManager[object]:
        return nullcontext() if self.implementation is None else ao.use(self.implementation)

    def __str__(self) -> str:
        return ":".join(filter(None, [self.library_name, self.implementation]))


@dataclass(frozen=True)
class Task:
    target: Target
    check: str
    op: str
    dtype: str
    full: bool = False

    @property
    def library(self) -> Library:
        return self.target.library

    @property
    def subject(self) -> Subject:
        return SUBJECTS[self.op]

    @property
    def format(self) -> Format:
        return FORMATS[self.dtype]

    def __str__(self) -> str:
        return f"{self.target}-{self.op}-{self.dtype}-{self.check}"


@dataclass
class Result:
    checked: int = 0
    declined: int = 0
    """Cases that other implementations ran. They count for nothing."""
    ran: set[str] = field(default_factory=set)
    """Who answered the cases that were checked, such as "value: fused-cpu"."""
    failures: list[str] = field(default_factory=list)
    errors: list[Error] = field(default_factory=list)
    skip_reason: str = ""

    @property
    def status(self) -> Literal["passed", "failed", "skipped"]:
        return "failed" if self.failures else "passed" if self.checked else "skipped"


@dataclass(frozen=True)
class Check:
    examine: Callable[[Trial], None]
    cases: Callable[[Task], Iterable[Case]]
    applies: Callable[[Task], bool] = lambda task: True


def _hard_cases(order: int) -> Callable[[Task], Iterable[Case]]:
    return lambda task: (
        case
        for case in task.subject.inputs.hard_cases(task.format, task.full)
        if case.order >= order
    )


def _samples(task: Task) -> Iterable[Case]:
    return task.subject.inputs.samples(task.format)


CHECKS = {
    "values": Check(accuracy.values, _hard_cases(0)),
    "gradients": Check(accuracy.gradients, _hard_cases(1)),
    "second_order": Check(
        second_order.second_order,
        _hard_cases(2),
        # Second derivatives come from the portable formula, whoever gives the first.
        applies=lambda task: (
            task.library.autodiff is not None
            and not task.format.is_half
            and task.target.implementation in (None, PORTABLE)
        ),
    ),
    "half_precision": Check(
        accuracy.values_and_gradients,
        lambda task: task.subject.inputs.exhaustive_cases(task.format),
        applies=lambda task: task.format.is_half,
    ),
    "mutation": Check(
        mutation.mutation,
        lambda task: [*_samples(task), layouts.sliced_case(task.subject, task.format)],
    ),
    "leaks": Check(leaks.leaks, _samples),
    "edges": Check(edges.edges, lambda task: edges_of(task.op, task.format)),
    "dtypes": Check(
        accuracy.each_direction,
        lambda task: dtypes.cases(task.library, task.subject, task.format),
    ),
    "layouts": Check(
        accuracy.each_direction, lambda task: layouts.cases(task.library, task.subject, task.format)
    ),
}


def plan(target: Target, full: bool = False) -> Iterator[Task]:
    """Every check of every op, in each dtype that the library has."""
    with target.preferred():  # which refuses an unknown name, before any check runs
        formats = target.library.formats
    for op in SUBJECTS:
        for format in formats:
            tasks = (Task(target, check, op, format.name, full) for check in CHECKS)
            yield from (task for task in tasks if CHECKS[task.check].applies(task))


@np.errstate(all="ignore")  # references overflow on purpose; each call of an op turns errors on
def run(task: Task) -> Result:
    check, result, name = CHECKS[task.check], Result(), task.target.implementation
    for case in check.cases(task):
        if task.library.flushes_subnormals:
            if case.has_subnormal_steps and case.format.working.name == "float32":
                continue
            case = case.without_subnormals()
        trial = Trial(task.library, task.subject, case, task.full)
        with task.target.preferred(), watching() as log:
            failure = _failure_of(check, trial)
        answers = {(each.direction, each.backend) for each in log if each.refusal is None}
        names = {backend for _, backend in answers}
        # A failure counts whoever answered: a backend may do harm and then decline.
        if failure is None and name is not None and name not in names:
            refusals = [each.refusal for each in log if each.backend == name]
            result.declined += 1
            result.skip_reason = f"{' and '.join(sorted(names))} ran instead of {name}"
            result.skip_reason += f": {refusals[0]}" if refusals else ""
            continue
        result.checked += 1
        result.ran |= {f"{direction}: {backend}" for direction, backend in answers}
        result.errors += trial.errors
        result.failures += [failure] if failure else []
    return result


def _failure_of(check: Check, trial: Trial) -> str | None:
    try:
        check.examine(trial)
    except Failure as failure:
        return f"{trial.case.name}: {failure}"
    except Exception:
        return f"{trial.case.name}:\n{trial.describe()}\n{traceback.format_exc()}"
    return None
