"""All that a user's op is made from. It holds graphs and no function, so it pickles anywhere."""

import hashlib
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from numbers import Real
from typing import Any, Literal, TypeAlias

from arrayops._base.forks import cached_property
from arrayops._base.typing import Array
from arrayops._definition import Bounds, Op, elementwise, rowwise
from arrayops._definition.op import OTHER_OPS
from arrayops._definition.options import finite, flag, number
from arrayops._extend.kernels import kernel_ops
from arrayops._extend.tracing import refusal, trace_formula
from arrayops._formula import Formula, Graph, Math

Family: TypeAlias = Literal["elementwise", "rowwise", "radial_kernel"]

DEFAULT_ULPS = 16.0
_GRAD = "the cotangent"  # with its space, this name differs from any parameter's
_RESERVED = "dtype out axis keepdims wrt args tangents options kernel cotangent return_sign self xp"
_RESERVED_IN_KERNELS = (
    "x y v log_v length_scale inverse_length_scale amplitude feature_ndims paired x_rest y_rest"
)


def bounds_of(value: float, first: float) -> Bounds:
    # In 16 bits, the working dtype's error comes on top of the rounding.
    return Bounds(value, first, math.inf, 0.5 + max(value, first) / 2**13)


def _option(name: str, value: Any, dtype: str) -> float:
    return float(value) if math.isinf(number(name, value)) else finite(name, value, dtype)


@dataclass(frozen=True, eq=False)
class Definition:
    family: Family
    name: str
    parameters: tuple[Parameter, ...]
    """The formula's, after `xp`."""
    value: Graph
    rule: Graph | None = None
    """The author's derivative or vjp, with an output for each array."""

    @property
    def arrays(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.parameters if each.kind != each.KEYWORD_ONLY)

    @property
    def options(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.parameters if each.kind == each.KEYWORD_ONLY)

    @property
    def reduces(self) -> bool:
        return not self.value.nodes[self.value.outputs[0]].in_row

    @cached_property
    def key(self) -> str:
        """It follows from the graphs, so no cache can confuse two formulas of the same name."""
        parts = self.family, self.name, self.parameters, self.value, self.rule
        return f"user_{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}"

    def register(self) -> Op:
        """The op, which `op_named` then finds. An equal definition gives the same object."""
        if self.key not in OTHER_OPS:
            if self.family == "radial_kernel":
                ops = kernel_ops(self, self._formula(self.value), self._derivative, _option)
            else:
                ops = [self.op()]
            for op in reversed(ops):  # another thread must not find the first before the others
                OTHER_OPS.setdefault(op.key, op)
        return OTHER_OPS[self.key]

    def op(self) -> Op:
        """The elementwise or row op."""
        options = dict.fromkeys(self.options, _option)
        fields: dict[str, Any] = {"name": self.name, "key": self.key, "source": self}
        fields |= {"data": self.arrays, "bounds": bounds_of(DEFAULT_ULPS, DEFAULT_ULPS)}
        formula, rule = self._formula(self.value), self._derivative
        if self.family == "elementwise":
            return elementwise(formula, derivative=rule, options=options, **fields)

        def vjp(xp: Math, grad: Array, /, **operands: Any) -> Any:
            assert rule
            return rule(xp, **operands, **{_GRAD: grad})

        nodes = (*self.value.nodes, *(self.rule.nodes if self.rule else ()))
        calls = [node.detail.op for node in nodes if node.op == "apply"]
        return rowwise(
            formula,
            vjp=rule and vjp,
            options=options | ({"keepdims": flag} if self.reduces else {}),
            reduces=self.reduces,
            scans=any(getattr(op, "scans", False) for op in calls),
            **fields,
        )

    @property
    def _derivative(self) -> Formula | None:
        return self.rule and self._formula(self.rule)

    @staticmethod
    def _formula(graph: Graph) -> Formula:
        def formula(xp: Math, /, **operands: Any) -> Any:
            values = [
                # A result never shares memory with an input.
                xp.call("multiply", value, 1.0) if graph.nodes[index].op == "load" else value
                for value, index in zip(graph(xp, **operands), graph.outputs, strict=True)
            ]
            return values[0] if len(values) == 1 else tuple(values)

        return formula


def define(
    family: Family, formula: Callable[..., Any], rule: Callable[..., Any] | None
) -> Definition:
    for function in (formula, rule or formula):
        if not callable(function):
            raise TypeError(f"{family}: {function!r} is no function; pass one whose first is xp")
    name, is_rowwise = str(getattr(formula, "__name__", family)), family == "rowwise"
    parameters = _parameters(family, name, formula)
    arrays = {each.name: True for each in parameters if each.kind != each.KEYWORD_ONLY}
    options = [each.name for each in parameters if each.name not in arrays]
    value = trace_formula(name, formula, arrays, options, is_rowwise)
    used = {node.detail for node in value.nodes if node.op == "load"}
    if unused := [array for array in arrays if array not in used]:
        raise refusal(name, formula, f"the result does not use {unused[0]}; remove that parameter")
    if rule is None:
        return Definition(family, name, parameters, value)
    grad = {_GRAD: value.nodes[value.outputs[0]].in_row} if is_rowwise else {}
    graph = trace_formula(name, rule, grad | arrays, options, is_rowwise, len(arrays))
    return Definition(family, name, parameters, value, graph)


def _parameters(family: Family, name: str, formula: Callable[..., Any]) -> tuple[Parameter, ...]:
    parameters = [*inspect.signature(formula).parameters.values()]
    positional = [each for each in parameters if each.kind < each.VAR_POSITIONAL]
    is_kernel = family == "radial_kernel"
    if len(positional) < 2 or (is_kernel and len(positional) > 2):
        arrays = "the scaled squared distance" if is_kernel else "one or more arrays"
        raise refusal(name, formula, f"its positional parameters must be xp and then {arrays}")
    plain = []
    for each in parameters[1:]:
        reserved = _RESERVED.split() + [f"d_{array.name}" for array in positional]
        if is_kernel and each.kind == each.KEYWORD_ONLY:
            reserved += _RESERVED_IN_KERNELS.split()
        has_default = each.default is not each.empty
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise refusal(name, formula, f"it takes {each}; name each array and option")
        if each.name in reserved:
            raise refusal(name, formula, f"arrayops uses the name {each.name}; choose another")
        if has_default and (type(each.default) is bool or not isinstance(each.default, Real)):
            problem = f"{each.name} defaults to {each.default!r}; give it a number, or no default"
            raise refusal(name, formula, f"{problem}, and define one op for each choice of formula")
        default = float(each.default) if has_default else each.empty
        plain.append(Parameter(each.name, each.kind, default=default))
    return tuple(plain)
