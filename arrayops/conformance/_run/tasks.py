"""Defines the checks, and plans which of them a run performs."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import arrayops as ao
from arrayops._backends.capabilities import Capabilities, KnownFailure, check_capabilities
from arrayops._backends.registry import PORTABLE, registered
from arrayops._extend.user_op import UserOp
from arrayops.conformance._cases.case import Case
from arrayops.conformance._cases.catalogue import OPS_UNDER_TEST, OpUnderTest
from arrayops.conformance._cases.edges import edges_of
from arrayops.conformance._cases.user_function import UserFunction
from arrayops.conformance._cases.user_op import under_test
from arrayops.conformance._checks import (
    accuracy,
    dtypes,
    edges,
    layouts,
    leaks,
    mutation,
    second_order,
)
from arrayops.conformance._checks.trial import Trial
from arrayops.conformance._library import Library
from arrayops.conformance._reference.formats import FLOAT32, FORMATS, Format


@dataclass(frozen=True)
class Target:
    """What is under test, written ``LIBRARY[:IMPLEMENTATION]``."""

    library_name: str
    implementation: str | None = None
    """With None, the dispatcher chooses the implementation."""

    @classmethod
    def parse(cls, text: str) -> "Target":
        library, _, implementation = text.partition(":")
        if (library, implementation) == ("torch", "fused-cuda"):
            library = "torch.cuda"
        return cls(library, implementation or None)

    @cached_property
    def library(self) -> Library:
        library = Library(self.library_name)
        declared = Capabilities(known_failures=library.driver.known_failures)
        check_capabilities(self.library_name, declared, OPS_UNDER_TEST)
        if self.capabilities.flushes_subnormals:
            library.flushed_formats += (FLOAT32,)
        return library

    @cached_property
    def capabilities(self) -> Capabilities:
        found = (each.capabilities for each in registered() if each.name == self.implementation)
        return next(found, Capabilities())

    @property
    def known_failures(self) -> list[KnownFailure]:
        return [*self.library.driver.known_failures, *self.capabilities.known_failures]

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
    function: Callable[..., Any] | None = field(default=None, hash=False)
    """A user's function to check in place of the op."""
    extension: OpUnderTest | None = field(default=None, hash=False, compare=False)
    """An op from `arrayops.extend`, which is held to its own formula."""

    @property
    def library(self) -> Library:
        return self.target.library

    @cached_property
    def op_under_test(self) -> OpUnderTest:
        ours = self.extension or OPS_UNDER_TEST[self.op]
        if self.function is None:
            return ours
        return replace(ours, user_function=UserFunction(self.function, ours.function))

    @property
    def known_failure(self) -> str | None:
        """The backend's reason, if it declares this task as a known failure."""
        if self.function or self.extension:  # it declares them of our ops alone
            return None
        for each in self.target.known_failures:
            pairs = ((each.op, self.op), (each.dtype, self.dtype), (each.check, self.check))
            if all(declared in (None, ours) for declared, ours in pairs):
                return each.reason
        return None

    @property
    def format(self) -> Format:
        return FORMATS[self.dtype]

    def __str__(self) -> str:
        return f"{self.target}-{self.op}-{self.dtype}-{self.check}"


@dataclass(frozen=True)
class Check:
    examine: Callable[[Trial], None]
    cases: Callable[[Task], Iterable[Case]]
    applies: Callable[[Task], bool] = lambda task: True


def _hard_cases(order: int) -> Callable[[Task], Iterable[Case]]:
    return lambda task: (
        case
        for case in task.op_under_test.inputs.hard_cases(task.format, task.full)
        if case.order >= order
    )


def _samples(task: Task) -> Iterable[Case]:
    return task.op_under_test.inputs.samples(task.format)


CHECKS = {
    "values": Check(accuracy.values, _hard_cases(0)),
    "gradients": Check(accuracy.gradients, _hard_cases(1)),
    "second_order": Check(
        second_order.second_order,
        _hard_cases(2),
        applies=lambda task: not task.format.is_half,
    ),
    "half_precision": Check(
        accuracy.values_and_gradients,
        lambda task: task.op_under_test.inputs.exhaustive_cases(task.format),
        applies=lambda task: task.format.is_half,
    ),
    "mutation": Check(
        mutation.mutation,
        lambda task: [*_samples(task), layouts.sliced_case(task.op_under_test, task.format)],
    ),
    "leaks": Check(leaks.leaks, _samples),
    "edges": Check(edges.edges, lambda task: edges_of(task.op, task.format)),
    "dtypes": Check(
        accuracy.each_direction,
        lambda task: dtypes.cases(task.library, task.op_under_test, task.format),
    ),
    "layouts": Check(
        accuracy.each_direction,
        lambda task: layouts.cases(task.library, task.op_under_test, task.format),
    ),
}


@dataclass(frozen=True)
class Selection:
    """The ops, dtypes and checks to run. An empty collection selects all of them."""

    ops: Collection[str] = ()
    dtypes: Collection[str] = ()
    checks: Collection[str] = ()
    full: bool = False


def plan(
    target: Target, selection: Selection, function: Callable[..., Any] | None = None
) -> list[Task]:
    """List the selected tasks, for our ops or for `function`. Unknown names raise ValueError."""
    extension = None
    if function is not None and not selection.ops:
        if not isinstance(function, UserOp):
            raise ValueError(
                "only an op from arrayops.extend has a reference of its own; name the op that this "
                "function computes, as `op` or with --as"
            )
        extension, function = under_test(function), None
    if function is not None and target.implementation is not None:
        raise ValueError(
            f"a function of your own has no implementation; name {target.library_name}"
        )
    with target.preferred():  # This rejects an unknown implementation before any check runs.
        formats = [format.name for format in target.library.formats]
    declared = [each.check for each in target.known_failures if each.check]
    _chosen(f"check among the known failures of {target}:", declared, CHECKS)
    names = product(
        [extension.name] if extension else _chosen("op", selection.ops, OPS_UNDER_TEST),
        _chosen(f"dtype for {target.library_name}:", selection.dtypes, formats),
        _chosen("check", selection.checks, ("values", "gradients") if extension else CHECKS),
    )
    tasks = (
        Task(target, check, op, dtype, selection.full, function, extension)
        for op, dtype, check in names
    )
    # A second derivative that cannot be checked is listed as skipped wherever one may be expected.
    is_expected = target.library.may_have_autodiff and target.implementation in (None, PORTABLE)
    is_listed = is_expected or "second_order" in selection.checks
    return [
        task
        for task in tasks
        if CHECKS[task.check].applies(task) and (is_listed or task.check != "second_order")
    ]


def _chosen(kind: str, names: Collection[str], known: Collection[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{names!r} is one string; pass a list of names")
    for name in names:
        if name not in known:
            raise ValueError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
    return [name for name in known if name in names or not names]
