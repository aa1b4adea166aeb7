"""Inputs for elementwise ops and their ``*_backward`` functions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.family import LARGE_COPIES, budget, underflow_point, whole_range
from arrayops.conformance._reference.arithmetic import PERIOD
from arrayops.conformance._reference.formats import Array, Format


@dataclass(frozen=True)
class Elementwise:
    variants: tuple[dict[str, Any], ...] = ({},)
    """The sets of options to try."""
    into_domain: Callable[[Array], Array] = np.positive
    """Maps ordinary numbers to inputs at which the op is finite."""
    landmarks: tuple[float, ...] = ()
    """Points other than 0 to sweep closely, such as a root or an end of the domain."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        count = budget(format, full)
        for options in self.variants:
            x = sweep(format, count, abs(options.get("alpha", 1)) / options.get("beta", 1))
            nearby = np.geomspace(format.epsilon / 2, 0.5, count // 2) * [[-1], [0], [1]]
            x = np.concatenate([*(np.unique(each + nearby) for each in self.landmarks), x])
            yield self._case("sweep", format, x, options)
            yield replace(self._case("NaN", format, np.array([1, np.nan, -1]), options), order=1)
            x = x[:: len(x) // count]
            wide = format.round(whole_range(seeded("cotangents"), format, len(x)))
            yield self._pulled_back(
                self._case("cotangents of every size", format, x, options), wide
            )

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        for options in self.variants:
            case = self._case("every value", format, format.every_value(), options)
            yield case
            yield self._pulled_back(case.varied("cotangent 1"), format.round(np.ones(2**16)))

    def samples(self, format: Format) -> Iterator[Case]:
        x = 3 * seeded("sample").standard_normal((3, 4, 5))
        yield self._case("sample", format, self.into_domain(x), self.variants[-1])
        # Some activations are the identity for large x, and could wrongly return the input array.
        yield self._case("positive sample", format, self.into_domain(50 + x[0]), self.variants[0])
        x = self.into_domain(seeded("large sample").standard_normal((2, PERIOD)))
        yield replace(self._case("large sample", format, x, self.variants[0]), copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        for shape in [(), (1,), (0,), (2, 0, 3)]:
            x = self.into_domain(np.full(shape, 0.75))
            yield self._case(f"shape {shape}", format, x, self.variants[0])

    def _case(self, name: str, format: Format, x: Array, options: dict[str, float]) -> Case:
        # Tangents and cotangents are at least 1 in size, so that an intermediate overflows only if
        # the exact result does.
        return Case(name, format, {"x": format.round(x), **options}, direction_size=16)

    def _pulled_back(self, case: Case, cotangent: Array) -> Case:
        return replace(case, direction=cotangent, order=1)


class Backward(Elementwise):
    """The same inputs, with the cotangent as the argument ``grad``."""

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        yield from super().odd_shapes(format)
        case = self._case("broadcast", format, np.array([-1.5, 0.5, 2]), self.variants[0])
        yield case.varied("both ways", grad=format.round([[0.75], [-3.0]]))

    def _case(self, name: str, format: Format, x: Array, options: dict[str, float]) -> Case:
        case = super()._case(name, format, x, options)
        grad = case.draw_direction("grad", x.shape, format)
        return replace(case, arguments={"grad": grad, **case.arguments})

    def _pulled_back(self, case: Case, cotangent: Array) -> Case:
        return replace(case, arguments=case.arguments | {"grad": cotangent}, order=0)


def sweep(format: Format, count: int, stretch: float = 1.0) -> Array:
    random = seeded("sweep")
    underflow, digits = underflow_point(format), -math.log(format.working.epsilon)
    exponentiated = [
        random.uniform(0, 2, count),
        random.uniform(0, 1.2 * digits, count),  # up to where 1 + exp(-t) rounds to 1
        random.uniform(0, underflow, count // 2),
        random.uniform(underflow - 2, underflow + 2, count // 2),
        random.uniform(underflow, underflow + 1.2 * digits, count // 2),  # exp(-t) is subnormal
        np.exp(random.uniform(-1.2 * digits, 0, count // 2)),  # down to where exp(t) rounds to 1
    ]
    sizes = stretch * np.concatenate(exponentiated)
    limits = np.array([0, format.tiny * format.epsilon, format.tiny, 1, format.largest, np.inf])
    signed = sizes * random.choice([-1, 1], len(sizes))
    return np.concatenate([signed, whole_range(random, format, count), limits, -limits])
