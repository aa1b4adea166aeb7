"""Renders the results of a run as text and as JSON."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from arrayops.conformance._checks.error_bins import Range
from arrayops.conformance._checks.trial import OTHER_FAULT, RAISES
from arrayops.conformance._run.runner import NOT_CHECKED, Result
from arrayops.conformance._run.tasks import Task

ONLY_ROUNDING = (
    "The op was held to its own formula. That finds rounding errors, and not a wrong formula."
)
_BROKEN_RULES = {
    "mutation": "writes to an input, or shares memory with one",
    "leaks": "keeps arrays in memory",
    "edges": "gives a wrong result at an edge case",
}
_WRONG_LIBRARY = (
    " It was given NumPy arrays. If it takes others, name their library as the backend."
)
_ORDERS = ("value", "first derivative", "second derivative")


@dataclass(frozen=True)
class Report:
    results: dict[Task, Result]

    @property
    def counts(self) -> Counter[str]:
        return Counter(result.status for result in self.results.values())

    @property
    def has_passed(self) -> bool:
        """Whether no check failed and at least one passed on every target."""
        is_sound = not any(result.is_bad for result in self.results.values())
        return is_sound and bool(self.results) and not self._unchecked_targets()

    def _unchecked_targets(self) -> list[str]:
        return [target for target, part in self.by_target().items() if not part.counts["passed"]]

    def verdict(self) -> str:
        counts = ", ".join(f"{status}: {count}" for status, count in sorted(self.counts.items()))
        if self.has_passed:
            return f"Passed ({counts}).{self._not_checked()}"
        if any(result.is_bad for result in self.results.values()):
            return f"FAILED ({counts})."
        where = "".join(f" on {target}" for target in self._unchecked_targets()[:1])
        return f"FAILED, since nothing passed{where} ({counts or 'no check applies'})."

    def _not_checked(self) -> str:
        """A sentence on what the driver did not let the kit check, if anything."""
        reasons = {reason for result in self.results.values() for reason in result.skip_reasons}
        gaps = [r.removeprefix(NOT_CHECKED) for r in sorted(reasons) if r.startswith(NOT_CHECKED)]
        seconds = [r.status for task, r in self.results.items() if task.check == "second_order"]
        gaps += ["second derivatives"] if {*seconds} == {"skipped"} else []
        return f" Not checked: {'; '.join(gaps)}." if gaps else ""

    def by_target(self) -> dict[str, "Report"]:
        parts: dict[str, dict[Task, Result]] = defaultdict(dict)
        for task, result in self.results.items():
            parts[str(task.target)][task] = result
        return {target: Report(results) for target, results in parts.items()}

    def grid(self) -> dict[str, dict[str, dict[Task, Result]]]:
        """The results by op and dtype, omitting ops whose checks were all skipped."""
        grid: dict[str, dict[str, dict[Task, Result]]] = defaultdict(lambda: defaultdict(dict))
        checked = {task.op for task, result in self.results.items() if result.checked}
        for task, result in self.results.items():
            if task.op in checked:
                grid[task.op][task.dtype][task] = result
        return grid

    def columns(self) -> dict[str, list[str]]:
        """The checks of each dtype, which are the same for every op."""
        columns: dict[str, list[str]] = defaultdict(list)
        for dtype, check in dict.fromkeys((task.dtype, task.check) for task in self.results):
            columns[dtype].append(check)
        return columns

    def remarks(self) -> list[str]:
        """Which implementations ran the checks, and why any were skipped or are known to fail."""
        remarks: Counter[str] = Counter()
        for task, result in self.results.items():
            if result.status != "skipped":
                has_declined = bool(result.declined) and task.function is None
                declined = ", less the cases that it declined" * has_declined
                remarks[f"ran on {', '.join(sorted(result.ran))}{declined}"] += 1
                for reason in result.skip_reasons:
                    gap = reason if reason.startswith(NOT_CHECKED) else f"skipped: {reason}"
                    remarks[f"partly {gap}"] += 1
            else:
                remarks[f"skipped: {result.skip_reason}"] += 1
            if result.status == "known failure":
                remarks[f"known to fail: {result.known_failure}"] += 1
        return [f"{count} {remark}" for remark, count in sorted(remarks.items())]

    @property
    def checks_a_formula(self) -> bool:
        """Whether a user's op is held to its own formula, with no reference from its author."""
        ops = (task.extension for task in self.results if task.extension)
        return any(getattr(op.formula, "reference", None) is None for op in ops)

    def losses(self) -> list[str]:
        """A line for each range of inputs in which a user's op breaks its bound."""
        return [
            f"{task.dtype} {'derivative' if order else 'value'}, for {label} from {least:.3g} to "
            f"{most:.3g}: {_at_worst(worst, task)} at worst{_next_samples(passed)}"
            for task, result in self.results.items()
            for order, label, (least, most, worst, passed) in _ranges(task, result)
        ]

    @property
    def subject(self) -> str | None:
        """The name of the user's function or op, if the report is of one."""
        task = next(iter(self.results), None)
        if task and (user := task.op_under_test.user_function):
            return user.name
        return task.op if task and task.extension else None

    def worst_first(self) -> list[tuple[Task, Result]]:
        """The checks that failed."""
        bad = [(task, result) for task, result in self.results.items() if result.is_bad]
        return sorted(bad, key=lambda pair: pair[1].worst[:2], reverse=True)

    def sentence(self) -> str:
        """The outcome for a user's function, in plain words."""
        counts, name = self.counts, self.subject
        ran = counts.total() - counts["skipped"]
        if bad := self.worst_first():
            (task, result), *_ = bad
            phrase = _BROKEN_RULES.get(task.check) if result.worst == OTHER_FAULT else None
            always_raises = result.worst == RAISES and len(result.failures) == result.checked
            hint = _WRONG_LIBRARY * (always_raises and task.target.library_name == "numpy")
            return (
                f"{name} failed {len(bad)} of {ran} checks: at worst, in {task.dtype}, it "
                f"{phrase or result.worst.phrase}.{hint}"
            )
        if self.has_passed:
            skipped = f", and {counts['skipped']} more were skipped" * bool(counts["skipped"])
            return f"{name} passed {'its one check' if ran == 1 else f'all {ran} checks'}{skipped}."
        unchecked = self.by_target()[self._unchecked_targets()[0]].results
        reasons = Counter(reason for each in unchecked.values() for reason in each.skip_reasons)
        reason = reasons.most_common(1)[0][0] if reasons else "no check has a case"
        task = next(iter(unchecked))
        return f"{name} was not checked on {task.target}, since {reason}. {_remedy(task, reason)}"

    def text(self) -> str:
        bad = self.worst_first()
        parts = [f"--- {task}\n{result.summary(shown=1)}" for task, result in bad]
        if self.subject:
            others = [f"--- {task}: {_in_one_line(result)}" for task, result in bad[1:]]
            parts = [self.sentence(), *parts[:1], *["\n".join(others)] * bool(others)]
        for target, part in self.by_target().items():
            parts += [part._table(target), "\n".join(part.remarks())]
            if losses := part.losses():
                parts.append("\n  ".join(["Where it loses digits:", *losses]))
        if self.checks_a_formula:
            parts.append(ONLY_ROUNDING)
        return "\n\n".join([*parts, self.verdict()])

    def json(self) -> str:
        document = {
            "format": 1,
            "arrayops": version("stable-arrayops"),
            "passed": self.has_passed,
            "counts": self.counts,
            "results": [_record(task, result) for task, result in self.results.items()],
        }
        return json.dumps(document, indent=1, allow_nan=False)

    def _table(self, target: str) -> str:
        dtypes = list(self.columns())
        rows = [[target, *dtypes]]
        rows += [
            [op, *(_cell(cells[each]) for each in dtypes)] for op, cells in self.grid().items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _in_one_line(result: Result) -> str:
    first, *rest = result.failures[0].strip().splitlines()
    return f"{first} {rest[-1]}" if result.worst == RAISES else first


def _remedy(task: Task, reason: str) -> str:
    user = task.op_under_test.user_function
    if user is None:
        return "Give it a domain in which its formula is finite."
    if "autodiff" in reason or "driver" in reason:
        return "Choose a backend that has autodiff, such as torch, or a check of values."
    return (
        f"Wrap it in a function that takes the arrays by position and the options by name, as in "
        f"{user.expected_call}. It may leave out options."
    )


def _ranges(task: Task, result: Result) -> list[tuple[int, str, Range]]:
    """The failing ranges of a task's own order of derivative, with those that overlap joined."""
    order = int(task.check == "gradients")
    joined: dict[str, list[Range]] = defaultdict(list)
    errors = [error for error in result.errors if error.order == order]
    for label, each in sorted((error.label, each) for error in errors for each in error.ranges):
        if (ranges := joined[label]) and each.least <= ranges[-1].most:
            last = ranges.pop()
            most = max(last.most, each.most)
            passed = tuple(x for x in last.passed + each.passed if not last.least <= x <= most)
            each = Range(last.least, most, max(last.worst, each.worst), passed)
        ranges.append(each)
    return [(order, label, each) for label, ranges in joined.items() for each in ranges]


def _next_samples(passed: tuple[float, ...]) -> str:
    listed = " and ".join(f"{x:.3g}" for x in sorted({*passed}))
    return f" (it passed at {listed})" if passed else ""


def _at_worst(ulps: float, task: Task) -> str:
    if ulps == math.inf:
        return "NaN"
    return "no right digit" if ulps > 2**task.format.precision / 4 else f"{ulps:.3g} ULPs"


def _cell(results: dict[Task, Result]) -> str:
    short = {"passed": "ok", "skipped": "skipped", "known failure": "known"}
    counts = Counter(short.get(result.status, "FAILED") for result in results.values())
    return ", ".join(f"{count} {word}" for word, count in sorted(counts.items())) or "-"


def _record(task: Task, result: Result) -> dict[str, Any]:
    worst: dict[str, float] = {}
    for error in result.errors:
        worst[_ORDERS[error.order]] = max(error.ulps, worst.get(_ORDERS[error.order], 0))
    return {
        "backend": str(task.target),
        "op": task.op,
        "dtype": task.dtype,
        "check": task.check,
        "status": result.status,
        "reason": result.skip_reason if result.status == "skipped" else result.known_failure,
        "skipped_for": sorted(result.skip_reasons),
        "ran": sorted(result.ran),
        "cases": result.checked,
        "declined": result.declined,
        "worst_ulps": {order: n if math.isfinite(n) else "inf" for order, n in worst.items()},
        "failures": result.failures,
        "ranges": [
            {"of": label, "least": each.least, "most": each.most}
            for _, label, each in _ranges(task, result)
        ],
    }
