"""Runs one check on one op and dtype, and records which implementation answered."""

import traceback
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from arrayops._backends.capabilities import undeclared
from arrayops._backends.driver import Driver
from arrayops._backends.registry import HOOK_FAILED, NOT_OFFERED, PORTABLE
from arrayops._runtime.choice import BackendDecision, logging_decisions
from arrayops.conformance._cases.user_function import Unsupported
from arrayops.conformance._checks.trial import (
    OTHER_FAULT,
    RAISES,
    WARNS,
    Error,
    Failure,
    Harm,
    Trial,
)
from arrayops.conformance._run.reproducer import lines_to_paste
from arrayops.conformance._run.tasks import CHECKS, Task

NOT_CHECKED = "not checked: "
Status = Literal["passed", "failed", "skipped", "known failure", "unexpected pass"]


@dataclass
class Result:
    checked: int = 0
    declined: int = 0
    """The number of cases that the target declined. They neither pass nor fail."""
    ran: set[str] = field(default_factory=set)
    """The implementations that ran the checked cases, such as "value: fused-cpu"."""
    failures: list[str] = field(default_factory=list)
    """From the worst to the mildest."""
    worst: Harm = WARNS
    errors: list[Error] = field(default_factory=list)
    skip_reasons: set[str] = field(default_factory=set)
    """Why the check, or some of its cases or steps, did not run."""
    known_failure: str | None = None
    is_incomplete: bool = False
    """Whether the check's main subject was left out, so that it can fail but cannot pass."""

    @property
    def skip_reason(self) -> str:
        return "; ".join(sorted(self.skip_reasons)) or "it has no case"

    @property
    def status(self) -> Status:
        if not self.checked or (self.is_incomplete and not self.failures):
            return "skipped"
        if self.known_failure is not None:
            return "known failure" if self.failures else "unexpected pass"
        return "failed" if self.failures else "passed"

    @property
    def is_bad(self) -> bool:
        return self.status in ("failed", "unexpected pass")

    def summary(self, shown: int = 5) -> str:
        """The details behind the status, including the first `shown` failures."""
        ran = ", ".join(sorted(self.ran))
        match self.status:
            case "skipped":
                return self.skip_reason
            case "unexpected pass":
                return f"it is declared to fail ({self.known_failure}), but passed; drop that"
            case "passed":
                return f"{ran}; {self.declined} cases were declined" if self.declined else ran
        known = "" if self.known_failure is None else f", as declared: {self.known_failure}"
        heading = f"{len(self.failures)} of {self.checked} cases failed ({ran}){known}"
        return "\n\n".join([heading, *self.failures[:shown]])


@np.errstate(all="ignore")  # References overflow on purpose. `Call` turns errors on for the op.
def run(task: Task) -> Result:
    result = Result(known_failure=task.known_failure)
    if refusal := _refusal(task):
        result.skip_reasons.add(refusal)
        return result
    result.skip_reasons |= {f"{NOT_CHECKED}{gap}" for gap in _gaps(task)}
    result.is_incomplete = task.check == "gradients" and task.library.hides_autodiff
    failures: list[tuple[Harm, str]] = []
    for case in CHECKS[task.check].cases(task):
        if flushed := task.library.flushed_formats:
            if case.has_subnormal_steps and case.format.working in flushed:
                continue
            case = case.without_subnormals(flushed)
        # Floating-point warnings from a user's function fail only the `edges` check, so that they
        # do not hide the results of the other checks.
        is_strict = task.function is None or task.check == "edges"
        trial = Trial(task.library, task.op_under_test, case, task.full, is_strict)
        try:
            with task.target.preferred(), task.library.set_up_for(case), logging_decisions() as log:
                failure = _failure_of(task, trial)
            # A failure counts even if another backend answered, because the target may have done
            # damage before it declined.
            if not failure and (text := _failure_to_answer(task, log)):
                failure = OTHER_FAULT, text
        except Unsupported as error:
            result.declined += 1
            result.skip_reasons.add(str(error))
            continue
        result.checked += 1
        result.ran |= {f"{each.direction}: {each.backend}" for each in log if each.refusal is None}
        if user := task.op_under_test.user_function:
            result.ran.add(f"function: {user.name}")
            if failure and user.has_default_options(case.arguments):
                failure = failure[0].with_default_options(), failure[1]
            if task.library.modes and vars(trial).get("has_forward_mode") is False:
                result.skip_reasons.add("it has no forward-mode derivative")
        result.errors += trial.errors
        failures += [failure] if failure else []
    failures.sort(key=lambda failure: failure[0][:2], reverse=True)
    result.failures = [text for _, text in failures]
    result.worst = failures[0][0] if failures else result.worst
    return result


