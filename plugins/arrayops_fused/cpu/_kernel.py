"""What a kernel's code depends on, and the words that it is given when it runs."""

from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from arrayops.plugin import Node, cached_property
from arrayops_fused._schedule import Pass
from arrayops_fused.cpu._vectors import Spacing


@dataclass(frozen=True, eq=False)
class Kernel:
    """Everything that a kernel's code depends on."""

    dtype: str
    nodes: tuple[Node, ...]
    passes: tuple[Pass, ...]
    outputs: tuple[int, ...]
    dtypes: tuple[str, ...]
    """Of the operands and then the outputs."""
    spacings: tuple[Spacing, ...]
    vector_bytes: int
    is_along: bool
    has_long_rows: bool
    """If so, a row is summed in interleaved shares."""
    is_segmented: bool
    """If so, threads share a row. Each pass is a launch, and leaves a total for each segment."""
    folded: tuple[int, ...]
    """The outputs that are summed over a task's rows."""
    folds_lanes: bool
    """Whether those rows lie across the lanes. If not, they are the block's."""
    packed: tuple[int, ...]
    """The loads that are first copied to scratch memory, where the passes find them in order."""
    shares_packed: bool
    """Whether those are the same throughout a block, and so are copied once for it."""

    def array_of(self, output: int) -> int:
        return len(self.dtypes) - len(self.outputs) + output

    @cached_property
    def reductions(self) -> list[int]:
        return [node for each in self.passes for node in each.reductions]

    @cached_property
    def rare_conditions(self) -> set[int]:
        return {node.args[0] for node in self.nodes if node.op == "where_rarely"}

    @cached_property
    def slots(self) -> dict[int, int]:
        """The scratch row of each value that is kept. One that is read no more gives up its row."""
        slots = dict(zip(self.packed, count()))
        for level, each in enumerate(self.passes):
            # A pass with scans may run through the row twice, and so cannot write over its input.
            later = self.passes[level + (not each.scans) :]
            read = {node for step in later for node in step.recalled}
            taken = {slots[node] for node in slots if node in read}
            taken.update(range(len(self.packed) * self.shares_packed))
            slots.update(zip(each.kept, (i for i in count() if i not in taken), strict=False))
        return slots

    @cached_property
    def slot_count(self) -> int:
        """How many scratch rows it needs. The last hold each folded output's run, sum and error."""
        return len(set(self.slots.values())) + 3 * len(self.folded)


STOPPED = 2**62
"""Storing this in `LaunchState.claimed` makes a running kernel return early."""


class LaunchState(NamedTuple):
    """The words that follow the arrays' addresses, and change from launch to launch."""

    threads: Any
    totals: Any
    """The address at which a segmented kernel leaves each segment's sums and maxima."""
    stage: Any
    """The pass that a segmented kernel is to run."""
    claimed: Any
    """How many tasks the threads have taken."""


class Sizes(NamedTuple):
    """The first words of a kernel's layout.

    A task is a segment of the row, a piece of the lanes' axis and a block of the stack's, at one
    index of the outer loops. After these come each array's strides along the row, the lanes and the
    stack, and then for each outer loop its size and each array's stride.
    """

    tasks: Any
    row: Any
    segment: Any
    segments: Any
    lanes: Any
    piece: Any
    pieces: Any
    stack: Any
    block: Any
    blocks: Any
    outer_loops: Any
    slot_bytes: Any
    rows_ahead: Any
    """1 if the next row fits in the cache beside this one, and else 0."""
