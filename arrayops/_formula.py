"""The language that formulas are written in, and the job that an engine makes of one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from arrayops._adapter import Adapter
from arrayops._hooks import Decline
from arrayops._types import Arguments, Array, Shape

Formula: TypeAlias = Callable[..., Any]
"""Takes a `Math` and operands by name. It has no branch on an operand's values."""


class Math(Protocol):
    """A formula's `xp`: the Array API's elementwise functions, and the few names below.

    Every float that a formula sees is in the working dtype.
    """

    smallest_normal: float

    def __getattr__(self, name: str) -> Callable[..., Array]: ...

    def row_sum(self, x: Array) -> Array:
        """The sum along the row, to a few ULPs at any length. `x` itself if it is one per row."""

    def row_max(self, x: Array) -> Array:
        """The maximum along the row, -inf if that is empty. It may pass over a NaN."""

    def nonpositive(self, x: Array) -> Array:
        """`x`, with the promise that it is not above 0, which lets a kernel skip range checks."""

    def apply(self, step: Any, **operands: Any) -> Array:
        """Another op's value, which autodiff will differentiate by that op's own rule."""


class Result(NamedTuple):
    shape: Shape
    dtype: str


class Job(NamedTuple):
    """Evaluate a formula on broadcast operands, then sum each of its values to a result's shape.

    Every op, forward or backward, is a job. Arrays and results all have the rank of `shape`.
    """

    formula: Callable[..., Sequence[Array]]
    arrays: dict[str, Array]
    numbers: dict[str, float]
    """Operands too, so a new value needs no new kernel."""
    constants: Arguments
    """Hashable values that reach the formula as they are, and that it may branch on."""
    shape: Shape
    axes: tuple[int, ...]
    """The row's axes, counted from the end."""
    dtype: str
    """The working dtype."""
    results: tuple[Result, ...]
    is_pairwise: bool = False
    """If so, `shape` may be too large to hold in memory."""

    @property
    def first_array(self) -> Array:
        return next(iter(self.arrays.values()))


Engine: TypeAlias = Callable[[Adapter, Job], Sequence[Array] | Decline]
