"""Runs a user's formula on stand-ins, and says which line is at fault if that fails."""

import inspect
import linecache
import traceback
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn

from arrayops._base.errors import prefix_errors
from arrayops._base.typing import Array
from arrayops._definition import Loss, Op
from arrayops._extend.namespace import Namespace
from arrayops._formula import Graph, Node, Value
from arrayops._formula.calls import CallTracer

_PACKAGE = Path(__file__).parents[1]
_USE_XP = "compute with xp's functions and arrayops' ops, not with NumPy's, math's or a framework's"
_MOST_FACTORS = 16  # a higher power would add up too many rounding errors


class _Entry(Value):
    """What a formula sees in place of an array. It stands for any one entry."""

    tracer: "_Tracer"

    def __pow__(self, power: Any) -> Array:
        if not isinstance(power, Real):
            return self.tracer.call("pow", self, power)
        power = float(power)
        if power == 0.5:
            return self.tracer.sqrt(self)
        if not (power.is_integer() and 1 <= abs(power) <= _MOST_FACTORS):
            return self.tracer.call("pow", self, power)
        # The derivative of 1 / xⁿ would divide by x²ⁿ, which leaves the range early.
        return super().__pow__(power) if power > 0 else (1.0 / self) ** -power

    def __rpow__(self, base: Any) -> Array:
        return self.tracer.call("pow", base, self)

    def __rand__(self, other: Any) -> Array:
        return self.tracer.call("and", other, self)

    __ror__ = __rxor__ = __rand__  # each refuses, since a number is no comparison

    def __pos__(self) -> Array:
        return self

    def __floordiv__(self, other: Any) -> Array:
        return self.tracer.round((self - self % other) / other)

    def __rfloordiv__(self, other: Any) -> Array:
        return self.tracer.traced(other) // self

    def __mod__(self, other: Any) -> Array:
        xp, x, y = self.tracer, self.tracer.as_float(self), self.tracer.as_float(other)
        size = xp.remainder(-xp.minus_abs(x), xp.abs(y))
        rest = xp.where(x > 0.0, size, 0.0 - size)
        return xp.where((size != 0.0) & ((x > 0.0) ^ (y > 0.0)), rest + y, rest)  # with y's sign

    def __rmod__(self, other: Any) -> Array:
        return self.tracer.traced(other) % self

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a formula cannot branch on the values of its arrays or options; use xp.where for "
            "`if`, & and | for `and` and `or`, and xp.maximum for max()"
        )

    def _as_array(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(f"a formula's operands hold no numbers yet; {_USE_XP}")

    __float__ = __index__ = __array__ = _as_array

    def _as_sequence(self, *args: Any) -> NoReturn:
        raise TypeError(
            "a formula treats every entry alike, so it cannot index, count or loop over them; "
            "pass the parts as separate arrays, or use xp.sum or xp.mean in a rowwise formula"
        )

    __getitem__ = __setitem__ = __len__ = __iter__ = _as_sequence

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a formula's operands have no .{name}, nor any shape, dtype or method; {_USE_XP}"
        )


