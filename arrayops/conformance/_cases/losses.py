"""Inputs for losses, entropy and divergence. No target is on a class of probability 0."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.elementwise import sweep
from arrayops.conformance._cases.family import LARGE_COPIES, Derived, budget, underflow_point
from arrayops.conformance._cases.rows import Rows
from arrayops.conformance._reference.arithmetic import PERIOD, floats
from arrayops.conformance._reference.formats import FLOAT64, Array, Format

_IGNORED = -100
_REDUCTIONS = ("mean", "sum", "none")


def _renamed(case: Case, name: str, **arguments: Any) -> Case:
    others = {key: value for key, value in case.arguments.items() if key != "x"}
    return replace(case, arguments={name: case.arguments["x"]} | arguments | others)


class Entropy(Derived):
    base = Rows()

    def derive(self, case: Case) -> Iterator[Case]:
        yield _renamed(case, "logits")


class Divergence(Derived):
    base = Rows()

    def derive(self, case: Case) -> Iterator[Case]:
        x = floats(case.arguments["x"])
        other = seeded(case.name).permutation(x.ravel()).reshape(x.shape)
        q = case.format.round(np.where((other == -np.inf) & (x > -np.inf), 0, other))
        if q.size and "where" in case.arguments:
            q = case.format.round(seeded(case.name).standard_normal(x.shape))
        yield _renamed(case, "p_logits", q_logits=q)

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        yield from super().hard_cases(format, full)
        p, noise = 3 * seeded("divergence").standard_normal((2, budget(format, full) // 15, 5))

        def pair(name: str, p: Array, q: Array) -> Case:
            return Case(name, format, {"p_logits": format.round(p), "q_logits": format.round(q)})

        yield pair("nearly equal", p, p + noise * format.epsilon**0.5)
        confident = p - 25 * np.arange(5).clip(max=1)
        yield pair("both confident", confident, confident + noise)
        yield pair("q by one row", p, noise[0])
        yield pair("p uniform", p[:, :1], noise)
        deep = np.linspace(1, 1.9, 8)[:, None] * [0, -underflow_point(format)]
        yield replace(pair("p underflows", deep, np.array([0, -format.largest / 2])), order=0)


class Classes(Derived):
    """Inputs for cross_entropy: labels, and probabilities."""

    base = Rows()

    def derive(self, case: Case) -> Iterator[Case]:
        x, axis, random = floats(case.arguments["x"]), case.arguments["axis"], seeded(case.name)
        live = (x > -np.inf) & case.arguments.get("where", True)
        shares = np.asarray(random.uniform(0.1, 1, x.shape) * live)
        if isinstance(axis, int) and case.copies == 1 and x.shape[axis]:
            # About half of the rows are labelled with their largest logit, where the loss is least.
            peaks = np.where(live, x, -np.inf).argmax(axis)
            labels = np.where(random.uniform(size=peaks.shape) < 0.5, peaks, shares.argmax(axis))
            labels = np.where(live.any(axis), labels, _IGNORED)
            options = {"ignore_index": _IGNORED, "reduction": "none"}
            yield _renamed(case, "logits", target=labels, **options).varied("labels")
        shares /= np.maximum(shares.sum(axis, keepdims=True), 0.1) * min(case.copies, 64)
        soft = _renamed(case, "logits", target=case.format.round(shares), reduction="none")
        # The derivative in the target is a log-probability, which may itself overflow.
        overflows = np.any(np.abs(x[live]) > case.format.working.largest / 2)
        yield replace(soft.varied("probabilities"), order=0 if overflows else case.order)

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        yield from super().hard_cases(format, full)
        yield from self._options(format, (2, 3, 2) if format == FLOAT64 else (3, 37, 5), full)
        random = seeded("many rows")
        x, labels = random.standard_normal((PERIOD, 3)), random.randint(3, size=PERIOD)
        many = Case("70,000 rows", format, {"logits": format.round(x), "target": labels})
        many = replace(many, copies=70_000 // PERIOD, direction_size=1024, order=1)
        yield many
        yield many.varied("weighted", weight=format.round([0.3, 1, 2]), ignore_index=1)
        huge = {"logits": format.round([[0, -format.largest]] * 3), "target": np.ones(3, int)}
        yield Case("a mean whose sum overflows", format, huge, order=1)

    def samples(self, format: Format) -> Iterator[Case]:
        yield self._with(format, (3, 4, 5), True, True, True, 0.125, "mean")
        yield self._with(format, (4, 5, 1), False, False, False, 0.0, "sum")
        yield Case(
            "rows of one", format, {"logits": format.round([[2], [3]]), "target": np.zeros(2, int)}
        )
        large = self._with(format, (PERIOD, 3, 1), True, False, False, 0.0, "none")
        yield replace(large, copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        yield from super().odd_shapes(format)
        for shape, label in [((3,), 2), ((0, 3), 0), ((2, 0), _IGNORED)]:
            arguments = {
                "logits": format.round(np.ones(shape)),
                "target": np.full(shape[:-1], label),
            }
            yield Case(f"mean, shape {shape}", format, arguments | {"ignore_index": _IGNORED})

    def _options(self, format: Format, shape: tuple[int, int, int], full: bool) -> Iterator[Case]:
        for turn, (labels, weighted, masked) in enumerate(product((True, False), repeat=3)):
            for smoothing in (0.0, 0.1, 0.999, 1.0) if full else (0.1,):
                for reduction in _REDUCTIONS if full else [_REDUCTIONS[turn % 3]]:
                    yield self._with(format, shape, labels, weighted, masked, smoothing, reduction)

    def _with(
        self,
        format: Format,
        shape: tuple[int, int, int],
        has_labels: bool,
        is_weighted: bool,
        is_masked: bool,
        smoothing: float,
        reduction: str,
    ) -> Case:
        name = f"{shape}, {has_labels=}, {is_weighted=}, {is_masked=}, {smoothing=}, {reduction}"
        random = seeded(name)
        kept = (random.uniform(size=shape) < 0.7) | (not is_masked)
        kept[:, 0] = True
        logits, shares = 2 * random.standard_normal(shape), random.uniform(0.1, 1, shape) * kept
        arguments: dict[str, Any] = {"logits": format.round(logits), "axis": 1}
        if has_labels:
            labels = shares.argmax(1)
            labels.flat[1] = 77
            arguments |= {"target": labels, "ignore_index": 77}
        else:
            arguments["target"] = format.round(shares / shares.sum(1, keepdims=True))
        if is_weighted:
            arguments["weight"] = format.round(random.uniform(0.2, 3, shape[1]))
        if is_masked:
            arguments["where"] = kept
        return Case(
            name, format, arguments | {"label_smoothing": smoothing, "reduction": reduction}
        )


class TwoClasses:
    """Inputs for binary_cross_entropy_with_logits."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        x, random = floats(format.round(sweep(format, budget(format, full) // 2))), seeded("binary")
        x = x[np.isfinite(x)]
        yield _binary("hard targets", format, x, random.randint(2, size=len(x)))
        yield _binary("soft targets", format, x, random.uniform(size=len(x)))
        x = x[np.abs(x) < format.largest / 4096]
        weights = {
            "weight": 2 ** random.uniform(-3, 8, len(x)),
            "pos_weight": np.abs(np.cos(x)) * 3,
        }
        yield _binary("weighted", format, x, random.randint(3, size=len(x)) / 2, **weights)
        for reduction in ("mean", "sum"):
            yield next(self.samples(format)).varied(reduction, reduction=reduction)
        many = _binary("70,000 entries", format, np.linspace(-3, 4, PERIOD), np.full(PERIOD, 0.25))
        many = replace(many, copies=70_000 // PERIOD, direction_size=1024, order=1)
        yield many.varied("mean", reduction="mean")

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        x = floats(format.every_value())
        x = x[np.isfinite(x)]
        for target in (0, 0.75):
            yield _binary(f"every value, {target}", format, x, np.full_like(x, target))

    def samples(self, format: Format) -> Iterator[Case]:
        random = seeded("sample")
        x, target = 2 * random.standard_normal((3, 4, 5)), random.uniform(size=(3, 4, 5))
        weights = {
            "weight": random.uniform(0.5, 2, (4, 1)),
            "pos_weight": random.uniform(0.5, 2, 5),
        }
        yield _binary("weighted sample", format, x, target, **weights)
        yield _binary("sample", format, x[0], target[0]).varied("mean", reduction="mean")
        x, target = random.standard_normal((2, PERIOD)), random.uniform(size=(2, PERIOD))
        yield replace(_binary("large sample", format, x, target), copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        for shape, reduction in product([(), (0,), (2, 0, 3)], _REDUCTIONS):
            case = _binary(f"shape {shape}", format, np.full(shape, 0.75), np.full(shape, 0.25))
            yield case.varied(reduction, reduction=reduction)


def _binary(name: str, format: Format, logits: Array, target: Array, **weights: Array) -> Case:
    arrays = {"logits": logits, "target": target} | weights
    arguments = {key: format.round(value) for key, value in arrays.items()}
    return Case(name, format, arguments | {"reduction": "none"})
