"""Plans a program as launches of kernels. This is the same for every target."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from arrayops import Decline
from arrayops.plugin import (
    ITEM_SIZE,
    SUM,
    ArraySpec,
    Engine,
    Graph,
    Job,
    Layout,
    Plan,
    Program,
    Shape,
    XlaCall,
)
from arrayops_fused._failures import decline_for
from arrayops_fused._nests import Folding, LoopNest, copying, nests

_SMALL_TEMPORARY = 2**21  # elements, which is 16 MB at most
_ALIGNMENT = 256  # bytes


class Launch(Protocol):
    """A compiled kernel, with the sizes and strides that it runs on."""

    @property
    def workspace_bytes(self) -> int: ...

    def run(
        self, addresses: Sequence[int], numbers: Sequence[float], stream: Any
    ) -> Decline | None:
        """`addresses` are those of the operands, the outputs and any workspace."""


Steps: TypeAlias = Sequence[tuple[Launch, Sequence[int], bool]]
"""Each launch, with the positions of its addresses and whether it takes the numbers.

The addresses are those of the inputs, the outputs, and each offset into the workspace.
"""


class FusedEngine(Engine):
    """A target subclasses this, and compiles one loop nest at a time."""

    name: ClassVar[str]
    folding: ClassVar[Folding]

    @abstractmethod
    def prepare(self, nest: LoopNest) -> Launch | Decline: ...

    def launch_for(self, nest: LoopNest) -> Launch | Decline:
        """`prepare`, with a failure of the target's compiler turned into a refusal."""
        try:
            return self.prepare(nest)
        except Exception as error:
            return decline_for(self.name, error)

    def rewrite(self, job: Job, graph: Graph, dtypes: tuple[str, ...], result_dtype: str) -> Graph:
        return graph

    def for_xla(self, plan: "FusedPlan") -> XlaCall | None:
        return None

    def compile(self, program: Program, layouts: Sequence[Layout]) -> Plan | Decline:
        planner = _Planner(self, tuple(layouts))
        arrays: dict[Any, _Array] = {
            name: _Array(index, layouts[index]) for index, name in enumerate(program.inputs)
        }
        try:
            for step, (job, views) in enumerate(program.steps):
                operands = [arrays[source].viewed(shape) for source, shape in views]
                for index, result in enumerate(planner.add(job, operands)):
                    arrays[step, index] = result
        except _Declined as declined:
            return Decline(str(declined))
        return planner.finish([arrays[source].viewed(shape) for source, shape in program.outputs])


class _Declined(Exception):
    pass


class _Array(NamedTuple):
    """An array that will exist when the plan runs."""

    buffer: int
    """Which memory it lies in. The program's inputs come first."""
    layout: Layout

    def viewed(self, shape: Shape) -> "_Array":
        """With axes of size 1 added or removed."""
        dtype, own, strides = self.layout
        if own == shape:
            return self
        steps = iter([step for size, step in zip(own, strides, strict=True) if size != 1])
        strides = tuple([0 if size == 1 else next(steps) for size in shape])
        return _Array(self.buffer, Layout(dtype, shape, strides))


class FusedPlan(NamedTuple):
    outputs: Sequence[Layout]
    workspace_bytes: int
    run: Any
    engine: FusedEngine
    input_count: int
    steps: Steps
    offsets: Sequence[int] = ()
    nest: LoopNest | None = None
    """The plan's only loop nest, if its arrays are in C order and no size affected its making."""

    def for_xla(self) -> XlaCall | None:
        try:
            return self.engine.for_xla(self)
        except Exception as error:
            decline_for(self.engine.name, error)
            return None

    def resized(self, layouts: Sequence[Layout]) -> Plan | None:
        if (nest := self.nest) is None:
            return None
        sizes = {1: 1}
        for old, new in zip(nest.layouts, layouts, strict=False):
            sizes.update(zip(old.shape, new.shape, strict=True))
        resize = sizes.__getitem__
        dense = [Layout.dense(dtype, (*map(resize, shape),)) for dtype, shape, _ in nest.layouts]
        if dense[: len(layouts)] != [*layouts]:
            return None
        nest = LoopNest(nest.graph, nest.outputs, (*dense,), (*map(resize, nest.shape),), nest.row)
        launch = self.engine.launch_for(nest)
        if isinstance(launch, Decline) or launch.workspace_bytes:
            return None
        outputs = [Layout.dense(dtype, (*map(resize, shape),)) for dtype, shape, _ in self.outputs]
        steps = [(launch, *self.steps[0][1:])]
        return FusedPlan(outputs, 0, launch.run, self.engine, len(layouts), steps, (), nest)