class _Tracer(CallTracer):
    value_type = _Entry

    def __init__(self, is_rowwise: bool) -> None:
        super().__init__("float64", has_row=True)
        self.is_rowwise = is_rowwise
        self.options: set[str] = set()

    def traced(self, x: Any) -> Array:
        if isinstance(x, Real):
            return self.constant(float(x))
        if not isinstance(x, Value):
            raise TypeError(
                f"a formula cannot compute with a {type(x).__name__}; pass an array as a "
                "parameter of the op, and make a constant a Python number"
            )
        if x.tracer is not self:
            raise TypeError("this value belongs to another formula; pass it as a parameter")
        return x

    def as_float(self, x: Any) -> Array:
        x = self.traced(x)
        return super().call("where", x, 1.0, 0.0) if x.node.kind == "bool" else x

    def call(self, primitive: str, *args: Array, reverse: bool = False) -> Array:
        if primitive in ("and", "or", "not"):
            if any(self.traced(x).node.kind != "bool" for x in args):
                raise TypeError("&, |, ^ and ~ take comparisons; write (x > 0) & (x < 1)")
            return super().call(primitive, *args)
        first = primitive == "where"
        return super().call(primitive, *args[:first], *map(self.as_float, args[first:]))

    def apply(self, op: Any, /, **operands: Any) -> Array:
        for name, x in operands.items():
            if isinstance(x, Value) and name not in op.masks:
                operands[name] = self.as_float(x)
        return super().apply(op, **operands)

    def check_row(self, caller: str, axis: Any) -> None:
        if not self.is_rowwise:
            raise TypeError(f"{caller} works along a row; define this op with @rowwise")
        if axis is not None and (type(axis) is not int or axis != -1):
            raise TypeError(f"{caller} runs along the op's own axis here; leave axis away")

    def call_op(self, op: Op, arguments: Mapping[str, Any]) -> Array:
        if op.is_pairwise or isinstance(op, Loss):
            raise TypeError(
                f"a formula can call only elementwise and row ops; call {op.name} outside it"
            )
        operands = dict(arguments)
        for name in ("dtype", "out", "return_sign"):
            if operands.get(name) is not None and operands[name] is not False:
                raise TypeError(f"{op.name} takes no {name} inside a formula; leave it away")
        if op.has_rows:
            self.check_row(op.name, operands["axis"])
        for name in ("dtype", "out", *op.shape_options):
            operands.pop(name, None)
        with prefix_errors(op.name):
            operands = {name: self._operand(op, name, x) for name, x in operands.items()}
        if op.has_rows and not any(arguments[name].node.in_row for name in _traced(op, arguments)):
            raise TypeError(f"{op.name} is given one value for each row; give it the row's entries")
        # Where this formula sees what is discarded, that adds no NaN to a derivative.
        if op.source is not None and op.source.rule is None:
            return op.source.value(self, **operands)[0]
        if op.masks and (keep := operands["where"]) is not None:
            for name in (*op.data, *op.parameters):
                if operands[name] is not None:
                    operands[name] = self.where(keep, operands[name], 0.0)
        return self.apply(op, **operands)

    def _operand(self, op: Op, name: str, x: Any) -> Any:
        if name in op.options:
            if not isinstance(x, Value):
                return op.options[name](name, x, "float64")
            if name in op.constants or not _is_number(op, name):
                raise TypeError(f"{name} cannot come from a parameter; give it a fixed value")
            if not self.sources(x) <= self.options:
                raise TypeError(f"{name} is an array; give it a number, or a keyword-only option")
            return x
        if x is None and name in op.optional:
            return None
        if name not in op.masks:
            return self.spread(x) if op.has_rows else self.as_float(x)
        if self.traced(x).node.kind != "bool":
            raise TypeError(f"{name} holds numbers; compare them, as in mask > 0")
        return x

    def sources(self, x: Value) -> set[str]:
        """The parameters that x is computed from."""
        graph = self.graph([x])
        return {self.nodes[i].detail for i in graph.needed([x.index]) if self.nodes[i].op == "load"}


def _traced(op: Op, arguments: Mapping[str, Any]) -> list[str]:
    return [name for name in op.data if isinstance(arguments[name], Value)]


def _is_number(op: Op, option: str) -> bool:
    try:
        op.options[option](option, 1.0, "float64")
    except (TypeError, ValueError):
        return False
    return True


def trace_formula(
    name: str,
    formula: Callable[..., Any],
    arrays: Mapping[str, bool],
    options: Sequence[str],
    is_rowwise: bool,
    count: int = 1,
) -> Graph:
    """The graph of `count` values. `arrays` says whether each one varies along the row."""
    tracer = _Tracer(is_rowwise)
    tracer.options.update(options)

    def load(parameter: str) -> Array:
        return tracer.record(Node("load", "float", (), parameter, arrays.get(parameter, False)))

    try:
        result = formula(Namespace(tracer), *map(load, arrays), **{n: load(n) for n in options})
    except Exception as error:
        raise _located(name, formula, error) from error
    values = result if isinstance(result, tuple | list) else [result]
    if len(values) != count or not all(isinstance(x, Value | Real) for x in values):
        wanted = "one value" if count == 1 else f"a tuple of {count} values, one for each array"
        got = "nothing" if result is None else f"a {type(result).__name__}"
        got = f"{len(values)} value{'s' * (len(values) != 1)}" if len(values) != count else got
        raise refusal(name, formula, f"this returns {got}; return {wanted}")
    graph = tracer.graph([tracer.as_float(x) for x in values])
    return graph.cut(graph.outputs, {})


def refusal(name: str, formula: Any, problem: str, line: int | None = None) -> TypeError:
    """The error for a line of the formula's file, or else for the formula as a whole."""
    if (code := _code(formula)) is None:
        return TypeError(f"{name}: {problem}")
    line = line or code.co_firstlineno
    source = linecache.getline(code.co_filename, line).strip()
    place = ": ".join(filter(None, [f"{code.co_filename}, line {line}", source]))
    return TypeError(f"{name}: {problem}\n  {place}")


def _code(formula: Any) -> Any:
    return getattr(inspect.unwrap(formula), "__code__", None)


def _located(name: str, formula: Any, error: Exception) -> TypeError:
    frames, code = traceback.extract_tb(error.__traceback__), _code(formula)
    lines = [frame.lineno for frame in frames if code and frame.filename == code.co_filename]
    problem = str(error)
    if isinstance(error, NameError):
        problem += "; define it before the op, since a formula is read when it is decorated"
    elif not lines and len(frames) == 1:
        problem += "; give it the formula's parameters"
    elif _PACKAGE not in Path(frames[-1].filename).parents:
        problem = f"{type(error).__name__}: {problem.partition(chr(10))[0]}; {_USE_XP}"
    return refusal(name, formula, problem, lines[-1] if lines else None)
