"""Inputs for ops along a row of logits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.family import (
    LARGE_COPIES,
    Derived,
    budget,
    underflow_point,
    whole_range,
)
from arrayops.conformance._cases.oracle import Formula
from arrayops.conformance._reference.arithmetic import PERIOD, Arithmetic
from arrayops.conformance._reference.autodiff import given
from arrayops.conformance._reference.formats import FLOAT64, Array, Format


class Rows:
    """Inputs for softmax and related ops."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        count = budget(format, full) // 30
        yield from widths(format, count)
        yield from _hard_rows(format, count)
        yield from axes(format)
        yield from _masks(format)
        yield from long_rows(format, full)

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        x = format.every_value().astype(np.float64)
        x = x[x < np.inf]
        yield row_case("every value beside 0", format, np.stack([x, np.zeros_like(x)], axis=-1))

    def samples(self, format: Format) -> Iterator[Case]:
        random = seeded("sample")
        x = 2 * random.standard_normal((3, 4, 5))
        yield row_case("masked sample", format, x, axis=1, where=random.uniform(size=x.shape) < 0.8)
        yield row_case("sample", format, x[0])
        # On rows of one entry logsumexp is the identity, and could wrongly return the input array.
        yield row_case("rows of one", format, x[0, :, :1])
        x = random.standard_normal((2, PERIOD))
        yield replace(row_case("large sample", format, x), copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        yield row_case("0-d", format, np.array(0.75), axis=None)
        yield row_case("no axes", format, np.array([0.75, -2]), axis=())
        for shape in [(0,), (2, 0), (0, 3), (2, 0, 3)]:
            yield row_case(f"shape {shape}", format, np.zeros(shape))


class WeightedRows(Rows):
    """Inputs for logsumexp."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        yield from super().hard_cases(format, full)
        random = seeded("weights")
        shape = (budget(format, full) // 30, 6)
        case = row_case("weighted", format, 3 * random.standard_normal(shape))
        b = random.uniform(0.1, 3, shape)
        signs, kept = random.choice([-1, 1], shape), random.uniform(size=shape) < 0.6
        kept[:, 0] = True
        yield case.varied("keepdims", b=format.round(b), keepdims=True)
        yield case.varied("by one row", b=format.round(b[0]))
        yield case.varied("by a batch of rows", b=format.round(b[:2, None, :]))
        yield case.varied("with zeros", b=format.round(b * kept))
        yield case.varied("masked", b=format.round(b), where=kept)
        yield case.varied("with both signs", b=format.round(b * signs), return_sign=True)
        yield case.varied("by ones", b=format.round(np.ones(4)), x=format.round([0, -20, -25, -30]))
        wide = np.abs(whole_range(random, format, shape)) ** 0.25
        yield case.varied("over many binades", b=format.round(wide))
        largest = format.round(np.full(shape, format.largest))
        yield replace(case.varied("by the largest number", b=largest), order=0)

    def samples(self, format: Format) -> Iterator[Case]:
        masked, *others = super().samples(format)
        yield masked.varied("weighted", b=format.round(seeded("b").uniform(0.5, 2, (4, 5))))
        yield from others


class MeanRows(Rows):
    """Inputs for logmeanexp."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        yield from super().hard_cases(format, full)
        noise = seeded("mean").standard_normal((budget(format, full) // 10, 5))
        sizes = 2 ** np.linspace(format.min_exponent / 2, 1, len(noise))[:, None]
        yield row_case("small, so that log n would cancel", format, sizes * noise, keepdims=True)
        yield row_case("mask along the row", format, noise[:2], where=np.array([[True], [False]]))


class Scans:
    """Inputs for logcumsumexp."""

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        count = budget(format, full) // 30
        for turn, case in enumerate([*widths(format, count), *_hard_rows(format, count)]):
            yield case.varied("reversed", reverse=True) if turn % 2 else case
        x = 3 * seeded("axes").standard_normal((2, 35, 3))
        yield replace(row_case("axis 0", format, x, axis=0), order=1)
        yield replace(row_case("axis 1", format, x, axis=1, reverse=True), order=1)
        # Each new maximum rescales the sum, and a constant row repeats the same rounding error.
        length = 100 if format == FLOAT64 else 2**20 if full else 10_007
        ramp = np.linspace(0, 1, length)
        rows = np.stack([0.3 + 0 * ramp, ramp - 5, 60 * ramp, -60 * ramp, np.sin(1e4 * ramp)])
        long = replace(row_case(f"{length} long", format, rows), order=1)
        yield replace(long, direction=np.full(rows.shape, 0.7))

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        for case in Rows().exhaustive_cases(format):
            yield from (case, case.varied("reversed", reverse=True))

    def samples(self, format: Format) -> Iterator[Case]:
        random = seeded("sample")
        x = 2 * random.standard_normal((3, 4, 5))
        yield row_case("reversed sample", format, x, axis=1, reverse=True)
        yield row_case("sample", format, x[0])
        yield row_case("rows of one", format, x[0, :, :1])
        x = random.standard_normal((PERIOD, 2))
        yield replace(row_case("large sample", format, x), copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        for shape in [(), (0,), (2, 0), (0, 3), (2, 0, 3)]:
            yield row_case(f"shape {shape}", format, np.full(shape, 0.75))


@dataclass(frozen=True)
class RowsBackward(Derived):
    """Inputs for a function of ``grad`` and ``y``, where ``y`` is the result of ``forward``."""

    forward: Formula
    base = Rows()

    def derive(self, case: Case) -> Iterator[Case]:
        x = given(Arithmetic(case.format.tiny, case.copies), case.arguments["x"])
        y: Any = self.forward(**case.arguments | {"x": x})
        grad = case.draw_direction("grad", x.shape, case.format)
        arguments = {"grad": grad, "y": case.format.round(y.value), "axis": case.arguments["axis"]}
        yield replace(case, arguments=arguments)


def row_case(name: str, format: Format, x: Array, **options: Any) -> Case:
    return Case(name, format, {"x": format.round(x), "axis": -1, **options})


def widths(format: Format, count: int) -> Iterator[Case]:
    """Lengths on both sides of the widths of vector registers and unrolled loops."""
    for width in (1, 2, 3, 15, 16, 17, 31, 32, 33, 65):
        x = 3 * seeded(f"width {width}").standard_normal((count // 2, width))
        yield replace(row_case(f"rows of {width}", format, x), order=2 if width in (2, 17) else 1)


def _hard_rows(format: Format, count: int) -> Iterator[Case]:
    random = seeded("hard rows")
    shape = (2 * count, 5)
    noise = random.standard_normal(shape)
    one_hot = np.eye(5)[random.randint(5, size=len(noise))]
    underflow = underflow_point(format)

    def led_by(low: float, high: float) -> Array:
        """Rows whose maximum is 0, so that logsumexp is about the sum of the small terms."""
        return np.asarray((1 - one_hot) * (noise - random.uniform(low, high, (len(noise), 1))))

    confident = row_case("confident", format, led_by(5, 45))
    yield confident
    yield replace(confident.varied("one-hot at the peak"), direction=one_hot)
    yield replace(confident.varied("one-hot elsewhere"), direction=np.roll(one_hot, 1, axis=-1))
    yield replace(confident.varied("cotangent 1"), direction=np.ones(shape))
    yield row_case("subnormal tails", format, led_by(underflow - 4, underflow + 8))
    yield row_case("ties", format, np.round(noise))
    yield row_case("nearly flat", format, noise * format.epsilon**0.5)
    offsets = random.choice([-0.25, 0.25], (len(noise), 1)) / format.epsilon
    yield row_case("large offsets", format, offsets + 2 * noise)
    yield row_case("whole range", format, whole_range(random, format, shape))
    yield row_case("largest numbers", format, format.largest * np.array([[1, 1, -1], [-1, -1, -1]]))
    yield row_case("-inf logits", format, np.where(noise < 0, -np.inf, 3 * noise))

    # A sequential sum loses every one of these terms when it adds them to the maximum's 1.
    for width in (32, 256):
        tail = np.log(0.49 * format.working.epsilon) * (np.arange(width) > 0)
        yield replace(row_case(f"{width} terms under half an ULP", format, tail[None]), order=0)

    # The maximum has a small probability here, so a special case for it must not cost accuracy.
    flat = random.uniform(0, 0.1, (1, 200))
    yield replace(row_case("flat, one-hot at the peak", format, flat), direction=flat == flat.max())


def axes(format: Format) -> Iterator[Case]:
    x = 3 * seeded("axes").standard_normal((2, 3, 4))
    for axis in (0, -2, (0, 2), (2, 1), None):
        yield replace(
            row_case(f"axis {axis}", format, x, axis=axis), order=2 if axis == (0, 2) else 1
        )


def _masks(format: Format) -> Iterator[Case]:
    random = seeded("axes")
    x = 3 * random.standard_normal((2, 3, 4))
    kept = random.uniform(size=x.shape) < 0.6
    yield row_case("masked", format, np.where(kept, x, format.largest), where=kept)
    yield row_case(
        "broadcast mask", format, x, axis=(0, 1), where=np.array([[True], [False], [True]])
    )


def long_rows(format: Format, full: bool) -> Iterator[Case]:
    """Long periodic and constant rows. Their rounding errors repeat, and so add up in a sum."""
    random = seeded("long rows")
    x = np.stack([random.standard_normal(PERIOD), np.full(PERIOD, 0.3)])
    for length in (1_000, 70_000, 2**24) if full and not format.is_half else (1_000, 70_000):
        rows = replace(row_case(f"{length} long", format, x), copies=length // PERIOD)
        rows = replace(rows, order=2 if length == 70_000 else 1)
        yield rows
        yield rows.varied("along axis 0", x=format.round(x.T), axis=0)
        if length == 70_000:
            yield replace(rows.varied("cotangent 0.7"), direction=np.full(x.shape, 0.7))
    if format != FLOAT64:
        x = random.standard_normal(20_011)
        x[12_345] = 25
        yield row_case("long and confident", format, x)
