"""Inputs for an op from `arrayops.extend`. Each case sweeps one thing, within the op's domain."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from arrayops._extend.definition import Definition
from arrayops._extend.user_op import UserOp
from arrayops.conformance._cases.case import Case, Sweep, seeded
from arrayops.conformance._cases.catalogue import OpUnderTest
from arrayops.conformance._cases.elementwise import sweep
from arrayops.conformance._cases.exact_formula import ExactFormula
from arrayops.conformance._cases.family import Shape
from arrayops.conformance._reference.arithmetic import floats
from arrayops.conformance._reference.formats import FLOAT64, Array, Format

_ROW_SIZE = 4


def under_test(op: UserOp) -> OpUnderTest:
    definition, (domain, bounds, reference) = op._definition, op._claims
    if definition.family == "radial_kernel":  # the rest of a kernel is ours, and checked as such
        definition = replace(definition, family="elementwise")
        op, domain = UserOp(definition), {definition.arrays[0]: (0, math.inf), **domain}
    inputs = _Inputs(definition, domain)
    return OpUnderTest(op, ExactFormula(definition, reference), inputs, bounds=bounds)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Inputs:
    """It has only the hard cases of a `Family`, since the formula is all that is checked."""

    definition: Definition
    domain: Mapping[str, tuple[float, float]]

    def __post_init__(self) -> None:
        for each in self.definition.parameters[len(self.definition.arrays) :]:
            if each.default is each.empty and each.name not in self.domain:
                raise ValueError(
                    f"{self.definition.name}: the option {each.name} has no value to check; give "
                    f"it a default, or declare domain={{{each.name!r}: (least, most)}}"
                )

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        count = (50 if format == FLOAT64 else 100) * (16 if full else 1)
        cases = self._rows if self.definition.family == "rowwise" else self._entries
        for options in self._options(format):
            for name, swept, arrays in cases(format, count):
                arrays = {key: format.round(x) for key, x in arrays.items()}
                kept = np.all([self._is_inside(*pair) for pair in arrays.items()], axis=0)
                if kept.any():
                    arguments = {key: x[kept] for key, x in arrays.items()} | options
                    case = Case(name, format, arguments, order=1)
                    fixed = ", ".join(f"{key}={x:.3g}" for key, x in options.items())
                    label = f"{name} (with {fixed})"
                    is_named = any(key in self.domain for key in options)
                    over = (
                        None if swept is None else Sweep(label if is_named else name, swept[kept])
                    )
                    direction = None if self.definition.family == "rowwise" else np.ones(kept.sum())
                    yield replace(case, sweep=over, direction=direction)

    def _options(self, format: Format) -> list[dict[str, float]]:
        """The defaults, and two more sets if some option has a domain."""
        parameters = self.definition.parameters[len(self.definition.arrays) :]
        defaults = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
        found = [defaults] if len(defaults) == len(parameters) else []
        drawn = {p.name: self._ordinary(p.name, 2) for p in parameters if p.name in self.domain}
        for turn in range(2 if drawn else 0):
            found.append(defaults | {name: float(x[turn]) for name, x in drawn.items()})
        return found

    def _is_inside(self, name: str, x: Array) -> Array:
        (least, most), x = self.domain.get(name, (-math.inf, math.inf)), floats(x)
        return np.asarray(((x >= least) & (x <= most) & np.isfinite(x)).reshape(len(x), -1).all(1))

    def _ordinary(self, name: str, shape: Shape) -> Array:
        """Numbers near 1, or near the domain. Most are positive, as most formulas need."""
        (least, most), random = self.domain.get(name, (-math.inf, math.inf)), seeded(name)
        x = random.uniform(0.2, 3, shape) * random.choice([-1, 1, 1, 1], shape)
        inside = min(most - least, 3) * random.uniform(0.1, 0.9, shape)
        return np.where(x < least, least + inside, np.where(x > most, most - inside, x))

    def _sweep(self, name: str, format: Format, count: int) -> Array:
        """Every size, and more closely 1, -1, the domain's ends and what lies between them."""
        ends = [end for end in self.domain.get(name, ()) if math.isfinite(end)]
        steps = np.r_[0, np.geomspace(format.epsilon, 0.5, count // 6)] * [[-1], [1]]
        parts = [point + (abs(point) or 1) * steps.ravel() for point in (1, -1, *ends)]
        parts += [sign * np.geomspace(100, 1e6, count // 4) for sign in (-1, 1)]
        if len(ends) == 2:
            parts.append(
                ends[0] / 2 + ends[1] / 2 + (ends[1] / 2 - ends[0] / 2) * np.linspace(-1, 1, count)
            )
        return np.unique(floats(format.round(np.concatenate([sweep(format, count), *parts]))))

    def _entries(
        self, format: Format, count: int
    ) -> Iterator[tuple[str, Array | None, dict[str, Array]]]:
        first, *others = names = self.definition.arrays
        for name in names:
            x = self._sweep(name, format, count)
            yield name, x, {each: self._ordinary(each, len(x)) for each in names} | {name: x}
        if others:
            random, ordinary = seeded("together"), self._ordinary(first, count)
            sizes = {
                n: self._ordinary(n, count) * 10 ** random.uniform(-4, 4, count) for n in names
            }
            yield "arrays of many sizes", None, sizes
            gaps = np.geomspace(format.epsilon, 1, count) * random.choice([-1, 1], count)
            close = {first: ordinary} | dict.fromkeys(others, ordinary * (1 + gaps))
            yield "the relative gap between the arrays", gaps, close

    def _rows(
        self, format: Format, count: int
    ) -> Iterator[tuple[str, Array | None, dict[str, Array]]]:
        x = floats(format.round(sweep(format, count // 5)))
        x = np.unique(x[np.isfinite(x)])[:, None]
        ordinary = {n: self._ordinary(n, (len(x), _ROW_SIZE)) for n in self.definition.arrays}
        for name, rows in ordinary.items():
            for label, swept in [
                (f"a factor of the row {name}", rows * x),
                (f"an offset of the row {name}", rows + x),
                (f"one entry of the row {name}", np.c_[x, rows[:, 1:]]),
            ]:
                yield label, x[:, 0], ordinary | {name: swept}
