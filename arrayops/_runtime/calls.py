"""Checks a call, or finds it in the cache, and runs it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from arrayops._backends.adapter import Adapter, cast, reshape
from arrayops._backends.registry import candidates
from arrayops._base.dtypes import WORKING_DTYPE, working_dtype
from arrayops._base.errors import prefix_errors
from arrayops._base.typing import Arguments, Array, Shape
from arrayops._definition.op import Op, Specs, op_named, shapes_of
from arrayops._definition.options import finite
from arrayops._formula import Value
from arrayops._program import ArraySpec
from arrayops._runtime import cache
from arrayops._runtime.arguments import check_out, convert, with_ambient_dtype
from arrayops._runtime.bound_op import specs_of, split
from arrayops._runtime.choice import DispatchedOp, current_log
from arrayops._runtime.custom_calls import BoundCall
from arrayops._runtime.plans import PlanRunner
from arrayops._runtime.precision import can_read


class SymbolicFloat(float):
    """An option's value in the call that is being compiled. Later calls may give it others."""

    symbol: Any


@dataclass(slots=True)
class CheckedCall:
    """What the cache keeps of a call. It holds no array."""

    adapter: Adapter
    bound: DispatchedOp
    specs: Specs
    """The shape and dtype of each array after conversion."""
    aligned: dict[str, Shape]
    """The shapes in which the bound op takes the arrays."""
    dtype: str
    """The dtype of the result."""
    delivered_shape: Shape | None
    changes: Sequence[tuple[int, str, Shape]]
    """The position, dtype and shape of each argument that has to be cast or aligned."""
    is_cached: bool
    is_direct: bool
    """Whether the op takes the caller's arrays, and gives the caller's result, as they are."""
    checks_labels_later: bool = False
    """A kernel gives NaN for a label out of range. So once one runs, only a NaN needs a check."""
    is_weak: bool = False
    _output_shape: Shape | None = None

    @property
    def output_shape(self) -> Shape:
        """The shape of the bound op's value."""
        if self._output_shape is None:
            aligned = self.bound.aligned or self.aligned
            specs = {n: ArraySpec(shape, self.specs[n].dtype) for n, shape in aligned.items()}
            self._output_shape = self.bound.op.lower(specs, self.bound.options).outputs[0].shape
        return self._output_shape

    @property
    def plan(self) -> PlanRunner | None:
        """For a direct call, the plan that gives its whole result."""
        plans = self.bound.plans
        return plans.get("value") if plans and self.is_direct else None

    def value(self, bound: DispatchedOp, arrays: Sequence[Array]) -> Any:
        """The op's result as the caller gets it."""
        if not self.is_cached or self.adapter.is_recording(arrays):
            return self._checked(self.adapter.differentiate(bound, arrays), arrays)
        outputs = bound.values(arrays, "value")
        return self._checked(outputs[0] if len(outputs) == 1 else tuple(outputs), arrays)

    def forward(
        self, bound: DispatchedOp, arrays: Sequence[Array], wrt: Sequence[str]
    ) -> tuple[Any, Sequence[Array]]:
        """The same, and the statistics for a backward pass."""
        if not self.is_cached or self.adapter.is_recording(arrays):
            return self.value(bound, arrays), ()
        value, statistics = bound.forward(arrays, [name in wrt for name in bound.names])
        return self._checked(value, arrays), statistics

    def _checked(self, result: Any, arrays: Sequence[Array]) -> Any:
        adapter, bound = self.adapter, self.bound
        if self.checks_labels_later:
            is_nan = result != result
            if is_nan.any() if is_nan.ndim else is_nan:
                with prefix_errors(bound.op.name):
                    bound.check_labels(adapter, arrays)
        elif bound.has_labels and bound.plans:
            self.checks_labels_later = can_read(adapter, arrays[bound.names.index("target")])
        return adapter.deliver(result) if self.is_direct else self.deliver(result)

    def deliver(self, result: Any) -> Any:
        if type(result) is tuple:
            return tuple(map(self.deliver, result))
        if self.delivered_shape is not None:
            result = reshape(self.adapter, result, self.delivered_shape)
        result = self.adapter.deliver(cast(self.adapter, result, self.dtype))
        return self.adapter.compiler_part.as_weak(result) if self.is_weak else result


def run(op: Op, given: Arguments) -> Any:
    """Compute an op's value from all its arguments by name."""
    out = given.pop("out", None)
    key = cache.signature(op, with_ambient_dtype(op, given))
    call = key and (cache.lookup(key) or _resized(key, given))
    if call and call.is_direct and call.bound.plans and out is None and current_log() is None:
        return call.value(call.bound, [*map(given.__getitem__, call.bound.names)])
    if key is None:
        for x in given.values():
            if isinstance(x, Value):  # the call is part of a user's formula
                return x.tracer.call_op(op, given | {"out": out})
    call, bound, arrays = prepare(op.name, op, given, out, key)
    result = call.value(bound, arrays)
    if key and call.plan and not bound.has_labels and cache.lookup(key) is call:
        cache.store(cache.pattern(key), call)
    if out is None:
        return result
    with call.adapter.isolated(out):
        out[...] = result  # only now, since `out` may overlap an input
    return out


