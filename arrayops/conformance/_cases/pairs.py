"""Inputs for distances and kernels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np

from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.family import LARGE_COPIES, budget, underflow_point
from arrayops.conformance._reference.arithmetic import PERIOD
from arrayops.conformance._reference.formats import FLOAT64, Array, Format


@dataclass(frozen=True)
class Distances:
    variants: tuple[dict[str, Any], ...] = ({},)
    """The sets of options to try."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        for options in self.variants:
            for case in self._distances(format, budget(format, full) // 3, options):
                yield case.with_options(options)
        # Shapes and broadcasting barely depend on the options, so by default each case gets one
        # set.
        for case, turn in zip(self._arrangements(format, full), cycle(self.variants)):
            yield from map(case.with_options, self.variants if full else [turn])

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        x = format.every_value().astype(np.float64)
        x = x[(x == 0) | ((x * x >= format.working.tiny) & (x * x <= format.working.largest))]
        case = _case("every distance", format, x, np.zeros(1), feature_ndims=0, paired=True)
        # y is an integer 0, so it has no gradient, which would be a sum over all the pairs.
        return map(case.with_options({"y": np.zeros(1, np.int8)}).with_options, self.variants)

    def samples(self, format: Format) -> Iterator[Case]:
        x, y = _points("sample", (2, 3, 2), (2, 4, 2))
        yield _case("sample", format, x, y, **self.variants[0])
        yield _case("sample without y", format, x[0], **self.variants[-1])
        large = _case("large sample", format, *_points("large", (1, 2), (PERIOD, 2)))
        yield replace(large.with_options(self.variants[0]), copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        for shapes in [((0, 2), (3, 2)), ((3, 2), (0, 2)), ((2, 0), (3, 0)), ((0, 2, 1), (3, 1))]:
            yield _case(f"shapes {shapes}", format, *_points("empty", *shapes))
        yield _case("one pair", format, *_points("pair", (3,), (3,)), paired=True)
        yield _case("0-d", format, *_points("pair", (), ()), feature_ndims=0, paired=True)

    def _distances(self, format: Format, count: int, options: dict[str, Any]) -> Iterator[Case]:
        yield from _close_points(format)
        yield from _distance_sweep(format, count)

    def _arrangements(self, format: Format, full: bool) -> Iterator[Case]:
        yield from _shapes(format)
        yield from _long_sums(format, full)


class Kernels(Distances):
    def samples(self, format: Format) -> Iterator[Case]:
        first, *others = super().samples(format)
        scale, amplitude = format.round([0.75, 1.5]), format.round([[[1.25]], [[0.5]]])
        yield first.varied("scaled", length_scale=scale, amplitude=amplitude)
        yield from others

    def _distances(self, format: Format, count: int, options: dict[str, Any]) -> Iterator[Case]:
        yield from super()._distances(format, count, options)
        yield from _tails(format, count, options.get("nu", math.inf))

    def _arrangements(self, format: Format, full: bool) -> Iterator[Case]:
        yield from super()._arrangements(format, full)
        yield from _scales(format)


class Matern(Kernels):
    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        yield from super().hard_cases(format, full)
        # Between them, these orders and distances reach each form of the formula for an array.
        distances = np.r_[0, np.geomspace(0.03, 12, 5 if format == FLOAT64 else 40)]
        case = _at_distances("ν as an array", format, distances)
        for nu in (0.3, 2.0, 2.5, 20.0, *(0.02, 0.5, 1.0, 1.5, 8.4, 12.6, 900.0) * full):
            yield case.varied(f"ν={nu}", nu=format.round(nu))


def _case(name: str, format: Format, x: Array, y: Array | None = None, **options: Any) -> Case:
    points = {"x": format.round(x)} | ({} if y is None else {"y": format.round(y)})
    features = math.prod(x.shape[x.ndim - options.get("feature_ndims", 1) :])
    return Case(name, format, points | options, features=features)


def _points(label: str, *shapes: tuple[int, ...]) -> list[Array]:
    """Points about 1 apart however many features they have."""
    random = seeded(label)
    return [
        np.asarray(random.standard_normal(shape) / math.sqrt(max((1, *shape[1:][-1:]))))
        for shape in shapes
    ]


def _at_distances(name: str, format: Format, distances: Array) -> Case:
    """Pairs of points in the plane, one on each side of the origin."""
    angles = seeded(name).uniform(0, 2 * np.pi, len(distances))
    gaps = distances[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    return _case(name, format, 0.75 * gaps, -0.25 * gaps, paired=True)


def _shapes(format: Format) -> Iterator[Case]:
    n, m = (2, 3) if format == FLOAT64 else (19, 67)
    for d in (1, 3, 17):
        yield _case(f"{d} features", format, *_points("plain", (n, d), (m, d)))
    yield _case("without y", format, *_points("alone", (m, 2)))
    yield _case("batches", format, *_points("batches", (2, 1, 2, 2), (3, 1, 2)))
    yield _case("scalar points", format, *_points("scalars", (n,), (m,)), feature_ndims=0)
    yield _case("matrices", format, *_points("matrices", (2, 2, 2), (2, 2, 2)), feature_ndims=2)
    yield _case("paired", format, *_points("paired", (2, 1, 2), (3, 2)), paired=True)


def _close_points(format: Format) -> Iterator[Case]:
    """Close points, whose distance is lost by expanding |x - y|² or scaling before subtracting."""
    x, noise = _points("close", (3, 2), (3, 2))
    yield _case("duplicates without y", format, x[[0, 1, 0]])
    offset = 1 / (16 * format.epsilon)
    # Paired, so that the gradient of a close pair is not lost in a sum over distant ones.
    first = np.concatenate([x, x, offset + x])
    second = np.concatenate([x, x * (1 + 8 * format.epsilon * noise), offset + noise])
    yield _case("equal, nearly equal and offset pairs", format, first, second, paired=True)
    yield replace(_case("equal, nearly equal and offset", format, first[::2], second[::2]), order=1)


def _long_sums(format: Format, full: bool) -> Iterator[Case]:
    for length in (1_000, 100_000) if full else (1_000,):
        copies = length // PERIOD
        x, y = _points("features", (1, PERIOD), (2, PERIOD))
        wide = _case(f"{length} features", format, x / copies**0.5, y / copies**0.5)
        yield replace(wide, copies=copies, features=copies * PERIOD)
    # With every cotangent positive and every y on one side, a gradient's sum does not cancel.
    x, y = _points("many", (1, 2), (PERIOD, 2))
    many = _case("many points", format, x - 1, np.abs(y))
    yield replace(many, copies=40_000 if full else 1_500, direction=np.full((1, PERIOD), 0.7))


def _distance_sweep(format: Format, count: int) -> Iterator[Case]:
    """Every size of distance whose square is a normal number of the working type."""
    low = max(format.min_exponent, format.working.min_exponent / 2) + 1
    high = min(format.max_exponent, format.working.max_exponent / 2) - 1
    distances = 2 ** np.linspace(low, high, count)
    is_safe = distances**2 >= format.working.safe_minimum
    yield _at_distances("distances of every size", format, distances[is_safe])
    if not is_safe.all():
        least = _at_distances("the least distances", format, distances[~is_safe])
        yield replace(least, has_subnormal_steps=True)


def _scales(format: Format) -> Iterator[Case]:
    random = seeded("scales")

    def positive(*shape: int) -> Array:
        return format.round(random.uniform(0.5, 2, shape))

    x, y = _points("scales", (2, 2), (3, 2))
    case = _case("scaled", format, x, y)
    yield case.varied("by numbers", length_scale=0.75, amplitude=1.5)
    yield case.varied("by an inverse number", inverse_length_scale=1.75)
    yield case.varied("by 0-d arrays", length_scale=positive(), amplitude=positive())
    yield case.varied("by feature", inverse_length_scale=positive(2), amplitude=positive(2, 3))
    yield case.varied("in a batch", length_scale=positive(2, 1, 2), amplitude=positive(2, 1, 1))
    yield case.varied("with a feature off", inverse_length_scale=format.round([0, 1.25]))
    yield _case("scaled without y", format, y[[0, 1, 0]], length_scale=positive(2))
    yield _case("scaled pairs", format, x, y[:2], length_scale=positive(2, 2), paired=True)
    offset = 1 / (16 * format.epsilon)
    yield _case("scaled, large offset", format, offset + x, offset + y, length_scale=positive())
    for sign in (-1, 1):
        # The squares of these differences, before scaling, are outside the format's range.
        unit = 1.3 * 2.0 ** (sign * 0.75 * format.max_exponent)
        extreme = _case(f"in units of {unit:.0e}", format, x * unit, y * unit)
        yield replace(extreme.varied("scaled", length_scale=format.round(unit)), order=1)
        inverse = format.round(1 / unit)
        yield replace(extreme.varied("inverse", inverse_length_scale=inverse), order=1)


def _tails(format: Format, count: int, nu: float) -> Iterator[Case]:
    def at_exponents(name: str, t: Array) -> Case:
        distances = np.sqrt(2 * t) if nu == math.inf else t / math.sqrt(2 * nu)
        if 2.5 < nu < math.inf:  # The kernel is Gaussian near 0 and exponential in the tail.
            distances = np.sqrt(2 * t + distances**2)
        return _at_distances(name, format, distances)

    underflow = underflow_point(format)
    subnormal = np.linspace(underflow - 2, underflow + 18, count // 2)
    normal = np.geomspace(0.01, underflow, count)
    yield at_exponents("from near to far", np.concatenate([normal, subnormal]))
    tail = at_exponents("exp is subnormal", subnormal)
    yield replace(tail.varied("large amplitude", amplitude=1000.0), order=0)
