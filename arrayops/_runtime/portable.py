"""The `portable` backend, which evaluates a formula with the functions of any Array API library."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple

from arrayops._backends.adapter import Adapter, cast, reshape
from arrayops._backends.execution import Product
from arrayops._backends.hooks import Implementation, Request, hookimpl
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import WORKING_DTYPE
from arrayops._base.shapes import broadcast, is_one, is_traced_size, padded, resized
from arrayops._base.sizes import UnknownSize, is_unknown, shape_of
from arrayops._base.typing import Array
from arrayops._definition.op import Direction, Op
from arrayops._formula import Formula, Math, Numbers, subtraction_error
from arrayops._formula.primitives import FUNCTIONS
from arrayops._program import Job
from arrayops._runtime.bound_op import BoundOp, specs_of, split
from arrayops._runtime.broadcasts import ExplicitBroadcasts
from arrayops._runtime.precision import can_read
from arrayops._runtime.scans import DECAYING_SUM, MAXIMUM, Scan, states_before

priority = -100


@hookimpl
def arrayops_implementation(request: Request) -> Implementation:
    return evaluate  # the runtime knows this function, and gives it jobs and not an op's arguments


class PortableOp(BoundOp):
    """A bound op that asks no backend."""

    __slots__ = ()

    def run(
        self, arrays: Sequence[Array], direction: Direction, wrt: tuple[str, ...]
    ) -> Sequence[Array]:
        adapter = adapter_for(arrays[0])
        return self.interpret(
            evaluate, self.lower(adapter, arrays, direction, wrt), adapter, arrays
        )


def evaluate(
    adapter: Adapter, job: Job, arrays: Sequence[Array], numbers: Mapping[str, Any]
) -> list[Array]:
    """Compute a whole job at once."""
    if job.calls_ops:
        return _evaluate_tile(adapter, job, arrays)
    xp, operands = _LibraryMath(adapter, job, arrays[0]), dict(job.constants)
    for name, length in job.numbers:
        operands[name] = xp.as_array(numbers[name]) if length is None else Numbers(numbers[name])
    may_fuse = job.subtracts_operands and adapter.compiler_part.may_fuse(arrays)
    for name, x in zip(job.names, arrays, strict=True):
        if adapter.dtype_name(x) in WORKING_DTYPE:
            x = cast(adapter, x, job.dtype)
            x = xp.rounded(x) if may_fuse else x
        elif adapter.dtype_name(x) == "integer":
            xp.position_dtype = x.dtype  # TensorFlow compares integers of one dtype only
        operands[name] = x
    if any(map(adapter.core_xp.sums_badly, job.shape)) and adapter.is_recording(arrays):
        values = ExplicitBroadcasts(xp, adapter.core_xp).evaluate(job.formula, operands)
    else:
        values = job.formula(xp, **operands)
    return [
        cast(adapter, xp.sum_to(xp.as_array(value), shape), dtype)
        for value, (shape, dtype) in zip(values, job.results, strict=True)
    ]


class Tile(NamedTuple):
    """What a formula that calls ops is given in place of `xp`."""

    adapter: Adapter
    dtype: str
    backend: str


def _evaluate_tile(adapter: Adapter, job: Job, arrays: Sequence[Array]) -> list[Array]:
    operands = dict(zip(job.names, arrays, strict=True), **dict(job.constants))
    values = job.formula(Tile(adapter, job.dtype, job.backend), **operands)
    results = []
    for value, (shape, dtype) in zip(values, job.results, strict=True):
        if isinstance(value, Product) and not job.sums_in_place:
            value = adapter.core_xp.matmul(*value)
        is_deferred = isinstance(value, Product)
        results.append(
            value if is_deferred else cast(adapter, reshape(adapter, value, shape), dtype)
        )
    return results


_OPERATORS: dict[str, Callable[..., Array]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "divide_bounded": operator.truediv,
    "negative": operator.neg,
    "less": operator.lt,
    "equal": operator.eq,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}


class _LibraryMath(Math):
    """The `xp` that computes. A primitive is a method here, or else the library's own function."""

    def __init__(self, adapter: Adapter, job: Job, like: Array) -> None:
        super().__init__(job.dtype)
        self._adapter, self._xp, self._job = adapter, adapter.core_xp, job
        self._dtype, self._device = adapter.dtype(job.dtype), adapter.placement(like)
        self.position_dtype: Any = None
        self._rounded: list[tuple[Array, Array]] = []

    def call(self, primitive: str, *args: Array, reverse: bool = False) -> Array:
        if primitive in _OPERATORS:
            if type(args[0]) is type(args[-1]) is float:  # Python would refuse to divide by 0
                args = (self.as_array(args[0]), *args[1:])
            return _OPERATORS[primitive](*args)
        arrays = map(self.as_array, args)
        if primitive == "max_before":
            return self._scan(MAXIMUM, [*arrays], reverse)
        if primitive == "sum_before":
            return self._scan(DECAYING_SUM, [*arrays], reverse)
        if method := _METHODS.get(primitive):
            return method(self, *arrays)
        return getattr(self._xp, primitive)(*arrays)

    def apply(self, op: Op, /, **operands: Any) -> Array:
        adapter = self._adapter
        for name, x in operands.items():
            if type(x) is float and name not in op.constants:
                operands[name] = self.as_array(x)
        if not adapter.is_recording([*split(op, operands)[0].values()]):
            return op.value(self, **operands)
        # Float options have become arrays by now, so the op must take them as arrays.
        fixed = [n for n in op.options if hasattr(operands.get(n), "shape")]
        fixed = [name for name in fixed if name not in op.array_names]
        op = _with_parameters(op, *fixed)
        arrays, options = split(op, operands)
        if op.subtracts_operands:  # it will round them itself
            arrays = {name: self._as_given(x) for name, x in arrays.items()}
        if "axis" in op.shape_options:
            options |= {"axis": self._job.axes, "keepdims": True}
        shapes = op.align(specs_of(adapter, arrays), options)
        aligned = [reshape(adapter, arrays[name], shape) for name, shape in shapes.items()]
        fixed += [name for name, x in arrays.items() if adapter.dtype_name(x) not in WORKING_DTYPE]
        bound = PortableOp(op, tuple(shapes), options, False, fixed=fixed)
        return adapter.differentiate(bound, aligned)

    def rarely(self, condition: Array, rescue: Formula, usual: Array, **operands: Array) -> Array:
        xp, adapter, axes = self._xp, self._adapter, self._job.axes
        if not self._is_followed(usual) and can_read(adapter, usual) and not xp.any(condition):
            return usual
        rows = usual.shape[: usual.ndim - len(axes)]
        may_pick = rows and axes == tuple(range(-len(axes), 0)) and condition.shape == usual.shape
        if not (may_pick and self._can_assign(usual)):
            return super().rarely(condition, rescue, usual, **operands)
        picked = xp.reshape(condition, rows)
        for name, x in operands.items():
            operands[name] = xp.broadcast_to(x, (*rows, *x.shape[len(rows) :]))[picked]
        result = xp.asarray(usual, copy=True)
        result[picked] = rescue(self, **operands)
        return result

    def rounded(self, x: Array) -> Array:
        """`x` itself, with a derivative of 1, in a form that a compiler cannot see through.

        If the caller made x as a·b, then x - x could become one fused multiply-add, a·b - x. That
        gives the product's rounding error, where a formula needs 0.
        """
        self._rounded.append((self._xp.where(self._xp.isnan(x), x + 1.0, x), x))
        return self._rounded[-1][0]

    def _as_given(self, x: Array) -> Array:
        return next((given for rounded, given in self._rounded if rounded is x), x)

    def as_array(self, x: Array) -> Array:
        is_number = type(x) is float or type(x) is int
        return self._xp.full((), x, dtype=self._dtype, device=self._device) if is_number else x

    def sum_to(self, x: Array, shape: tuple[Any, ...]) -> Array:
        """Sum `x` along each axis where `shape` has a 1, and broadcast it along the others."""
        x = self._sum_over(x, [axis for axis in range(-x.ndim, 0) if is_one(shape[axis])])
        if any(map(is_traced_size, shape)):  # a later call may have a 1 in any of these
            both = broadcast({"value": x.shape, "result": shape})
            return self._xp.broadcast_to(x, both).sum_to_size(shape)
        # A value that does not use every operand may lack an axis.
        if x.ndim != len(shape) or shape_of(x) != shape:
            x = self._xp.broadcast_to(x, shape)
        for axis, size in enumerate(shape, -len(shape)):
            if isinstance(size, UnknownSize) and size.may_be_less_than(self._job.shape[axis]):
                x = self._sum_if_one(x, axis, size)
        return x

    def _sum_if_one(self, x: Array, axis: int, size: UnknownSize) -> Array:
        """Sum along an axis if `size` turns out to be 1, and otherwise change nothing."""
        xp = self._xp
        kept = xp.take(x, xp.positions(size), axis=axis)
        return xp.where(xp.count(size) == 1, self._sum_over(x, [axis]), kept)

    def _sum_over(self, x: Array, axes: Iterable[int]) -> Array:
        for axis in axes:
            x = self._adapter.execution_part.sum(x, axis, self._job.is_pairwise)
        return x

    def _where_rarely(self, condition: Array, x: Array, y: Array) -> Array:
        return self._xp.where(condition, x, y)

    def _nonpositive(self, x: Array) -> Array:
        return x

    def _minus_abs(self, x: Array) -> Array:
        return self._xp.where(x > 0.0, -x, x) if self._is_followed(x) else -self._xp.abs(x)

    def _is_followed(self, x: Array) -> bool:
        """Whether autodiff or a compiler sees the formula's steps."""
        return self._adapter.is_recording([x]) or self._adapter.is_traced([x])

    def _can_assign(self, x: Array) -> bool:
        """Whether assigning through a mask works. For a few entries, it is faster than `where`."""
        adapter = self._adapter
        return not self._is_followed(x) and can_read(adapter, x) and adapter.is_writable(x)

    def _exp_below(self, x: Array, peak: Array) -> Array:
        xp, where = self._xp, self.where
        peak = where(peak == -math.inf, 0.0, peak)
        if self._is_followed(x) and not self._adapter.compiler_part.keeps_rules():
            t = where(x == math.inf, 0.0, x - peak)
            e = xp.exp(t)
            error = subtraction_error(x, peak, t)  # NaN if either is infinite
            return e + e * where(xp.abs(error) < 1.0, error, 0.0)
        # This takes fewer passes, but its derivative could overflow. Subtracting the shift from x
        # is exact, and it keeps e^(peak - shift) and its reciprocal normal.
        reach, floor = int(-math.log(self.smallest_normal)) - 1.0, xp.floor(peak)
        shift = floor - where(floor > reach, reach, where(floor > 0.0, floor, 0.0))
        is_small = xp.abs(peak) < 3.0 * reach
        e = xp.exp(x - xp.where(is_small, shift, peak))
        e /= xp.exp(where(is_small, peak - shift, 0.0))
        if not (e.ndim and self._can_assign(e)):
            return where(x == peak, 1.0, e)
        e[x == peak] = 1.0
        return e

    def _gaussian(self, x: Array, factor: Array) -> Array:
        xp = self._xp
        short = xp.round(64.0 * x) * (1 / 64)  # it has so few digits that its square is exact
        most = self.scaled_exp(-0.5 * (short * short))
        rest = most.significand * xp.expm1(-0.5 * ((x - short) * (x + short)))
        return (most.significand + rest) * factor * most.factor

    def _row_size(self) -> Array:
        xp, sizes = self._xp, [self._job.shape[axis] for axis in self._job.axes]
        known = math.prod([size for size in sizes if not is_unknown(size)])
        counts = [xp.astype(xp.count(size), self._dtype) for size in filter(is_unknown, sizes)]
        return reduce(
            operator.mul, counts, xp.full((), known, dtype=self._dtype, device=self._device)
        )

    def _position(self) -> Array:
        (axis,) = self._job.axes
        size = self._job.shape[axis]
        xp, dtype = self._xp, self.position_dtype
        dtype = self._adapter.dtype("int32") if dtype is None else dtype
        if is_unknown(size):
            positions = xp.astype(xp.positions(size), dtype)
        else:
            positions = xp.arange(size, dtype=dtype, device=self._device)
        return xp.reshape(positions, (size, *[1] * (-1 - axis)))

    def _as_float(self, x: Array) -> Array:
        return self._xp.astype(x, self._dtype)

    def _row_sum(self, x: Array) -> Array:
        return self._sum_over(x, self._job.axes) if x.ndim else x

    def _row_max(self, x: Array) -> Array:
        # A maximum fuses with no product, and XLA would store the rounded operand for it.
        x = self._as_given(x)
        axes = self._job.axes if x.ndim else ()
        for axis in axes:
            if is_traced_size(size := x.shape[axis]) or size == 0:  # `max` refuses an empty row
                shape = resized(x.shape, axis, 1)
                lowest = self._xp.broadcast_to(self.as_array(-math.inf), shape)
                x = self._xp.concat([x, lowest], axis=axis)
        return self._xp.max(x, axis=axes, keepdims=True) if axes else x

    def _spread(self, x: Array) -> Array:
        shape = list(padded(x.shape, len(self._job.shape)))
        for axis in self._job.axes:
            shape[axis] = self._job.shape[axis]
        return self._xp.broadcast_to(x, tuple(shape))

    def _scan(self, scan: Scan, steps: Sequence[Array], reverse: bool) -> Array:
        if not self._job.axes:
            return self.as_array(scan.start)
        (axis,) = self._job.axes
        return states_before(self._adapter, scan, steps, axis, reverse)


_METHODS = {name: vars(_LibraryMath).get(f"_{name}") for name in FUNCTIONS}


@cache  # compilers cache by the identity of an op
def _with_parameters(op: Op, *names: str) -> Op:
    return replace(op, parameters=(*op.parameters, *names))
