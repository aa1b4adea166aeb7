"""Emits the loops over tasks and rows that surround the passes. They are the same for every op.

SIMD lanes run either along one row or across neighbouring rows. The second layout also serves
elementwise ops, whose rows have one entry, and pairs of points. A scan always runs along its row.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from numba.core import cgutils

from arrayops_fused.cpu._kernel import STOPPED, Kernel
from arrayops_fused.cpu._passes import RUN, Passes
from arrayops_fused.cpu._places import Places
from arrayops_fused.cpu._running import Total
from arrayops_fused.cpu._vectors import I64, Value, Vectors, least, loop


def emit(
    builder: Any, kernel: Kernel, layout: Value, addresses: Value, numbers: Value, scratch: Value
) -> None:
    vectors = Vectors(builder, kernel.dtype, kernel.vector_bytes)
    places = Places(vectors, kernel, layout, addresses, scratch)
    _Tasks(vectors, kernel, places, numbers).run_all()


class _StoppableVectors(Vectors):
    """Emits `check` at each step of every loop over vectors."""

    def __init__(self, builder: Any, kernel: Kernel, check: Callable[[], None]) -> None:
        super().__init__(builder, kernel.dtype, kernel.vector_bytes)
        self._check = check

    def for_each(
        self, start: Value, stop: Value, visit: Callable[..., None], reverse: bool = False
    ) -> None:
        def checked(index: Value, count: Value | None) -> None:
            self._check()
            visit(index, count)

        super().for_each(start, stop, checked, reverse)


class _Tasks:
    def __init__(self, vectors: Vectors, kernel: Kernel, places: Places, numbers: Value) -> None:
        self.vectors, self.builder, self.kernel = vectors, vectors.builder, kernel
        self.places, self.sizes = places, places.sizes
        self._claimed = self.builder.inttoptr(places.state.claimed, I64.as_pointer())
        self._in_run = cgutils.alloca_once(self.builder, I64)
        self._done = self.builder.append_basic_block("done")
        if any(each.scans for each in kernel.passes):  # a whole row is one task, however long
            vectors = _StoppableVectors(self.builder, kernel, self._leave_if_stopped)
        self.passes = Passes(vectors, kernel, places, numbers)

    def run_all(self) -> None:
        """Claim batches of tasks from a shared counter until none is left.

        Batches shrink as the work runs out. Large ones keep threads on separate memory pages, and
        small ones let the threads finish together.
        """
        b, tasks, threads = self.builder, self.sizes.tasks, self.places.state.threads
        claimed, done = self._claimed, self._done
        claim, work = b.append_basic_block("claim"), b.append_basic_block("work")
        b.branch(claim)
        b.position_at_end(claim)
        left = b.sub(tasks, least(b, b.load_atomic(claimed, "monotonic", 8), tasks))
        count = b.add(b.udiv(left, b.mul(threads, I64(3))), I64(1))
        first = b.atomic_rmw("add", claimed, count, "monotonic")
        b.cbranch(b.icmp_signed("<", first, tasks), work, done)
        b.position_at_end(work)
        with loop(b, first, least(b, b.add(first, count), tasks)) as task:
            self._leave_if_stopped()
            self._run(task)
        b.branch(claim)
        b.position_at_end(done)

    def _leave_if_stopped(self) -> None:
        b = self.builder
        claimed = b.load_atomic(self._claimed, "monotonic", 8)
        with b.if_then(b.icmp_signed(">=", claimed, I64(STOPPED)), likely=False):
            b.branch(self._done)

    def _run(self, task: Value) -> None:
        b, sizes, places, passes = self.builder, self.sizes, self.places, self.passes
        kernel = self.kernel
        if kernel.is_segmented:
            places.segment, task = b.urem(task, sizes.segments), b.udiv(task, sizes.segments)
            places.start, places.stop = self._span(places.segment, sizes.segment, sizes.row)
        piece, rest = b.urem(task, sizes.pieces), b.udiv(task, sizes.pieces)
        block = b.urem(rest, sizes.blocks)
        origins = places.locate(b.udiv(rest, sizes.blocks))

        def run_block(bases: Sequence[Value], count: Value | None) -> None:
            places.bases, passes.count = bases, count
            if kernel.shares_packed:
                passes.pack()
            rows = self._span(block, sizes.block, sizes.stack)
            with self._folding(False, bases, block), loop(b, *rows) as index:
                if kernel.folded:  # such a task may sum over any number of rows
                    self._leave_if_stopped()
                places.bases = places.moved(bases, index, places.stack_strides)
                places.row_index = places.offset(b.sub(index, rows[0]), task, sizes.block)
                if not kernel.shares_packed:
                    passes.pack()
                passes.run()
                if kernel.folded:
                    self._count_folded_row()

        def run_vector(lane: Value, count: Value | None) -> None:
            run_block(places.moved(origins, lane, places.lane_strides), count)

        if kernel.is_along:
            run_block(origins, None)
            return
        with self._folding(True, places.moved(origins, piece, places.given_lane_strides), block):
            self.vectors.for_each(*self._span(piece, sizes.piece, sizes.lanes), run_vector)

    def _span(self, index: Value, length: Value, end: Value) -> tuple[Value, Value]:
        b = self.builder
        start = least(b, b.mul(index, length), end)
        return start, least(b, b.add(start, length), end)

    # Outputs that are summed over a task's rows

    @contextmanager
    def _folding(self, is_over_lanes: bool, bases: Sequence[Value], block: Value) -> Iterator[None]:
        """Zero the sums before the enclosed loop and store them after it, if they run over it."""
        kernel, vectors, places, passes = self.kernel, self.vectors, self.places, self.passes
        if not kernel.folded or is_over_lanes != kernel.folds_lanes:
            yield
            return

        def reset(output: int, entry: Value, count: Value | None) -> None:
            for total in passes.fold(output, entry):
                total.reset()

        def store(output: int, entry: Value, count: Value | None) -> None:
            array, total = kernel.array_of(output), self._end_run(output, entry, count)
            value, place = total.value(), places.of(array, entry)
            if is_over_lanes:
                value = vectors.across_lanes(total.combine, value)
                place = place._replace(spacing="uniform")
            vectors.store(kernel.dtypes[array], value, place, count)

        self._for_each_sum(reset)
        self.builder.store(I64(0), self._in_run)
        yield
        places.bases = places.moved(bases, block, places.stack_strides)
        self._for_each_sum(store)

    def _count_folded_row(self) -> None:
        b = self.builder
        b.store(count := b.urem(b.add(b.load(self._in_run), I64(1)), I64(RUN)), self._in_run)
        with b.if_then(b.icmp_signed("==", count, I64(0))):
            self._for_each_sum(self._end_run)

    def _end_run(self, output: int, entry: Value, count: Value | None) -> Total:
        run, total = self.passes.fold(output, entry)
        total.add(run.value())
        run.reset()
        return total

    def _for_each_sum(self, visit: Callable[[int, Value, Value | None], Any]) -> None:
        kernel, places = self.kernel, self.places
        for output in kernel.folded:
            in_row = kernel.nodes[kernel.outputs[output]].in_row
            stop = places.stop if in_row else self.builder.add(places.start, I64(1))
            self.passes.for_each_entry(places.start, stop, 1, partial(visit, output))
