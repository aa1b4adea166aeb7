"""Checks a call, or finds it in the cache, and runs it."""

from dataclasses import dataclass, replace
from typing import Any

from arrayops._backends.adapter import Adapter, cast, reshape
from arrayops._backends.registry import candidates
from arrayops._base.dtypes import WORKING_DTYPE
from arrayops._base.errors import prefix_errors
from arrayops._base.typing import Arguments, Array, Shape
from arrayops._definition import Op, Specs
from arrayops._program import ArraySpec
from arrayops._runtime import cache
from arrayops._runtime.arguments import check_out, convert
from arrayops._runtime.bound_op import specs_of, split
from arrayops._runtime.choice import DispatchedOp, current_log
from arrayops._runtime.labels import check_labels


@dataclass(slots=True)
class CheckedCall:
    """What the cache keeps of a call. It holds no array."""

    adapter: Adapter
    bound: DispatchedOp
    specs: Specs
    """Of the arrays as they were converted."""
    aligned: dict[str, Shape]
    """The shapes in which the bound op takes them."""
    delivered_shape: Shape | None
    _output_shape: Shape | None = None

    @property
    def output_shape(self) -> Shape:
        """The shape of the bound op's value."""
        if self._output_shape is None:
            specs = {n: ArraySpec(shape, self.specs[n].dtype) for n, shape in self.aligned.items()}
            self._output_shape = self.bound.op.lower(specs, self.bound.options).outputs[0].shape
        return self._output_shape

    def deliver(self, result: Any, dtype: str) -> Any:
        """A value or tangent as the caller gets it."""
        if isinstance(result, tuple):
            return tuple([self.deliver(each, dtype) for each in result])
        if self.delivered_shape is not None:
            result = reshape(self.adapter, result, self.delivered_shape)
        return self.adapter.deliver(cast(self.adapter, result, dtype))


def run(op: Op, given: Arguments) -> Any:
    """Compute an op's value from all its arguments by name."""
    out = given.pop("out", None)
    call, bound, arrays, dtype = prepare(op.name, op, given, out)
    result = call.deliver(call.adapter.differentiate(bound, arrays), dtype)
    if out is None:
        return result
    with call.adapter.isolated(out):
        out[...] = result  # only now, since `out` may overlap an input
    return out


def prepare(
    caller: str, op: Op, given: Arguments, out: Array = None
) -> tuple[CheckedCall, DispatchedOp, list[Array], str]:
    """Check a call. Returns its entry, the op to run, its aligned arrays and the result's dtype."""
    key = cache.signature(op, given)
    if (call := cache.lookup(key)) is not None:
        arguments, dtype = given, call.specs[op.data[0]].dtype
    else:
        with prefix_errors(caller):
            call, arguments, dtype = _check(op, given, key)
    adapter, bound = call.adapter, call.bound
    arrays = [reshape(adapter, arguments[name], shape) for name, shape in call.aligned.items()]
    if bound.has_labels or out is not None:
        with prefix_errors(caller):
            if bound.has_labels:
                check_labels(adapter, arrays, bound.options)
            if out is not None:
                check_out(out, adapter, arrays, call.output_shape, dtype)
    log = current_log()
    return call, bound if log is None else replace(bound, log=log), arrays, dtype


def _check(op: Op, given: Arguments, key: Any) -> tuple[CheckedCall, Arguments, str]:
    adapter, arguments, dtype = convert(op, given)
    arrays, options = split(op, arguments)
    # A call is stored only under arguments that need no conversion, so a hit can skip that step.
    if key is None or any([array is not given[name] for name, array in arrays.items()]):
        key = cache.signature(op, arguments)
        if (call := cache.lookup(key)) is not None:
            return call, arguments, dtype

    specs, working = specs_of(adapter, arrays), WORKING_DTYPE[dtype]
    for name, check_option in op.options.items():
        options[name] = check_option(name, options[name], working)
    op.check(specs, options, working)
    has_labels = any([specs[name].dtype == "integer" for name in op.labels if name in specs])
    bound = DispatchedOp(op, tuple(specs), options, has_labels, candidates(), {})
    aligned = op.align(specs, options)
    call = CheckedCall(adapter, bound, specs, aligned, op.delivered_shape(specs, options))
    if key is not None:
        cache.store(key, call)
    return call, arguments, dtype
