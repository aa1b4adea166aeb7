"""Inputs for logmatmulexp."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.family import LARGE_COPIES, Shape, underflow_point, whole_range
from arrayops.conformance._reference.arithmetic import PERIOD, floats
from arrayops.conformance._reference.formats import FLOAT64, Array, Format


class Products:
    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        n, m = (2, 3) if format == FLOAT64 else (19, 67)
        for k in (1, 2, 33):
            yield replace(_drawn(format, (n, k), (k, m)), order=2 if k == 2 else 1)
        yield _drawn(format, (2, 1, 2, 3), (2, 3, 2))
        for shapes in [((3,), (2, 3, 2)), ((2, 2, 3), (3,)), ((3,), (3,))]:
            yield replace(_drawn(format, *shapes), order=1)

        random = seeded("products")
        a, b = random.standard_normal((n, 4)), random.standard_normal((4, m))
        depths = np.arange(4) * underflow_point(format)
        yield _case("peaks that do not meet", format, a - depths, b - depths[::-1, None])
        yield _case(
            "confident", format, a * (depths > 0) - 9 * np.arange(4), b * (depths > 0)[:, None]
        )
        yield _case("-inf", format, np.where(a < 0, -np.inf, a), np.where(b < 0, -np.inf, b))
        offset = 1 / (16 * format.epsilon)
        yield _case("offsets that cancel", format, a + offset, b - offset)
        yield _case("ties", format, np.round(a), np.round(b))
        wide = (whole_range(random, format, each.shape) for each in (a, b))
        yield replace(_case("whole range", format, *wide), order=0)
        for length in (1_000, 2**20) if full else (1_000,):
            yield replace(
                _drawn(format, (2, PERIOD), (PERIOD, 2)), copies=length // PERIOD, order=1
            )
        many = replace(_drawn(format, (1, 2), (2, PERIOD)), direction=np.full((1, PERIOD), 0.7))
        yield replace(many.varied("many columns"), copies=1_500, order=1)

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        x = floats(format.every_value())
        a = np.stack([x, np.zeros_like(x)], axis=-1)[x < np.inf]
        # b is an integer array, so it has no gradient, which would be a sum over every value.
        yield _case("every value", format, a, a[0]).with_options({"b": np.zeros(2, np.int8)})

    def samples(self, format: Format) -> Iterator[Case]:
        yield _drawn(format, (2, 3, 4), (4, 5))
        yield _drawn(format, (3, 1), (1,))
        yield replace(_drawn(format, (1, 2), (2, PERIOD)), copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        for shapes in [((0, 2), (2, 3)), ((2, 0), (0, 3)), ((0,), (0,)), ((0, 2, 1), (1, 3))]:
            yield _drawn(format, *shapes)


def _case(name: str, format: Format, a: Array, b: Array) -> Case:
    return Case(name, format, {"a": format.round(a), "b": format.round(b)})


def _drawn(format: Format, *shapes: Shape) -> Case:
    name = f"shapes {shapes}"
    random = seeded(name)
    return _case(name, format, *(2 * random.standard_normal(shape) for shape in shapes))
