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

    working_dtype: str
    smallest_normal: float

    @property
    def row_size(self) -> Array:
        """How many entries a row has, as a float."""

    @property
    def position(self) -> Array:
        """Each entry's index in a row of one axis. Its one use is `==` with an integer operand."""

    def __getattr__(self, name: str) -> Callable[..., Array]: ...

    def row_sum(self, x: Array) -> Array:
        """The sum along the row, to a few ULPs at any length. `x` itself if it is one per row."""

    def row_max(self, x: Array) -> Array:
        """The maximum along the row, -inf if that is empty. It may pass over a NaN."""

    def spread(self, x: Array) -> Array:
        """`x` broadcast along the row, so that a sum counts it once for each entry."""

    def max_before(self, x: Array, reverse: bool) -> Array:
        """For each entry, the maximum of those before it. `x` must hold no NaN."""

    def sum_before(self, decay: Array, term: Array, reverse: bool) -> Array:
        """The s that reaches each entry, if s starts at 0 and each makes it decay·s + term.

        `decay` broadcasts to `term`, and both span the row.
        """

    def minus_abs(self, x: Array) -> Array:
        """-|x|, as `nonpositive`. Unlike abs, it has a derivative at 0."""

    def gaussian(self, x: Array, lift: Array) -> Array:
        """e^(lift - x²/2), for 0 <= x < 64 and a whole lift <= x²/2. Rounding x² costs nothing."""

    def nonpositive(self, x: Array) -> Array:
        """`x`, with the promise that it is not above 0, which lets a kernel skip range checks."""

    def apply(self, step: Any, **operands: Any) -> Array:
        """Another op's value, which autodiff will differentiate by that op's own rule."""


def row_total(xp: Math, terms: Array) -> tuple[Array]:
    """The formula of a job that only sums."""
    return (xp.row_sum(terms),)


class Numbers(tuple[float, ...]):
    """Coefficients that the host worked out from an option. They are operands, as a float is."""


class Result(NamedTuple):
    shape: Shape
    dtype: str


class Job(NamedTuple):
    """Evaluate a formula on broadcast operands, then sum each of its values to a result's shape.

    Every op, forward or backward, is a job. Arrays and results all have the rank of `shape`.
    """

    formula: Callable[..., Sequence[Array]]
    arrays: dict[str, Array]
    """Floats, booleans, or positions along the row in int32."""
    numbers: dict[str, float | Numbers]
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
    reuses_terms: bool = False
    """Whether even its value takes several passes over a pair's terms."""
    merge: Formula | None = None
    """Gives the one value of a row from those of its parts, as `terms`, if that can be done."""

    @property
    def first_array(self) -> Array:
        return next(iter(self.arrays.values()))


Engine: TypeAlias = Callable[[Adapter, Job], Sequence[Array] | Decline]
