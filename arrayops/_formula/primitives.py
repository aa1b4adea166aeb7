"""The language that formulas are written in, and the job that an engine makes of one."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Protocol, TypeAlias

from arrayops._backends.adapter import Adapter
from arrayops._backends.hooks import Decline
from arrayops._base.dtypes import Arguments, Array, Shape
from arrayops._base.shapes import along, broadcast, resized

Formula: TypeAlias = Callable[..., Any]
"""Takes a `Math` and operands by name. It has no branch on an operand's values."""


class Math(Protocol):
    """A formula's `xp`. It has the names below, and these of the Array API:

        abs  exp  expm1  isfinite  isinf  isnan  log  log1p  round  sqrt  tanh  where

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


def added(terms: Iterable[Array]) -> Array:
    """Unlike `sum`, this adds no 0 of its own, which would cost a pass and the sign of a -0."""
    return reduce(add, terms)


def polynomial(x: Array, coefficients: Sequence[Array]) -> Array:
    """By Horner's rule, from the highest power."""
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients)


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

    def bare(self) -> "Job":
        """Less its arrays and sizes. A result's shape has 1 where it is summed, and 0 elsewhere."""
        results = [Result(tuple(1 if n == 1 else 0 for n in s), dtype) for s, dtype in self.results]
        return self._replace(arrays=dict.fromkeys(self.arrays), shape=(), results=tuple(results))

    def filled(self, arrays: Iterable[Array]) -> "Job":
        """A bare job with these arrays, and their sizes."""
        named = dict(zip(self.arrays, arrays, strict=True))
        shape = broadcast({name: x.shape for name, x in named.items()})
        results = tuple(
            Result(tuple(one or n for one, n in zip(mask, shape, strict=True)), dtype)
            for mask, dtype in self.results
        )
        return self._replace(arrays=named, shape=shape, results=results)

    def section(self, axis: int, start: int, stop: int) -> "Job":
        """The part of it from `start` to `stop` along `axis`, which counts from the end."""
        index, size = along(axis, start, stop), stop - start
        return self._replace(
            arrays={name: x if x.shape[axis] == 1 else x[index] for name, x in self.arrays.items()},
            shape=resized(self.shape, axis, size),
            results=tuple(
                # A sum over sections is rounded only when it is complete.
                Result(s, self.dtype) if s[axis] == 1 else Result(resized(s, axis, size), dtype)
                for s, dtype in self.results
            ),
        )


Engine: TypeAlias = Callable[[Adapter, Job], Sequence[Array] | Decline]
