"""The closed list of what a formula may do.

A formula is a function of `xp` and of its operands by name. It never branches on their values, so
it can be evaluated on arrays or traced into a graph, with the same meaning.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, Literal, TypeAlias

from arrayops._base.dtypes import SMALLEST_NORMAL
from arrayops._base.typing import Array
from arrayops._formula.scaled import Scaled, tail_factor, tail_shift

Formula: TypeAlias = Callable[..., Any]

Kind: TypeAlias = Literal["float", "int", "bool"]
"""Every float is in the working dtype. An int is a position along the row, or a label."""

Signatures: TypeAlias = Mapping[tuple[Kind, ...], Kind]
"""The kind that a primitive gives, for each combination of kinds that it takes."""

_UNARY: Signatures = {("float",): "float"}
_BINARY: Signatures = {("float", "float"): "float"}
_TEST: Signatures = {("float",): "bool"}
_CHOICE: Signatures = {("bool", "float", "float"): "float"}
_LOGIC: Signatures = {("bool", "bool"): "bool"}

OPERATORS: dict[str, Signatures] = {
    "add": {**_BINARY, ("int", "int"): "int"},
    "subtract": _BINARY,
    "multiply": _BINARY,
    "divide": _BINARY,
    "negative": _UNARY,
    "less": {("float", "float"): "bool"},
    "equal": {("float", "float"): "bool", ("int", "int"): "bool"},
    "and": _LOGIC,
    "or": _LOGIC,
    "not": {("bool",): "bool"},
}
"""Written with Python's operators. `!=`, `<=`, `>=`, `^` and whole powers are made from these."""

FUNCTIONS: dict[str, Signatures] = {
    # As in the Array API.
    **dict.fromkeys(["abs", "exp", "expm1", "log", "log1p", "round", "sqrt", "tanh"], _UNARY),
    # A kernel leaves these to the C library, one entry at a time, so they are several times slower.
    **dict.fromkeys(["sin", "cos", "atan"], _UNARY),
    **dict.fromkeys(["pow", "remainder"], _BINARY),  # the second takes no negative number
    **dict.fromkeys(["isfinite", "isinf", "isnan"], _TEST),
    # `where_rarely` is `where` for a condition that seldom holds. Formulas use it through `rarely`.
    **dict.fromkeys(["where", "where_rarely"], _CHOICE),
    # x itself, with the promise that it is not above 0. A kernel then skips range checks.
    "nonpositive": _UNARY,
    # -|x|, which is nonpositive. Unlike abs, it has a derivative at 0.
    "minus_abs": _UNARY,
    # gaussian(x, c) is c·e^(-x²/2), with no error from rounding x² or from an early underflow. It
    # needs |c| < 1024, and x from 0 to `GAUSSIAN_REACH`.
    "gaussian": _BINARY,
    # x / y, with the promise that y is from 1 to 2^20. A GPU then needs no checks of the range.
    "divide_bounded": _BINARY,
    # exp_below(x, peak) is e^(x - peak) with no error from rounding the difference. It needs
    # x <= peak. It is exactly 1 where they are equal, even at +inf, but 0 where both are -inf.
    "exp_below": _BINARY,
    # The number of entries in a row, and each entry's index in a row of one axis.
    "row_size": {(): "float"},
    "position": {(): "int"},
    # An int as a float, which is exact if it is under 2^24 in size.
    "as_float": {("int",): "float"},
    # The sum along the row, to a few ULPs at any length. A value that does not vary along the row
    # is counted once, unless `spread` first gives it to every entry.
    "row_sum": _UNARY,
    "spread": _UNARY,
    # The maximum along the row, or -inf if the row is empty. It may pass over a NaN.
    "row_max": _UNARY,
    # For each entry, the maximum of the entries before it. They must hold no NaN. With
    # `reverse=True`, both scans start at the row's end.
    "max_before": _UNARY,
    # sum_before(decay, term) is the s that reaches each entry, if s starts at 0 and each entry
    # makes it decay·s + term. Both span the row, and `decay` broadcasts to `term`.
    "sum_before": _BINARY,
}
"""Written as `xp.name(...)`."""

GAUSSIAN_REACH = {"float32": 15.0, "float64": 39.0}
"""From here on, `xp.gaussian` is 0 in each working dtype."""


class Math(ABC):
    """A formula's `xp`. It has the methods below, and one for each of `FUNCTIONS`."""

    def __init__(self, working_dtype: str) -> None:
        self.working_dtype, self.smallest_normal = working_dtype, SMALLEST_NORMAL[working_dtype]

    def __getattr__(self, name: str) -> Callable[..., Array]:
        if name not in FUNCTIONS:
            raise AttributeError(f"a formula has no xp.{name}; it has {', '.join(FUNCTIONS)}")
        return partial(self.call, name)

    @abstractmethod
    def call(self, primitive: str, *args: Array, reverse: bool = False) -> Array:
        """Apply a primitive by its name."""

    def constant(self, value: float) -> Array:
        """A Python number in the form that `call` takes."""
        return value

    def apply(self, op: Any, /, **operands: Any) -> Array:
        """Another op's value, which autodiff will differentiate by that op's own rule."""
        return op.value(self, **operands)

    def rarely(self, condition: Array, rescue: Formula, usual: Array, **operands: Array) -> Array:
        """`rescue(xp, **operands)` in each row where the condition holds, and otherwise `usual`.

        A kernel skips the rescue, and its passes over the row, where no row needs them.
        """
        return self.where_rarely(condition, rescue(self, **operands), usual)

    def scaled_exp(self, t: Array) -> Scaled:
        """e^t for t <= 0, in a form that keeps its digits below the normal range."""
        significand = self.exp(self.nonpositive(t + tail_shift(self, t)))
        return Scaled(self, significand, tail_factor(self, t))


class Numbers(tuple[float, ...]):
    """Coefficients worked out from an option. As with a float, new values need no new kernel."""


def added(terms: Iterable[Array]) -> Array:
    """The sum of the terms. Python's `sum` adds a 0, which costs a pass and the sign of -0."""
    return reduce(add, terms)


def subtraction_error(a: Array, b: Array, difference: Array) -> Array:
    """What rounding took from difference = a - b, exactly. This is Knuth's two-sum."""
    nearly_b = a - difference
    return (a - (difference + nearly_b)) + (nearly_b - b)


def polynomial(x: Array, coefficients: Sequence[Array]) -> Array:
    """A polynomial by Horner's rule, with its coefficients from the highest power down."""
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients)
