"""Emits the passes over one row, or over several rows with one in each SIMD lane.

The order of a sum depends only on the row's length, so both layouts give the same bits.
"""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils

from arrayops.plugin import Node
from arrayops_fused._schedule import Pass
from arrayops_fused.cpu._kernel import Kernel
from arrayops_fused.cpu._places import Places
from arrayops_fused.cpu._running import MaxBefore, SumBefore, Total
from arrayops_fused.cpu._vectors import I64, ROW_VECTOR_BYTES, Value, Vectors, least, loop

RUN = 8  # Terms are summed in runs of this length, and the runs are summed with compensation.
# A loop body of at most this many primitives is unrolled, as loop overhead would be half the work.
_MOST_UNROLLED = 4
_ENTRIES_AHEAD, _BYTES_AHEAD = 8, 2048


class Passes:
    def __init__(self, vectors: Vectors, kernel: Kernel, places: Places, numbers: Value) -> None:
        self.vectors, self.builder, self.kernel = vectors, vectors.builder, kernel
        self.places, self.row_size = places, places.sizes.row
        self.numbers, self.slots = places.numbers(numbers), kernel.slots
        self.count: Value | None = None
        """The number of lanes in use when each lane holds a row. None means all of them."""

    def pack(self) -> None:
        def copy(entry: Value, count: Value | None) -> None:
            values: dict[int, Value] = {}
            self._compute(self.kernel.packed, values, entry, count)
            self._keep(values, entry)
            for node in self.kernel.packed:
                self._fetch_later_entry(self.kernel.nodes[node].detail, entry)

        if self.kernel.packed:
            self.for_each_entry(I64(0), self.row_size, 1, copy)

    def run(self) -> None:
        b, kernel, known = self.builder, self.kernel, dict[int, Value]()
        end = b.append_basic_block("end")
        if not kernel.is_along:
            self._fetch_later_rows()
        for stage, each in enumerate(kernel.passes):
            self._compute(each.before, known, I64(0), self.count)
            for reverse in sorted({bool(kernel.nodes[index].detail) for index in each.scans}):
                self._scan(each, known, reverse)
            if each.reductions and kernel.is_segmented:
                with b.if_then(b.icmp_signed("==", self.places.state.stage, I64(stage))):
                    for node, total in self._reduce(each, known).items():
                        b.store(total, self.places.total(node, self.places.segment))
                    b.branch(end)
                known |= {node: self._over_segments(node) for node in each.reductions}
            elif each.reductions:
                known |= self._reduce(each, known)
        self._give(known)
        b.branch(end)
        b.position_at_end(end)

    def _give(self, known: dict[int, Value]) -> None:
        kernel, places = self.kernel, self.places

        def give(values: dict[int, Value], in_row: bool, entry: Value, count: Value | None) -> None:
            for output, node in enumerate(kernel.outputs):
                if kernel.nodes[node].in_row != in_row:
                    continue
                if output in kernel.folded:
                    self.fold(output, entry)[0].add(values[node], count)
                    continue
                array = kernel.array_of(output)
                place = self.places.of(array, entry)
                self.vectors.store(kernel.dtypes[array], values[node], place, count)
                if in_row:
                    self._fetch_later_entry(array, entry)

        def give_entry(entry: Value, count: Value | None) -> None:
            give(self._run_entry(kernel.passes[-1], known, entry, count), True, entry, count)

        give(known, False, places.start, self.count)
        if any(kernel.nodes[node].in_row for node in kernel.outputs):
            self.for_each_entry(places.start, places.stop, 1, give_entry)

    def fold(self, output: int, entry: Value) -> tuple[Total, Total]:
        """A folded output's current run, and the compensated sum of its earlier runs."""
        slot = self.kernel.slot_count - 3 * (1 + self.kernel.folded.index(output))
        run, high, low = (self.places.slot(slot + i, entry) for i in range(3))
        return Total(self.vectors, "row_sum", run), Total(self.vectors, "row_sum", high, low)

    def _run_entry(
        self, each: Pass, known: dict[int, Value], entry: Value, count: Value | None
    ) -> dict[int, Value]:
        values = dict(known)
        if self.kernel.is_along and count is None and not self.kernel.is_segmented:
            self._fetch_ahead(each, entry)
        for node in each.recalled:
            values[node] = self.builder.load(self.places.slot(self.slots[node], entry))
        self._compute(each.body, values, entry, count)
        self._keep({node: values[node] for node in each.kept if node not in each.scans}, entry)
        return values

    def _keep(self, values: dict[int, Value], entry: Value) -> None:
        for node, value in values.items():
            self.builder.store(value, self.places.slot(self.slots[node], entry))

    def _compute(
        self, indices: tuple[int, ...], values: dict[int, Value], entry: Value, count: Value | None
    ) -> None:
        """Add these nodes to `values`. At ~n goes whether any lane meets the rare condition n."""
        for index in indices:
            node = self.kernel.nodes[index]
            if node.op == "load":
                array = node.detail
                place = self.places.of(array, entry)
                values[index] = self.vectors.load(self.kernel.dtypes[array], place, count)
            elif node.op == "lookup":
                array, table = node.detail
                values[index] = self.vectors.look_up(table, self.places.of(array, entry), count)
            elif node.op == "number":
                values[index] = self.numbers[node.detail]
            elif node.op == "position":
                values[index] = self.vectors.count_from(entry, int(self.kernel.is_along))
            elif node.op == "row_size":
                size = self.builder.sitofp(self.row_size, self.vectors.floats.element)
                values[index] = self.vectors.splat(size)
            elif node.op == "where_rarely":
                args = [values[arg] for arg in node.args]
                values[index] = self.vectors.where_rarely(values[~node.args[0]], *args)
            else:
                values[index] = self.vectors.compute(node, [values[arg] for arg in node.args])
            if (
                index in self.kernel.rare_conditions
            ):  # a row's condition is tested outside its loops
                values[~index] = self.vectors.any(values[index], None)

    def for_each_entry(
        self, start: Value, stop: Value, step: int, visit: Callable[[Value, Value | None], None]
    ) -> None:
        if self.kernel.is_along:
            self.vectors.for_each(start, stop, visit)
        else:
            with loop(self.builder, start, stop, step) as entry:
                visit(entry, self.count)

    # Prefetching, which overlaps memory access with arithmetic

    def _fetch_ahead(self, each: Pass, entry: Value) -> None:
        """Prefetch the next row's operands and this row's outputs, spread over the passes."""
        kernel, places = self.kernel, self.places
        first_output = kernel.array_of(0)
        arrays = [
            array
            for array, spacing in enumerate(kernel.spacings)
            if spacing == "contiguous" and array - first_output not in kernel.folded
        ]
        usual = [step for step in kernel.passes if step.condition is None]
        early = usual[1:-1] or usual
        longest = sorted(early, key=lambda step: -len(step.body))
        for turn, array in enumerate(arrays):
            if each is longest[turn % len(longest)]:
                step = I64(0) if array >= first_output else places.stack_strides[array]
                row = places.offset(places.bases[array], places.sizes.rows_ahead, step)
                address = places.offset(row, entry, places.row_strides[array])
                self.vectors.fetch(kernel.dtypes[array], address)

    def _fetch_later_rows(self) -> None:
        """When each lane holds a row, prefetch the arrays that have one element per row."""
        kernel, places, nodes = self.kernel, self.places, self.kernel.nodes
        arrays = [node.detail for node in nodes if node.op == "load" and not node.in_row]
        arrays += [
            kernel.array_of(output)
            for output, node in enumerate(kernel.outputs)
            if not nodes[node].in_row and output not in kernel.folded
        ]
        walks_stack = kernel.shares_packed or (kernel.folded and not kernel.folds_lanes)
        for array in arrays:
            if kernel.spacings[array] == "contiguous":
                step = places.stack_strides[array] if walks_stack else I64(_BYTES_AHEAD // 2)
                self.vectors.fetch(
                    kernel.dtypes[array], places.offset(places.bases[array], step, 2)
                )

    def _fetch_later_entry(self, array: int, entry: Value) -> None:
        """Prefetch entries of long strided rows, which are too far apart for the CPU to predict."""
        kernel = self.kernel
        if kernel.has_long_rows and not kernel.is_along and kernel.spacings[array] == "contiguous":
            later = self.places.of(array, self.builder.add(entry, I64(_ENTRIES_AHEAD)))
            self.vectors.fetch(kernel.dtypes[array], later.address)

    # Sums and maxima. A long row is reduced as n interleaved partial results, the `shares`: entry i
    # goes to share i mod n, where n is the number of lanes in a vector along a row.

    def _reduce(self, each: Pass, known: dict[int, Value]) -> dict[int, Value]:
        reduce = self._reduce_along if self.kernel.is_along else self._reduce_across
        if each.condition is None:
            return dict(zip(each.reductions, reduce(each, known), strict=True))
        b, count = self.builder, None if self.kernel.is_along else self.count
        totals = [cgutils.alloca_once_value(b, self.vectors.constant(0.0)) for _ in each.reductions]
        with b.if_then(self.vectors.any(known[each.condition], count), likely=False):
            for total, value in zip(totals, reduce(each, known), strict=True):
                b.store(value, total)
        return {node: b.load(total) for node, total in zip(each.reductions, totals, strict=True)}

    def _over_segments(self, node: int) -> Value:
        total = self._new_total(self.kernel.nodes[node], True)
        with loop(self.builder, I64(0), self.places.sizes.segments) as segment:
            total.add(self.builder.load(self.places.total(node, segment)))
        return total.value()

    def _reduce_along(self, each: Pass, known: dict[int, Value]) -> list[Value]:
        totals = self._reduce_shares(each, known, I64(0), self.vectors.lanes)
        return [self.vectors.across_lanes(total.combine, total.value()) for total in totals]

    def _reduce_across(self, each: Pass, known: dict[int, Value]) -> list[Value]:
        if not self.kernel.has_long_rows:
            return [total.value() for total in self._reduce_shares(each, known, I64(0), 1)]
        b, count = self.builder, self.vectors.lanes * ROW_VECTOR_BYTES // self.kernel.vector_bytes
        shares = [cgutils.alloca_once(b, self.vectors.floats, count) for _ in each.reductions]
        with loop(b, I64(0), I64(count)) as share:
            totals = self._reduce_shares(each, known, share, count)
            for total, array in zip(totals, shares, strict=True):
                b.store(total.value(), b.gep(array, [share]))
        while count := count // 2:
            with loop(b, I64(0), I64(count)) as share:
                for total, array in zip(totals, shares, strict=True):
                    low, high = (b.gep(array, [i]) for i in (share, b.add(share, I64(count))))
                    b.store(total.combine(b.load(low), b.load(high)), low)
        return [b.load(array) for array in shares]

    def _reduce_shares(
        self, each: Pass, known: dict[int, Value], first: Value, step: int
    ) -> list[Total]:
        """Reduce every `step`th entry from `first`. Along a row, each lane reduces one share."""
        b, nodes = self.builder, [self.kernel.nodes[index] for index in each.reductions]
        totals = [self._new_total(node, self.kernel.has_long_rows) for node in nodes]
        first = b.add(self.places.start, first)
        with loop(b, first, self.places.stop, RUN * step) as start:
            runs = [self._new_total(node, False) for node in nodes]

            def add_entry(entry: Value, count: Value | None) -> None:
                values = self._run_entry(each, known, entry, count)
                for run, node in zip(runs, nodes, strict=True):
                    term, *factor = (values[arg] for arg in node.args)
                    run.add(term, count if self.kernel.is_along else None, *factor)

            self._for_each_in_run(each, start, step, add_entry)
            with b.if_else(b.icmp_signed("==", start, first)) as (is_first, is_later):
                with is_first:
                    for total, run in zip(totals, runs, strict=True):
                        total.begin_with(run.value())
                with is_later:
                    for total, run in zip(totals, runs, strict=True):
                        total.add(run.value())
        return totals

    def _for_each_in_run(
        self, each: Pass, start: Value, step: int, visit: Callable[[Value, Value | None], None]
    ) -> None:
        b, is_along = self.builder, self.kernel.is_along
        stop = least(b, b.add(start, I64(RUN * step)), self.places.stop)
        if len(each.body) > _MOST_UNROLLED:
            self.for_each_entry(start, stop, step, visit)
            return
        last = b.add(start, I64(RUN * step - (1 if is_along else step)))
        with b.if_else(b.icmp_signed("<", last, self.places.stop)) as (is_whole, is_cut_short):
            with is_whole:
                for index in range(RUN):
                    visit(b.add(start, I64(index * step)), None if is_along else self.count)
            with is_cut_short:
                self.for_each_entry(start, stop, step, visit)

    def _new_total(self, node: Node, is_compensated: bool) -> Total:
        high, low = (cgutils.alloca_once(self.builder, self.vectors.floats) for _ in range(2))
        return Total(self.vectors, node.op, high, low if is_compensated else None).reset()

    # Scans

    def _scan(self, each: Pass, known: dict[int, Value], reverse: bool) -> None:
        every = self.kernel.nodes
        nodes = {index: every[index] for index in each.scans if every[index].detail == reverse}
        scans: dict[int, Any] = {
            index: (SumBefore if node.op == "sum_before" else MaxBefore)(self.vectors, reverse)
            for index, node in nodes.items()
        }

        def advance(entry: Value, count: Value | None) -> None:
            values = self._run_entry(each, known, entry, count)
            for index, node in nodes.items():
                state = scans[index].advance(count, *[values[arg] for arg in node.args])
                self._keep({index: state}, entry)

        self.vectors.for_each(I64(0), self.row_size, advance, reverse)