def _refusal(task: Task) -> str | None:
    if decline := undeclared(task.target.capabilities, task.op, task.dtype):
        return decline.reason.replace(task.op, "the op")  # so that a report counts them as one
    library, name = task.library, task.target.implementation
    if task.check == "second_order" and name not in (None, PORTABLE):
        return f"second derivatives never run on {name}"
    needs_autodiff = task.check == "second_order" or (task.function and task.check == "gradients")
    if needs_autodiff and not library.modes:
        return _without_autodiff(task)
    if (
        task.function
        and task.check in ("gradients", "second_order")
        and "reverse" not in library.modes
    ):
        return f"the driver of {task.target.library_name} has no reverse mode"
    if task.check == "second_order" and not library.nestings:
        return f"the driver of {task.target.library_name} has no second derivatives"
    return None


def _without_autodiff(task: Task) -> str:
    name = task.target.library_name
    if task.library.may_have_autodiff:
        return f"no driver gives the kit any autodiff of {name}"
    return f"{name} has no autodiff"


def _gaps(task: Task) -> list[str]:
    """The parts of the library's own autodiff that this check should cover, and cannot."""
    library = task.library
    if task.check == "second_order":
        return [nesting for nesting in Driver.nestings if nesting not in library.nestings]
    if task.check not in ("gradients", "half_precision") or not library.may_have_autodiff:
        return []
    if not library.modes:
        return [f"native derivatives, since {_without_autodiff(task)}"]
    return [f"native {mode} mode" for mode in ("reverse", "forward") if mode not in library.modes]


def _failure_to_answer(task: Task, log: list[BackendDecision]) -> str | None:
    """Report a hook of the target that raised. Raise `Unsupported` if another backend ran."""
    name = task.target.implementation
    refusals = [each for each in log if each.backend == name and each.refusal is not None]
    for each in refusals:
        if str(each.refusal).startswith(HOOK_FAILED):
            return f"asked for the {each.direction}, {each.refusal}"
    # A backend that offers no vjp is expected to use ours, so that does not count as declining.
    declined = [
        each for each in refusals if each.direction == "vjp" and each.refusal != NOT_OFFERED
    ]
    if task.check == "gradients" and declined:
        log, refusals = [each for each in log if each.direction == "vjp"], declined
    names = {each.backend for each in log if each.refusal is None}
    if name is not None and name not in names:
        reason = f": {refusals[0].refusal}" if refusals else ""
        raise Unsupported(f"{' and '.join(sorted(names))} ran instead of {name}{reason}")
    return None


def _failure_of(task: Task, trial: Trial) -> tuple[Harm, str] | None:
    try:
        CHECKS[task.check].examine(trial)
        if task.extension and not trial.judged_count:
            raise Unsupported(f"the exact result is nowhere finite for {trial.case.name}")
        if failure := trial.failures.get(int(task.check == "gradients")):
            return failure.harm, f"{trial.case.name}: {failure}"
    except Unsupported:
        raise
    except Failure as failure:
        return failure.harm, f"{trial.case.name}: {failure}{lines_to_paste(task, trial, failure)}"
    except FloatingPointError as error:
        return WARNS, f"{trial.case.name}: a floating-point warning, {error}\n{trial.describe()}"
    except (Exception, SystemExit) as error:
        if task.function is not None and isinstance(error, NotImplementedError):
            raise Unsupported(str(error).partition("\n")[0]) from None
        return RAISES, f"{trial.case.name}:\n{trial.describe()}\n{traceback.format_exc()}"
    return None