def prepare(
    caller: str, op: Op, given: Arguments, out: Array = None, key: Any = None
) -> tuple[CheckedCall, DispatchedOp, list[Array]]:
    """Check a call, or find it in the cache. Returns that, the op to run, and its arrays."""
    key = key or cache.signature(op, given)
    if (call := cache.lookup(key)) is None:
        with prefix_errors(caller):
            call, given = _check(op, given, key)
    adapter, bound, log = call.adapter, call.bound, current_log()
    arrays = [*map(given.__getitem__, bound.names)]
    for position, dtype, shape in call.changes:
        arrays[position] = reshape(adapter, cast(adapter, arrays[position], dtype), shape)
    checks_labels = bound.has_labels and not call.checks_labels_later
    if checks_labels or out is not None:
        with prefix_errors(caller):
            if checks_labels:
                bound.check_labels(adapter, arrays)
            if out is not None:
                check_out(out, adapter, arrays, call.output_shape, call.dtype)
    return call, bound if log is None else replace(bound, log=log), arrays


def _resized(key: cache.Signature, given: Arguments) -> CheckedCall | None:
    """Make the entry for a call from that of one which differed only in its sizes."""
    model = cache.lookup(cache.pattern(key))
    if model is None or (old_plan := model.plan) is None or model.bound.aligned:
        return None
    adapter, old = model.adapter, model.bound
    arrays = [*map(given.__getitem__, old.names)]
    if adapter.is_recording(arrays) or not (plan := old_plan.resized(adapter, arrays)):
        return None
    specs = specs_of(adapter, dict(zip(old.names, arrays, strict=True)))
    bound = DispatchedOp(old.op, old.names, old.options, False, old.backends, {})
    shapes, bound.plans = shapes_of(specs), {"value": plan}
    bound.saves_statistics = old.op.saves_statistics(shapes, old.options)
    call = CheckedCall(adapter, bound, specs, shapes, model.dtype, None, (), True, True)
    cache.store(key, call)
    return call


def _check(op: Op, given: Arguments, key: Any) -> tuple[CheckedCall, Arguments]:
    adapter, op, arguments, dtype, usual, is_weak = convert(op, given)
    arrays, options = split(op, arguments)
    specs = specs_of(adapter, arrays)
    working = working_dtype(specs[op.data[0]].dtype, dtype)
    changed = [name for name, array in arrays.items() if array is not given.get(name)]
    is_as_given = True
    # A later call can repeat a cast. It cannot repeat the making of an array from numbers, or a
    # choice of dtype that looked at values, so such a call is stored under its converted arguments.
    cast_names = arrays if working != usual else changed
    if key is None or not all([_is_plain_cast(adapter, given.get(n), usual) for n in cast_names]):
        # An adapter of a wrapper type may have returned arrays that another adapter has keys for.
        key = adapter.memory_part.key(arrays[op.data[0]]) and cache.signature(op, arguments)
        key, changed, is_as_given = key and (key, dtype, usual), [], False
        if (call := cache.lookup(key)) is not None:
            return call, arguments

    for name, check_option in op.options.items():
        if name not in arrays:  # Matérn's ν may be either
            options[name] = check_option(name, options[name], usual)
    op.check(specs, options, working)
    has_labels = any([specs[name].dtype == "integer" for name in op.labels if name in specs])
    bound = DispatchedOp(op, tuple(specs), options, has_labels, candidates(), {})
    bound.symbols = {name: x.symbol for name, x in given.items() if type(x) is SymbolicFloat}
    aligned, shape = op.align(specs, options), op.delivered_shape(specs, options)
    bound.saves_statistics = op.saves_statistics(aligned, options)
    if key is not None:
        bound.plans = {}
        # No vmap can reach arrays that have keys, so a plan may as well take them unaligned.
        if aligned != (given_shapes := shapes_of(specs)):
            bound.aligned, aligned = aligned, given_shapes
    changes = [
        (position, spec.dtype, aligned[name])
        for position, (name, spec) in enumerate(specs.items())
        if name in changed or aligned[name] != spec.shape
    ]
    is_direct = is_as_given and not changes and shape is None and bound.value_count == 1
    call = CheckedCall(adapter, bound, specs, aligned, dtype, shape, changes, bool(key), is_direct)
    call.is_weak = is_weak
    if key is not None:
        cache.store(key, call)
    return call, arguments


def _is_plain_cast(adapter: Adapter, x: Any, working: str) -> bool:
    """Whether x is an array of floats that the working dtype holds, whatever its values."""
    dtype = adapter.dtype_name(x) if hasattr(x, "shape") else None
    return dtype in WORKING_DTYPE and (dtype != "float64" or working == "float64")


def call_from_text(text: str, numbers: Mapping[str, float], data_dtype: str) -> BoundCall:
    """The call that `CustomCall.text` describes, with new values for some float options."""
    key = text, repr(numbers), data_dtype, candidates()
    if (call := cache.lookup(key)) is None:
        op_key, names, given, has_labels, direction, wrt = json.loads(text)
        op = op_named(op_key)
        options: Arguments = {n: tuple(x) if type(x) is list else x for n, x in given.items()}
        working = working_dtype(data_dtype, given.get("dtype", data_dtype))
        with prefix_errors(op.name):
            for option, value in numbers.items():
                options[option] = op.options.get(option, finite)(option, value, working)
        bound = DispatchedOp(op, tuple(names), options, has_labels, key[-1], {})
        cache.store(key, call := BoundCall(bound, direction, tuple(wrt)))
    return call  # type: ignore[no-any-return]
