"""Inputs for norms: rows of every magnitude, and rows with a large mean and a tiny variance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.family import Derived, budget, whole_range
from arrayops.conformance._cases.rows import Rows, axes, long_rows, row_case, widths
from arrayops.conformance._reference.arithmetic import PERIOD, floats
from arrayops.conformance._reference.formats import FLOAT64, Format


class Vectors(Rows):
    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        count = budget(format, full) // 30
        yield from widths(format, count)
        yield from _sizes(format, count)
        yield from _offsets(format, count)
        yield from axes(format)
        yield from long_rows(format, full)

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        x = floats(format.every_value())
        x = x[np.isfinite(x)]
        yield row_case("every value beside 1", format, np.stack([x, np.ones_like(x)], axis=-1))

    def samples(self, format: Format) -> Iterator[Case]:
        for case in super().samples(format):
            arguments = {key: value for key, value in case.arguments.items() if key != "where"}
            yield replace(case, arguments=arguments)


class VectorPairs(Derived):
    base = Vectors()

    def derive(self, case: Case) -> Iterator[Case]:
        x, axis = case.arguments["x"], case.arguments["axis"]
        # Flipping pairs each row with another row reversed, so both have the case's range of sizes.
        other = np.flip(np.roll(x, 1)) if x.ndim == 1 else np.flip(x)
        yield replace(case, arguments={"x1": x, "x2": np.array(other), "axis": axis})

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        yield from super().hard_cases(format, full)
        x, noise = seeded("cosine").standard_normal((2, budget(format, full) // 15, 5))
        for name, first, second in [
            ("nearly parallel", x, 3 * x + noise * format.epsilon**0.5),
            ("nearly orthogonal", x[:, :2], x[:, 1::-1] * [1, -1] + noise[:, :2] / 1000),
            ("with one row", x, noise[0]),
            ("broadcast along the row", x[:, :1], noise),
        ]:
            yield Case(name, format, {"x1": format.round(first), "x2": format.round(second)})


@dataclass(frozen=True)
class Layers(Derived):
    """Inputs for layer_norm and rms_norm."""

    parameters: tuple[str, ...]
    base = Vectors()

    def derive(self, case: Case) -> Iterator[Case]:
        x, axis, random = case.arguments["x"], case.arguments["axis"], seeded(case.name)
        row = range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim))
        shape = tuple(x.shape[each] for each in row)
        if case.name in ("masked sample", "rows of 17", "1000 long") or "axis (" in case.name:
            drawn = {name: random.uniform(-2, 2, shape) for name in self.parameters}
            case = case.varied("affine", **{n: case.format.round(v) for n, v in drawn.items()})
        yield case
        if case.name.startswith(("sizes", "offset")):
            yield case.varied("with eps=0", eps=0.0)

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        yield from super().hard_cases(format, full)
        for case in _sizes(format, 2):
            yield case.varied("with a large eps", eps=1e30)
            yield case.varied("with a small eps", eps=1e-30)
        x, weight = seeded("many rows").standard_normal((PERIOD, 3)), format.round([0.5, 1, -2])
        many = row_case("70,000 rows", format, x, **dict.fromkeys(self.parameters, weight))
        yield replace(many, copies=70_000 // PERIOD, direction=np.full(x.shape, 0.07), order=1)


def _sizes(format: Format, count: int) -> Iterator[Case]:
    random = seeded("sizes")

    def between(name: str, low: float, high: float) -> Case:
        sizes = 2 ** np.linspace(low, high, 8 * count)[:, None]
        return row_case(name, format, sizes * random.uniform(-1, 1, (len(sizes), 3)))

    # A second derivative scales as 1/size², so it is representable for half of the exponents.
    yield between("sizes", format.min_exponent / 2 + 4, format.max_exponent / 2 - 4)
    every = between("sizes, all", format.min_exponent + 4, format.max_exponent - 0.01)
    yield replace(every, order=1)
    least = between("sizes, subnormal", format.min_exponent - format.precision, format.min_exponent)
    yield replace(least, order=1, direction_size=format.epsilon / 16, has_subnormal_steps=True)
    spread = row_case("sizes, mixed", format, whole_range(random, format, (8 * count, 3)))
    yield replace(spread, order=0, has_subnormal_steps=True)
    largest = format.largest * np.array([[1, 1, -1], [1, 1, 1], [1, 0, 0]])
    yield replace(row_case("sizes, largest", format, largest), order=1)


def _offsets(format: Format, count: int) -> Iterator[Case]:
    random = seeded("offsets")
    steps = random.randint(-3, 4, (4 * count, 7)) * 2 ** random.uniform(0, 6, (4 * count, 1))
    x = random.uniform(-900, 900, (len(steps), 1)) * (1 + format.epsilon * steps)
    yield row_case("offset", format, x)
    yield row_case("offset, constant", format, np.outer([777.7, 0.1, 0], np.ones(7)))
    # The mean is between two floats, and the deviation is far less than their spacing.
    x = np.full((4, 150 if format == FLOAT64 else 20_011), 777.7) * [[1], [1.1], [1.2], [1.3]]
    x[:, 5] = floats(format.round(x[:, 5])) + 512 * format.epsilon
    yield replace(row_case("offset, one entry apart", format, x), order=1)