def _run_launches(
    launches: Steps,
    offsets: Sequence[int],
    addresses: Sequence[int],
    numbers: Sequence[float],
    stream: Any,
) -> Decline | None:
    if offsets:
        *addresses, workspace = addresses
        addresses += [workspace + offset for offset in offsets]
    for launch, positions, takes_numbers in launches:
        own = [addresses[position] for position in positions]
        if failure := launch.run(own, numbers if takes_numbers else (), stream):
            return failure
    return None


class _Planner:
    _last_nest: LoopNest

    def __init__(self, engine: FusedEngine, inputs: tuple[Layout, ...]) -> None:
        self._engine, self._inputs = engine, inputs
        self._launches: list[tuple[Launch, list[int], bool]] = []
        self._sizes: list[int] = []
        """The bytes of each buffer that is not an input."""

    def add(self, job: Job, operands: Sequence[_Array]) -> list[_Array]:
        """Plan a job's launches, and return its results."""
        shape = job.shape
        rows = [axis + len(shape) for axis in job.axes if shape[axis] != 1]
        if 0 in shape and _has_nothing_to_compute(job, rows):
            return [self._copy(None, Layout.dense(t, s), job.dtype) for s, t in job.results]
        if len(rows) > 1:
            return self._add_with_merged_row(job, operands, rows)

        results: list[Any] = [None] * len(job.results)
        layouts = [operand.layout for operand in operands]
        if job.reuses_terms and any(each.shape == shape for each in layouts):
            job = job._replace(is_pairwise=False)  # a matrix times a vector is work on its rows
        row, engine = rows[0] if rows else None, self._engine
        for nest, indices in nests(job, row, layouts, engine.folding, engine.rewrite):
            written, inputs = nest.layouts[len(operands) :], []
            if job.is_pairwise:
                largest = max(math.prod(each.shape) for each in layouts)
                largest = max(largest, *(math.prod(each.shape) for each in job.results))
                if any(math.prod(x.shape) > max(largest, _SMALL_TEMPORARY) for x in written):
                    raise _Declined("its partial sums would take too much memory")
            for operand, layout in zip(operands, nest.layouts, strict=False):
                if layout is not operand.layout:
                    operand = self._copy(operand, layout, job.dtype, nest.lane)
                inputs.append(operand)
            for index, layout in zip(indices, written, strict=True):
                results[index] = self._new(layout)
                inputs.append(results[index])
            self._launch(nest, inputs, bool(job.numbers))
        return self._summed(job, results)

    def finish(self, outputs: Sequence[_Array]) -> Plan:
        """Place every buffer that is neither an input nor an output in the workspace."""
        first = len(self._inputs)
        buffers = [*range(first), *[output.buffer for output in outputs]]
        layouts = [
            Layout.dense(x.dtype, x.shape, x.order) if 0 in x.strides else x for _, x in outputs
        ]
        if len(self._launches) == 1 and self._launches[0][1] == buffers:
            nest = self._last_nest
            is_plain = nest.layouts[:first] == self._inputs and nest.fold is nest.lane is None
            is_plain &= not nest.is_pairwise and all(
                [x == Layout.dense(*x[:2]) for x in nest.layouts]
            )
            ((launch, _, takes_numbers),) = self._launches
            run, steps = launch.run, [(launch, range(len(buffers)), takes_numbers)]
            return FusedPlan(
                (*layouts,), 0, run, self._engine, first, steps, (), nest if is_plain else None
            )
        temporaries = [b for b in range(first, first + len(self._sizes)) if b not in buffers]
        offsets, workspace_bytes = self._place(temporaries)
        position = (buffers + temporaries).index
        launches = [(launch, [*map(position, own)], takes) for launch, own, takes in self._launches]
        run_all = partial(_run_launches, launches, offsets)
        return FusedPlan(layouts, workspace_bytes, run_all, self._engine, first, launches, offsets)

    def _place(self, temporaries: Sequence[int]) -> tuple[list[int], int]:
        """Their offsets, and the size of the workspace. Memory is reused after its last reader."""
        placed: list[tuple[int, int, int, int]] = []
        for buffer in temporaries:
            uses = [i for i, (_, own, _) in enumerate(self._launches) if buffer in own] or [-1]
            size, offset = -(-self._sizes[buffer - len(self._inputs)] // _ALIGNMENT) * _ALIGNMENT, 0
            for start, stop, first, last in sorted(placed):
                if first <= uses[-1] and uses[0] <= last and start < offset + size:
                    offset = max(offset, stop)
            placed.append((offset, offset + size, uses[0], uses[-1]))
        return [start for start, *_ in placed], max([stop for _, stop, *_ in placed], default=0)

    def _new(self, layout: Layout) -> _Array:
        # An empty buffer still gets an address of its own.
        self._sizes.append(math.prod(layout.shape) * ITEM_SIZE[layout.dtype] or 1)
        return _Array(len(self._inputs) + len(self._sizes) - 1, layout)

    def _launch(self, nest: LoopNest, arrays: Sequence[_Array], takes_numbers: bool) -> None:
        launch, buffers = self._engine.launch_for(nest), [array.buffer for array in arrays]
        if isinstance(launch, Decline):
            raise _Declined(launch.reason)
        if launch.workspace_bytes:
            buffers.append(self._new(Layout("bool", (launch.workspace_bytes,), (1,))).buffer)
        self._launches.append((launch, buffers, takes_numbers))
        self._last_nest = nest

    def _copy(
        self, source: _Array | None, layout: Layout, dtype: str, lane: int | None = None
    ) -> _Array:
        """A new array that holds the source's values, or zeros if there is no source."""
        target = self._new(layout)
        if 0 not in layout.shape:
            nest = copying(source.layout if source else None, layout, dtype, lane)
            self._launch(nest, [source, target] if source else [target], False)
        return target

    def _summed(self, job: Job, partials: list[_Array]) -> list[_Array]:
        """Finish each sum that a kernel left partial, as in a broadcast operand's gradient."""
        for index, result in enumerate(job.results):
            dtype, shape, _ = partials[index].layout
            if (shape, dtype) != result:
                axes = tuple(axis for axis in range(-len(shape), 0) if result.shape[axis] == 1)
                summing = Job.combining(SUM, ArraySpec(shape, job.dtype), axes, result.dtype)
                (partials[index],) = self.add(summing, [partials[index]])
        return partials

    def _add_with_merged_row(
        self, job: Job, operands: Sequence[_Array], rows: Sequence[int]
    ) -> list[_Array]:
        """A kernel's row has one axis, so move the row's axes to the end and make them one.

        That copies an operand unless those axes are contiguous with one another.
        """
        others = [axis for axis in range(len(job.shape)) if axis not in rows]
        order = [*others, *rows]

        def widened(shape: Shape) -> Shape:
            """An array that varies along any of the row's axes must span them all."""
            is_per_row = all(shape[axis] == 1 for axis in rows)
            return tuple(
                n if a in others or is_per_row else job.shape[a] for a, n in enumerate(shape)
            )

        def merged_shape(shape: Shape) -> Shape:
            return (*(shape[axis] for axis in others), math.prod(shape[axis] for axis in rows))

        def merged(array: _Array) -> _Array:
            dtype, own, strides = array.layout
            shape = widened(own)
            strides = tuple(step * (size != 1) for size, step in zip(own, strides, strict=True))
            if any(strides[a] != strides[b] * shape[b] for a, b in pairwise(rows)):
                spread = _Array(array.buffer, Layout(dtype, shape, strides))
                array = self._copy(spread, Layout.dense(dtype, shape, order), job.dtype)
                strides = array.layout.strides
            strides = tuple(strides[axis] for axis in (*others, rows[-1]))
            return _Array(array.buffer, Layout(dtype, merged_shape(shape), strides))

        def unmerged(array: _Array, shape: Shape) -> _Array:
            *outer, step = array.layout.strides
            inner = [step * math.prod(shape[b] for b in rows if b > a) for a in rows]
            strides = tuple([*outer, *inner][order.index(axis)] for axis in range(len(shape)))
            return _Array(array.buffer, Layout(array.layout.dtype, shape, strides))

        results = tuple(
            ArraySpec(merged_shape(widened(shape)), dtype if widened(shape) == shape else job.dtype)
            for shape, dtype in job.results
        )
        flat = job._replace(shape=merged_shape(job.shape), axes=(-1,), results=results)
        arrays = zip(self.add(flat, [*map(merged, operands)]), job.results, strict=True)
        return self._summed(job, [unmerged(array, widened(shape)) for array, (shape, _) in arrays])


def _has_nothing_to_compute(job: Job, rows: Sequence[int]) -> bool:
    """For an empty job. A row with no entries may still have a value, as its logsumexp does."""
    has_no_rows = any(size == 0 and axis not in rows for axis, size in enumerate(job.shape))
    return has_no_rows or all(0 in result.shape for result in job.results)
