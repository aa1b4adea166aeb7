"""Inputs for elementwise ops of two arrays. They are finite, and inside the op's domain."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.elementwise import sweep
from arrayops.conformance._cases.family import LARGE_COPIES, budget, whole_range
from arrayops.conformance._reference.arithmetic import PERIOD, floats
from arrayops.conformance._reference.formats import Array, Format


@dataclass(frozen=True)
class Binary:
    names: tuple[str, str]
    is_inside: Callable[[Array, Array], Array] = lambda first, second: first == first

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        x, random = sweep(format, budget(format, full) // 2), seeded("partners")
        ordinary, shuffled = 3 * random.standard_normal(len(x)), random.permutation(x)
        for case in self._pairs("any with any", format, x, shuffled):
            wide = whole_range(random, format, case.arguments[self.names[0]].shape)
            yield case
            yield replace(case.varied("any cotangent"), direction=format.round(wide), order=1)
        yield from self._pairs("any with ordinary", format, np.r_[x, ordinary], np.r_[ordinary, x])
        yield from self._pairs("any with 0", format, np.r_[x, 0 * ordinary], np.r_[0 * ordinary, x])
        yield from self._pairs("any gap", format, ordinary, ordinary - np.abs(x))
        yield from self._pairs("nearly equal", format, x, x * (1 + format.epsilon * ordinary))
        yield from self._pairs("near 1 and -1", format, ordinary, np.sign(x) + x / 1000)

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        x = floats(format.every_value())
        for partner in (0.0, 0.7):
            same = np.full_like(x, partner)
            yield from self._pairs(
                f"every value, {partner}", format, np.r_[x, same], np.r_[same, x]
            )

    def samples(self, format: Format) -> Iterator[Case]:
        yield self._sample("sample", format, (3, 4, 5), (4, 1))
        yield self._sample("sample of one shape", format, (4, 5), (4, 5))
        yield replace(self._sample("large", format, (2, PERIOD), (PERIOD,)), copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        for shapes in [((), ()), ((0,), ()), ((2, 0, 3), (3,)), ((2, 1), (3,))]:
            yield self._sample(f"shapes {shapes}", format, *shapes)

    def _sample(self, name: str, format: Format, *shapes: tuple[int, ...]) -> Case:
        """Draw first > second > 0, which still holds after rounding them to integers."""
        random = seeded(name)
        first, second = random.uniform(2.6, 6, shapes[0]), random.uniform(0.6, 2.4, shapes[1])
        return self._case(name, format, first, second)

    def _pairs(self, name: str, format: Format, first: Array, second: Array) -> Iterator[Case]:
        def is_minute(x: Array) -> Array:
            return np.asarray((x != 0) & (np.abs(x) < 2**10 * format.working.tiny))

        first, second = floats(format.round(first)), floats(format.round(second))
        kept = np.isfinite(first) & np.isfinite(second) & self.is_inside(first, second)
        is_delicate = is_minute(second) | is_minute(first - second)
        is_delicate |= is_minute(first) & ~self.is_inside(0 * first, second)
        if np.any(ordinary := kept & ~is_delicate):
            yield self._case(name, format, first[ordinary], second[ordinary])
        if np.any(delicate := kept & is_delicate):
            # These cases stop at first derivatives. A second derivative has a term for each
            # argument, and near a pole both can overflow with opposite signs, which gives NaN.
            case = self._case(f"{name}, minute", format, first[delicate], second[delicate])
            yield replace(case, order=1, has_subnormal_steps=True)

    def _case(self, name: str, format: Format, *values: Array) -> Case:
        arguments = dict(zip(self.names, map(format.round, values), strict=True))
        return Case(name, format, arguments, direction_size=16)
