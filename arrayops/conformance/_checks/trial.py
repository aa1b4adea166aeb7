"""Runs one case on one library, and compares the results with the reference."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

import arrayops as ao
from arrayops._backends.driver import Arrays
from arrayops._definition import OPS
from arrayops.conformance._cases.case import Case
from arrayops.conformance._cases.catalogue import OpUnderTest
from arrayops.conformance._cases.edges.edge import Edge
from arrayops.conformance._cases.oracle import Oracle
from arrayops.conformance._checks.error_bins import (
    Range,
    failing_ranges,
    matching_inputs,
    worst_by_bin,
)
from arrayops.conformance._checks.ulps import ulps
from arrayops.conformance._library import Library
from arrayops.conformance._reference.arithmetic import floats
from arrayops.conformance._reference.formats import FORMATS, Array, Format, is_float_array
from arrayops.conformance._reference.terms import Terms

_MOST_RANGES = 6


class Harm(NamedTuple):
    """How bad a failure is. The larger of two is the worse."""

    rank: int
    ulps: float
    phrase: str
    """What the function does, to follow "it"."""

    def with_default_options(self) -> "Harm":
        """A wholly wrong result that any caller can meet outranks one that needs a rare option."""
        return self._replace(rank=self.rank + 4) if self.rank >= 3 else self


OTHER_FAULT = Harm(2, 0, "breaks a rule")
RAISES = Harm(2, 1, "raises an error")
WARNS = Harm(0, 0, "causes a floating-point warning")


def harm_of(got: float, wanted: float, ulps: float, order: int, format: Format) -> Harm:
    result = ("a value", "a derivative", "a second derivative")[order]
    if math.isfinite(wanted) and not math.isfinite(got):
        # A NaN is the worst, and in a value it is worse than in a derivative.
        return Harm(
            5 + math.isnan(got), -order, f"gives {result} of {got} where {wanted:.3g} is right"
        )
    if ulps > 2**format.precision / 4:
        return Harm(
            3 + math.isfinite(wanted),
            -order,
            f"gives {result} of {got:.3g} where {wanted:.3g} is right",
        )
    return Harm(1, ulps, f"gives {result} that is off by {ulps:.3g} units in the last place (ULPs)")


class Failure(AssertionError):
    """The implementation broke the contract."""

    def __init__(
        self, message: str, what: str = "", index: tuple[int, ...] = (), harm: Harm = OTHER_FAULT
    ) -> None:
        super().__init__(message)
        self.what, self.index, self.harm = what, index, harm


class Error(NamedTuple):
    """The largest error in one result array."""

    dtype: str
    order: int
    ulps: float
    """The error, minus the part of the bound that grows as √d with the number of features."""
    by_input: dict[int, float]
    """The largest error in each bin of the first argument, if results can be matched to inputs."""
    label: str = ""
    """What the case sweeps, if it says so. That then takes the place of the first argument."""
    ranges: tuple[Range, ...] = ()
    """Where in that sweep the bound is broken."""
    bound: float = math.inf


class Call:
    """Calls the op on fresh copies of a case's arrays. `is_strict` makes NumPy's warnings raise."""

    def __init__(
        self, library: Library, op_under_test: OpUnderTest, case: Case, is_strict: bool
    ) -> None:
        self._op, self._wrt, self._driver = op_under_test, case.wrt, library.driver
        self._errstate = partial(np.errstate, all="raise" if is_strict else "ignore")
        self.arrays = {
            name: library.driver.wrap(case.in_memory(value))
            for name, value in case.arguments.items()
            if isinstance(value, np.ndarray)
        }
        self._arguments = case.arguments | self.arrays
        if (user := op_under_test.user_function) and "x" in self.arrays:
            in_memory = case.arguments | {"x": case.in_memory(case.arguments["x"])}
            self._arguments |= {
                n: library.driver.wrap(x) for n, x in user.stand_ins(in_memory).items()
            }
        self.primals = [self.arrays[name] for name in case.wrt]

    def results(self, **replaced: Any) -> Arrays:
        function = self._op.user_function or self._op.function
        compiled = self._driver.compiled(lambda arrays: self._apply(function, **arrays))
        return _as_tuple(compiled(self.arrays | replaced))

    def function(self, *primals: Any) -> Arrays:
        """The differentiable result as a function of `primals`, for native autodiff."""
        return self.results(**dict(zip(self._wrt, primals, strict=True)))[:1]

    def vjp(self) -> tuple[Arrays, Callable[[Any], Arrays]]:
        if self._op.user_function:  # A user's function has only its library's autodiff.
            return self._driver.vjp(self.function, self.primals)
        results, pullback = self._apply(ao.vjp, self._op.function, wrt=self._wrt)
        return _as_tuple(results), self._errstate()(pullback)

    def jvp(self, name: str, tangent: Any) -> Any:
        if self._op.user_function:
            return self.native_tangent(name, tangent)

        def jvp(*data: Any, **options: Any) -> Any:
            return ao.jvp(self._op.function, data, (tangent,), wrt=(name,), **options)

        return _as_tuple(self._apply(jvp)[1])[0]

    def native_tangent(self, name: str, tangent: Any) -> Any:
        x = self.arrays[name]
        (dot,) = self._driver.jvp(lambda x: self.results(**{name: x})[:1], [x], [tangent])
        return dot

    def _apply(self, function: Callable[..., Any], *leading: Any, **replaced: Any) -> Any:
        options = self._arguments | replaced
        data = [options.pop(name) for name in self._op.positional_names if name in options]
        with self._errstate():
            return function(*leading, *data, **options)


class Trial:
    """The argument of every check: one case on one library. It records the errors it measures."""

    def __init__(
        self,
        library: Library,
        op_under_test: OpUnderTest,
        case: Case,
        full: bool = False,
        is_strict: bool = True,
    ) -> None:
        self.library, self.op_under_test, self.case, self.full = library, op_under_test, case, full
        self.is_strict = is_strict
        self.has_derivatives = op_under_test.user_function is None or "reverse" in library.modes
        self.errors: list[Error] = []
        self.judged_count = 0
        self.failures: dict[int, Failure] = {}
        """By order. A user's op is judged on after a failure, so that every range is found."""

    @cached_property
    def oracle(self) -> Oracle:
        return Oracle(self.op_under_test.formula, self.case)

    @cached_property
    def has_forward_mode(self) -> bool:
        """Whether forward mode works. A user's function may define only a backward pass."""
        if not self.has_derivatives or self.op_under_test.user_function is None:
            return self.has_derivatives
        if "forward" not in self.library.modes:
            return False
        name = self.case.wrt[0]
        try:
            self.call().jvp(name, self.wrap(np.ones_like(self.case.arguments[name])))
        except (NotImplementedError, TypeError) as error:  # as raised by torch and by JAX
            return "jvp" not in str(error) and "forward" not in str(error)
        return True

    @property
    def nestings(self) -> list[str]:
        """The ways in which the library can take this function's second derivative."""
        return [n for n in self.library.nestings if "forward" not in n or self.has_forward_mode]

    def call(self) -> Call:
        return Call(self.library, self.op_under_test, self.case, self.is_strict)

    def wrap(self, values: Array) -> Any:
        return self.library.driver.wrap(self.case.in_memory(values))

    def judge_each(self, what: str, order: int, got: Arrays, wanted: Sequence[Terms]) -> None:
        """Judge one gradient for each differentiable argument."""
        for name, gradient, terms in zip(self.case.wrt, got, wanted, strict=True):
            format = FORMATS[self.case.arguments[name].dtype.name]
            self.judge(f"{what} in {name}", order, gradient, terms, format)

    def judge(
        self, what: str, order: int, got: Any, wanted: Terms, format: Format | None = None
    ) -> None:
        """Raise `Failure` if `got` breaks the op's bound. ``format`` defaults to the result's."""
        format, working = format or self.case.format, self.case.format.working
        values = self._read(what, got, wanted.value.shape, format)
        if values.size == 0:
            return
        # A float64 parameter beside float32 data has a gradient that was computed in float32.
        format = min(format, working, key=lambda each: each.precision)
        is_gradient = order > 0 or self.op_under_test.is_backward
        flushes = working in self.library.flushed_formats
        bound, growth, is_relative = self._bound(order, format)
        errors = ulps(values, wanted, format, working, is_gradient, flushes, is_relative)
        if self.op_under_test.bounds:  # a user's op, which is the only kind that has sweeps
            is_judged = ~np.isnan(floats(wanted.value))
            self.judged_count += int(is_judged.sum())
            errors = np.where(is_judged, errors, 0)
        worst = np.unravel_index(np.argmax(errors), errors.shape)
        inputs, sweep = matching_inputs(self.case, errors.shape[1:]), self.case.sweep
        if not is_relative:
            excess = np.maximum(errors.max(0) - growth, 0)
            is_plotted = inputs is not None and (sweep or not self.op_under_test.bounds)
            by_input = worst_by_bin(inputs, excess) if inputs is not None and is_plotted else {}
            error = Error(format.name, order, float(excess.max()), by_input, bound=bound)
            if sweep:
                known = np.where(is_judged, excess, np.nan).reshape(len(excess), -1)
                ranges = failing_ranges(sweep.values, np.fmax.reduce(known, 1), bound)
                error = error._replace(label=sweep.label, ranges=ranges)
            self.errors.append(error)
        if errors[worst] > bound + growth:
            index = tuple(map(int, worst[1:]))
            unit, of = ("relative", "") if is_relative else ("ULPs", "the ULP of ")
            # Along an axis, no single input is the cause of an entry's error.
            has_own_input = not sweep and "axis" not in self.case.arguments
            extent = _extent(errors.max(0), bound + growth, inputs if has_own_input else None)
            in_ulps = errors[worst] / (format.epsilon if is_relative else 1)
            failure = Failure(
                f"{what} at {list(index)}: got {float(values[worst])!r}, "
                f"wanted {float(wanted.value[index])!r}: {errors[worst]:.4g} {unit} "
                f"against a bound of {bound + growth:.4g}, in units of {of}"
                f"{float(wanted.size[index]):.3g}{extent}\n"
                + self.describe(index, values.shape[1:], order),
                what,
                index,
                harm_of(float(values[worst]), float(wanted.value[index]), in_ulps, order, format),
            )
            if not self.op_under_test.bounds:
                raise failure
            self.failures[order] = self.failures.get(order, failure)

    def describe(
        self, index: tuple[int, ...] = (), shape: tuple[int, ...] = (), order: int = 1
    ) -> str:
        """Format the inputs for a message. Large ones show only their slice at ``index``."""
        inputs = dict(self.case.arguments)
        if order and self.case.order and not isinstance(self.case, Edge) and "oracle" in vars(self):
            inputs["cotangent"] = self.oracle.cotangent
        return "\n".join(_show(name, value, index, shape) for name, value in inputs.items())

    def _bound(self, order: int, format: Format) -> tuple[float, float, bool]:
        """The declared bound, its growth with the features, and whether it is relative."""
        bounds = self.op_under_test.bounds
        if bounds is None:
            op = OPS[self.op_under_test.name]
            bounds = op.bounds_for(self.case.arguments, format.working.name)
        assert bounds is not None
        if format.is_half and order < 2:
            return bounds.half, 0, False
        growth = math.sqrt(self.case.features) * bounds.plus_sqrt_d
        by_order = [(bounds.value, growth), (bounds.first, 2 * growth), (bounds.second, 0)]
        return (*by_order[order], bounds.is_relative)

    def _read(self, what: str, got: Any, shape: tuple[int, ...], format: Format) -> Array:
        """Check the type, dtype and shape of `got`, and return it as float64 with a new first axis.

        For a tiled case, that axis holds the minimum and the maximum over the tiles.
        """
        full_shape = self.case.full_shape(shape)
        if not isinstance(got, kind := self.library.driver.result_type(len(shape))):
            raise Failure(f"{what} is a {type(got)}, not a {kind}")
        values = self.library.driver.read(got)
        if (values.dtype, values.shape) != (format.dtype, full_shape):
            raise Failure(
                f"{what} is {values.dtype} {values.shape}, not {format.name} {full_shape}\n"
                + self.describe()
            )
        if full_shape == shape:
            return floats(values)[None]
        split = [n for full, n in zip(full_shape, shape, strict=True) for n in (full // n, n)]
        tiles, across = floats(values).reshape(split), tuple(range(0, len(split), 2))
        return np.stack([tiles.min(across), tiles.max(across)])


def _extent(errors: Array, bound: float, inputs: Array | None) -> str:
    if (count := (errors > bound).sum()) == 1:
        return ""
    text = f"\n  {count} of {errors.size} entries fail"
    if inputs is None or not (ranges := failing_ranges(inputs.ravel(), errors.ravel(), bound)):
        return text
    listed = [f"from {each.least:.3g} to {each.most:.3g}" for each in ranges[:_MOST_RANGES]]
    listed += [f"in {len(ranges) - _MOST_RANGES} more ranges"] * (len(ranges) > _MOST_RANGES)
    return f"{text}, for inputs {', and '.join(listed)}"


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _show(name: str, value: Any, index: tuple[int, ...], shape: tuple[int, ...]) -> str:
    if not isinstance(value, np.ndarray):
        return f"  {name} = {value!r}"
    description = f"{value.dtype.name} {value.shape}"
    if value.size > 36 and index and value.shape[:1] == shape[:1]:
        name, value = f"{name}[{index[0]}]", np.asarray(value[index[0]])
    entries = floats(value) if is_float_array(value) else value
    text = np.array2string(entries, separator=", ", floatmode="unique", threshold=36)
    return f"  {name} = {' '.join(text.split())}  # {description}"
