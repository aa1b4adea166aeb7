"""The reference of a user's op: its own formula, or the author's, in exact arithmetic.

No float formula can beat the error that rounding its inputs would cause. So an error's unit is the
ULP of the result plus, for each parameter p, |p · ∂result/∂p|.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from mpmath import mp

from arrayops._definition.op import formula_of
from arrayops._extend.definition import Definition
from arrayops._formula import Operand, trace
from arrayops.conformance._cases.case import seeded
from arrayops.conformance._cases.exact_math import ExactMath, exact
from arrayops.conformance._reference.arithmetic import Arithmetic, Multiprecision
from arrayops.conformance._reference.autodiff import Node
from arrayops.conformance._reference.formats import Array
from arrayops.conformance._reference.terms import Terms, may_vanish

# Bits enough to add a format's smallest number to its largest, and to keep its digits.
_BITS = {False: 450, True: 2400}
_NUDGE = 2.0**-70

Operands = dict[str, Any]


class ExactFormula:
    """Takes arrays of shape (count,), or (count, row size) for a row formula.

    Its derivatives come from its values alone, so that they check an author's rule.
    """

    def __init__(self, definition: Definition, reference: Callable[..., Any] | None) -> None:
        self._arrays, self._options = definition.arrays, definition.options
        self._op, self.reference = replace(definition, rule=None).op(), reference

    def __call__(self, **arguments: Any) -> Node:
        inputs: list[Node] = [arguments[name] for name in self._arrays]
        m, op = inputs[0].m, self._op
        given = {name: x.value if isinstance(x, Node) else x for name, x in arguments.items()}
        jacobians = cache(lambda: self._terms(m, self._jacobians, given))

        def pullback(index: int) -> Callable[[Node], Node]:
            def pulled(g: Node) -> Node:
                jacobian = Node(may_vanish(jacobians().moved(lambda each: each[index])))
                if not op.has_rows:
                    return g * jacobian
                rows = g.reshape((g.shape[0], -1, 1)) * jacobian
                return rows.sum((1,)).squeeze((1,))

            return pulled

        value = self._terms(m, self._values, given)
        value = value.moved(lambda each: each[:, 0]) if op.reduces else value
        return Node(value, *[(x, pullback(index)) for index, x in enumerate(inputs)])

    def _terms(self, m: Arithmetic, compute: Callable[[Operands], Array], given: Operands) -> Terms:
        """The exact results, with NaN for one that is not finite, and the units of their errors."""
        with mp.workprec(_BITS[isinstance(m, Multiprecision)]):
            operands = {name: exact(given[name]) for name in (*self._arrays, *self._options)}
            value = compute(operands)
            size, random = abs(value), seeded("nudges")
            for name, x in operands.items():
                # A row's entries move by random amounts, and two tries seldom both cancel.
                is_row = self._op.has_rows and name in self._arrays
                weights = random.uniform(-1.5, 1.5, (2, *x.shape)) if is_row else [1.0]
                moved = [compute(operands | {name: x - x * (w * _NUDGE)}) for w in weights]
                changes = _each(lambda x: x if mp.isfinite(x) else mp.zero, abs(moved - value))
                size = size + changes.max(0) / _NUDGE
            limit = mp.ldexp(1, 1100 if isinstance(m, Multiprecision) else 500)

            def bounded(x: Any) -> Any:
                return max(-limit, min(x, limit)) if mp.isfinite(x) else mp.nan

            return Terms(m, m.array(_each(bounded, value)), m.array(_each(bounded, size)))

    def _values(self, operands: Operands) -> Array:
        shape = operands[self._arrays[0]].shape
        shape = (shape[0], 1) if self._op.reduces else shape
        if self.reference is None:
            return np.broadcast_to(self._evaluate("value", operands)[0], shape)
        options = {name: np.asarray(operands[name]).item() for name in self._options}
        entries = zip(*[operands[name].tolist() for name in self._arrays], strict=True)
        values = np.empty(shape, object)
        for index, args in enumerate(entries):
            values[index] = self._referred(args, options)
        return _each(_real, values)

    def _referred(self, args: Sequence[Any], options: Operands) -> Any:
        assert self.reference
        try:
            return self.reference(*args, **options)
        except (ArithmeticError, ValueError):  # as at a pole
            return mp.nan

    def _jacobians(self, operands: Operands) -> Array:
        """By array and entry. For rows: by array, row, result's entry and input's entry."""
        shape = operands[self._arrays[0]].shape
        if self.reference is not None:
            return np.stack([self._differences(operands, name) for name in self._arrays])
        if not self._op.has_rows:
            gradients = self._evaluate("vjp", operands | {"cotangent": mp.one})
            return np.stack([np.broadcast_to(each, shape) for each in gradients])
        units = exact(np.eye(1 if self._op.reduces else shape[1])[:, None])
        gradients = self._evaluate("vjp", operands | {"cotangent": units})
        stacked = np.stack([np.broadcast_to(each, (len(units), *shape)) for each in gradients])
        return np.swapaxes(stacked, 1, 2)

    def _differences(self, operands: Operands, name: str) -> Array:
        """The reference's derivative. It is NaN at a kink, where its two sides disagree."""
        x, middle, columns = operands[name], self._values(operands), []
        step = np.where(x == 0, mp.ldexp(1, -mp.prec // 3), abs(x)) * mp.ldexp(1, -mp.prec // 4)
        for unit in np.eye(x.shape[1], dtype=int) if self._op.has_rows else [1]:
            size = (step * unit).sum(1, keepdims=True) if self._op.has_rows else step
            up, down = (
                (self._values(operands | {name: x + sign * step * unit}) - middle) / (sign * size)
                for sign in (1, -1)
            )
            is_smooth = abs(up - down) <= abs(up + down) * _NUDGE + size
            columns.append(np.where(is_smooth, (up + down) / 2, mp.nan))
        return np.stack(columns, -1) if self._op.has_rows else columns[0]

    def _evaluate(self, direction: Any, operands: Operands) -> list[Any]:
        op, wrt = self._op, self._arrays if direction == "vjp" else ()
        varying = {*self._arrays, *(() if op.reduces else ["cotangent"])} if op.has_rows else ()
        leaves = tuple(Operand(name, "float", name in varying) for name in operands)
        graph = trace(formula_of(op, direction, wrt), "float64", leaves, (), ())
        xp = ExactMath(operands[self._arrays[0]].shape[-1])
        return graph.cut(graph.outputs, {})(xp, **operands)


def _each(function: Callable[[Any], Any], values: Any) -> Array:
    return np.asarray(np.frompyfunc(function, 1, 1)(values), dtype=object)


def _real(x: Any) -> Any:
    if isinstance(x, float) and x % 1 > 0:
        raise TypeError("the reference returned a float, which is rounded; compute with mpmath")
    return mp.nan if isinstance(x, mp.mpc) else mp.mpf(x)
