"""Inputs for the logarithms of special functions, and for the focal loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from arrayops.conformance._cases.binary import Binary
from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.elementwise import Elementwise
from arrayops.conformance._cases.family import Derived, budget, underflow_point, whole_range
from arrayops.conformance._cases.losses import TwoClasses
from arrayops.conformance._reference.arithmetic import floats
from arrayops.conformance._reference.formats import Format


@dataclass(frozen=True)
class Intervals(Binary):
    """Inputs for log_ndtr_diff."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        random, count = seeded("intervals"), budget(format, full)
        reach, ordinary = math.sqrt(2 * underflow_point(format)), 2 * random.standard_normal(count)
        tail, unit = random.uniform(-reach, reach, count), random.uniform(0, 3, count)
        huge = 2 ** random.uniform(0, format.precision, count)
        for name, lower, width in [
            ("ordinary", ordinary, unit),
            ("narrow", ordinary, np.geomspace(format.epsilon, 1, count)),
            ("in the tails", tail, unit / (1 + abs(tail))),
            ("wide", tail, unit * reach),
            ("far out", huge, np.maximum(unit / huge, huge * format.epsilon)),
        ]:
            yield from self._pairs(name, format, lower, lower + width)
        ends = np.sort(whole_range(random, format, (2, count)), axis=0)
        yield from (replace(case, order=1) for case in self._pairs("any ends", format, *ends))

    def _sample(self, name: str, format: Format, *shapes: tuple[int, ...]) -> Case:
        random = seeded(name)
        lower, upper = random.uniform(-0.4, 0.4, shapes[0]), random.uniform(0.6, 3, shapes[1])
        return self._case(name, format, lower, upper)


@dataclass(frozen=True)
class Positives(Binary):
    """Inputs for log_beta."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        random, count = seeded("positives"), budget(format, full)
        yield from self._pairs("ordinary", format, *random.uniform(0, 14, (2, count)))
        yield from self._pairs("small", format, *random.uniform(0, 2.5, (2, count)))
        yield from self._pairs("many sizes", format, *10 ** random.uniform(-8, 8, (2, count)))
        first, second = abs(whole_range(random, format, (2, count)))
        for name, other in [
            ("any", second),
            ("ordinary", np.exp(random.randn(count))),
            ("equal", first),
        ]:
            cases = self._pairs(f"any with {name}", format, first, other)
            yield from (replace(case, order=1) for case in cases)


class Orders(Elementwise):
    """Inputs for log_bessel_i."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        random, count = seeded("orders"), budget(format, full) // 3
        for options in self.variants:
            sizes = (1 + options["nu"]) * 10 ** random.uniform(-3, 4, count)
            x = np.r_[
                random.uniform(0, 14, count), random.uniform(0, 2 + options["nu"], count), sizes
            ]
            yield self._case("sweep", format, x, options)
            x = abs(whole_range(random, format, count))
            yield replace(self._case("any size", format, x, options), order=1)

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        for options in self.variants[:2]:
            yield self._case("every value", format, format.every_value(), options)


class Focal(Derived):
    """Inputs for sigmoid_focal_loss: those of the binary cross-entropy, with options in turn."""

    base = TwoClasses()
    _OPTIONS: tuple[dict[str, float], ...] = (
        {},
        {"alpha": 0.25, "gamma": 0.5},
        {"alpha": 0.999, "gamma": 3.3},
        {"gamma": 0.0},
    )

    def derive(self, case: Case) -> Iterator[Case]:
        kept = {name: x for name, x in case.arguments.items() if not name.endswith("weight")}
        logits, case = floats(kept["logits"]), replace(case, arguments=kept)
        if logits.size < 100 or case.copies > 1:
            yield case.with_options(self._OPTIONS[len(case.name) % 3])
            return
        # A second derivative in the target divides by the square of a probability.
        for order, reach in [(2, 20), (1, 690)]:
            for start, options in enumerate(self._OPTIONS):
                chosen = np.flatnonzero(abs(logits) < reach)[start::4]
                arrays = {name: kept[name][chosen] for name in ("logits", "target")}
                yield replace(case.with_options(arrays | options), order=order)
