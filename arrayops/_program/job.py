"""The one kind of work that an engine is asked to do."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from arrayops._base.shapes import along, broadcast, collapsed, resized
from arrayops._base.typing import Array, Shape
from arrayops._formula import Formula, Graph, Operand, Reducer, trace
from arrayops._formula.primitives import Kind

_KINDS: dict[str, Kind] = {"bool": "bool", "integer": "int", "int32": "int", "int64": "int"}


class ArraySpec(NamedTuple):
    shape: Shape
    dtype: str


class Job(NamedTuple):
    """Evaluate a formula on broadcast operands, then sum each of its values to a result's shape.

    A job holds no array. Its operands and results all have as many axes as `shape`.
    """

    formula: Formula
    names: tuple[str, ...]
    """The array operands. Each holds floats, booleans, or integers of 32 or 64 bits."""
    shape: Shape
    axes: tuple[int, ...]
    """The row's axes, counted from the end."""
    dtype: str
    """The working dtype."""
    results: tuple[ArraySpec, ...]
    numbers: tuple[tuple[str, int | None], ...] = ()
    """The name of each float operand, and its length if it is `Numbers`."""
    constants: tuple[tuple[str, Any], ...] = ()
    """Options that reach the formula as they are, so that it may branch on them."""
    is_pairwise: bool = False
    """If so, an array of the job's shape may be too large to hold in memory."""
    reuses_terms: bool = False
    """Whether even the op's value takes several passes over the terms of a pair."""
    reducer: Reducer | None = None
    """If the job gives one value for each row, this may compute it from parts of the row."""
    subtracts_operands: bool = False
    """Whether the formula may need the difference of two equal entries to be exactly 0."""
    calls_ops: bool = False
    """If so, the formula is not traced. It takes tiles of whole rows, and calls ops on them.

    Its arrays may then differ in size along the row's axes, as the factors of a matrix product do.
    """
    backend: str = "portable"
    """What runs those ops."""
    sums_in_place: bool = False
    """Whether a sum over the tiles is too large to be added up as a tree."""

    @classmethod
    def combining(
        cls, reducer: Reducer, parts: ArraySpec, axes: tuple[int, ...], dtype: str | None = None
    ) -> "Job":
        """The job that combines states along `axes`. Given a dtype, it also finishes them."""
        shape = collapsed(parts.shape, axes)
        formula: Formula = reducer.combine_and_finish if dtype else reducer.combine
        dtypes = [dtype] if dtype else [parts.dtype] * len(reducer.state)
        results = tuple(ArraySpec(shape, each) for each in dtypes)
        return cls(formula, reducer.state, parts.shape, axes, parts.dtype, results)

    def for_states(self) -> "Job":
        """The job that gives the reducer's state for each row, in place of the value."""
        assert self.reducer
        results = (ArraySpec(self.per_row_shape, self.dtype),) * len(self.reducer.state)
        return self._replace(formula=self.reducer.init, results=results, reducer=None)

    @property
    def per_row_shape(self) -> Shape:
        return collapsed(self.shape, self.axes)

    @property
    def free_axes(self) -> list[int]:
        """The axes outside the row."""
        return [axis for axis in range(-len(self.shape), 0) if axis not in self.axes]

    def graph(self, dtypes: Iterable[str], in_row: Iterable[bool]) -> Graph:
        """Trace the formula, given each operand's dtype and whether it varies along the row."""
        kinds = [_KINDS.get(dtype, "float") for dtype in dtypes]
        operands = tuple(map(Operand, self.names, kinds, in_row))
        return trace(self.formula, self.dtype, operands, self.numbers, self.constants)

    def section(
        self, arrays: Sequence[Array], axis: int, start: int, stop: int
    ) -> tuple["Job", list[Array]]:
        """The job and its operands from `start` to `stop` along an axis, which is negative."""
        size = stop - start
        # A result that is summed over sections is rounded to its dtype only when it is complete.
        results = tuple(
            ArraySpec(shape, self.dtype)
            if shape[axis] == 1
            else ArraySpec(resized(shape, axis, size), dtype)
            for shape, dtype in self.results
        )
        job = self._replace(shape=resized(self.shape, axis, size), results=results)
        return job, [x if x.shape[axis] == 1 else x[along(axis, start, stop)] for x in arrays]

    def without_sizes(self) -> "Job":
        """The job for operands whose sizes are not known yet. `with_sizes_of` restores it.

        A size that is not known is None. A result keeps each 1, since it is summed there. A job
        that calls ops always gets whole rows, so it keeps their sizes too.
        """

        def mask(shape: Shape) -> Any:
            kept = self.axes if self.calls_ops else ()
            return (
                *[
                    n if n == 1 or axis in kept else None
                    for axis, n in enumerate(shape, -len(shape))
                ],
            )

        results = [ArraySpec(mask(shape), dtype) for shape, dtype in self.results]
        return self._replace(shape=mask(self.shape) if self.calls_ops else (), results=(*results,))

    def with_sizes_of(self, arrays: Sequence[Array]) -> "Job":
        shapes = {name: x.shape for name, x in zip(self.names, arrays, strict=True)}
        if self.calls_ops:
            row = self.shape[-len(self.axes) :]
            shapes = {name: (*shape[: -len(row)], *row) for name, shape in shapes.items()}
        shape = broadcast(shapes)
        results = tuple(
            ArraySpec(
                (*[size if n is None else n for n, size in zip(mask, shape, strict=True)],), dtype
            )
            for mask, dtype in self.results
        )
        return self._replace(shape=shape, results=results)
