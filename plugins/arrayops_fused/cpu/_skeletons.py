"""The loops around a scheduled formula. They know no op.

Lanes run either along a row, or across neighbouring rows. The second also serves elementwise ops,
whose rows have one entry, and pairs of points. A sum's order depends on the row's length alone, so
both give the same bits. A scan always runs along its row.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from arrayops_fused._graph import Node
from arrayops_fused._plan import ITEM_SIZE
from arrayops_fused._schedule import Pass
from arrayops_fused.cpu._running import MaxBefore, SumBefore, Total
from arrayops_fused.cpu._vectors import I64, VECTOR_BYTES, Place, Spacing, Value, Vectors, loop

_RUN = 8  # this many terms are added plainly, and then their sum is added with compensation


class Kernel(NamedTuple):
    """Everything that a kernel's code depends on."""

    dtype: str
    nodes: tuple[Node, ...]
    passes: tuple[Pass, ...]
    outputs: tuple[int, ...]
    dtypes: tuple[str, ...]
    """Of the operands and then the outputs."""
    spacings: tuple[Spacing, ...]
    is_along: bool
    has_long_rows: bool
    """If so, each of a vector's lanes sums its own share of the row."""
    folds: bool
    """Whether the outputs are summed over the lanes' axis."""

    @property
    def kept(self) -> list[int]:
        return [node for each in self.passes for node in each.kept]

    @property
    def slot_count(self) -> int:
        """Scratch rows: one for each kept value, and a sum and its error for each folded output."""
        return len(self.kept) + 2 * len(self.outputs) * self.folds


class Sizes(NamedTuple):
    """The first words of a kernel's layout.

    Then come each array's stride along the row, each array's stride along the lanes, and for each
    outer loop its size and each array's stride.
    """

    tasks: Any
    """A task is a piece of the lanes' axis, at one index of the outer loops."""
    tasks_per_claim: Any
    row: Any
    lanes: Any
    piece: Any
    pieces: Any
    outer_loops: Any
    slot_bytes: Any


def emit(
    builder: Any, kernel: Kernel, layout: Value, addresses: Value, numbers: Value, scratch: Value
) -> None:
    """Emit a kernel's body. The word after the addresses counts the tasks that threads claimed."""
    builder.function.attributes.add("noinline")  # a copy in Numba's wrapper only slows compiling
    _Emitter(builder, kernel, layout, addresses, numbers, scratch).run_tasks()


class _Emitter:
    def __init__(
        self,
        builder: Any,
        kernel: Kernel,
        layout: Value,
        addresses: Value,
        numbers: Value,
        scratch: Value,
    ) -> None:
        self.builder, self.kernel, self.scratch = builder, kernel, scratch
        self.vectors = Vectors(builder, kernel.dtype)
        count, header = len(kernel.dtypes), len(Sizes._fields)
        words = self._words(layout, header + 2 * count)
        self.sizes = Sizes(*words[:header])
        self.lane_strides = [
            {"uniform": I64(0), "contiguous": I64(ITEM_SIZE[dtype]), "scattered": stride}[spacing]
            for dtype, spacing, stride in zip(
                kernel.dtypes, kernel.spacings, words[-count:], strict=True
            )
        ]
        self.row_strides = self.lane_strides if kernel.is_along else words[header:-count]
        self.outer_layout = self._offset(layout, I64(len(words)), 8)
        self.origins = self._words(addresses, count)
        self.claimed = builder.inttoptr(self._offset(addresses, I64(count), 8), I64.as_pointer())
        self.numbers = {
            node.detail: self._number(numbers, int(node.detail))
            for node in kernel.nodes
            if node.op == "number"
        }
        self.bases: list[Value] = []  # each array's address at the start of the current row
        self.count: Value | None = None  # how many of the lanes across rows are in use

    # Tasks

    def run_tasks(self) -> None:
        """Claim tasks until none is left. A thread that starts late simply gets fewer."""
        b, sizes = self.builder, self.sizes
        claim, work, done = (b.append_basic_block(name) for name in ("claim", "work", "done"))
        b.branch(claim)
        b.position_at_end(claim)
        first = b.atomic_rmw("add", self.claimed, sizes.tasks_per_claim, "monotonic")
        b.cbranch(b.icmp_signed("<", first, sizes.tasks), work, done)
        b.position_at_end(work)
        with loop(
            self.builder, first, self._min(b.add(first, sizes.tasks_per_claim), sizes.tasks)
        ) as task:
            if self.kernel.is_along:
                self.bases = self._locate(task)
                self._run_passes()
            else:
                self._run_across(task)
        b.branch(claim)
        b.position_at_end(done)

    def _locate(self, index: Value) -> list[Value]:
        """Each array's address at a flat index of the outer loops."""
        b = self.builder
        rest = cgutils.alloca_once_value(b, index)
        places = [cgutils.alloca_once_value(b, origin) for origin in self.origins]
        with loop(self.builder, I64(0), self.sizes.outer_loops) as level:
            entry = self._offset(self.outer_layout, level, 8 * (1 + len(places)))
            size, *strides = self._words(entry, 1 + len(places))
            position = b.urem(b.load(rest), size)
            b.store(b.udiv(b.load(rest), size), rest)
            for place, stride in zip(places, strides, strict=True):
                b.store(self._offset(b.load(place), position, stride), place)
        return [b.load(place) for place in places]

    def _run_across(self, task: Value) -> None:
        b, sizes = self.builder, self.sizes
        origins = self._locate(b.udiv(task, sizes.pieces))
        start = b.mul(b.urem(task, sizes.pieces), sizes.piece)

        def run_vector(lane: Value, count: Value | None) -> None:
            self.count = count
            pairs = zip(origins, self.lane_strides, strict=True)
            self.bases = [self._offset(origin, lane, stride) for origin, stride in pairs]
            self._run_passes()

        def store_fold(output: int, entry: Value) -> None:
            total = self._fold(output, entry)
            self._store(
                output, self.vectors.across_lanes(total.combine, total.value()), entry, None
            )

        self._for_each_fold(lambda output, entry: self._fold(output, entry).reset())
        self._for_each_vector(start, self._min(b.add(start, sizes.piece), sizes.lanes), run_vector)
        self.bases = origins
        self._for_each_fold(store_fold)

    # One row, or one vector of rows

    def _run_passes(self) -> None:
        nodes, known = self.kernel.nodes, dict[int, Value]()
        for each in self.kernel.passes:
            self._compute(each.before, known, I64(0), self.count)
            for reverse in sorted({bool(nodes[index].detail) for index in each.scans}):
                self._scan(each, known, reverse)
            if each.reductions:
                reduce = self._reduce_along if self.kernel.is_along else self._reduce_across
                known.update(zip(each.reductions, reduce(each, known), strict=True))

        def give(values: dict[int, Value], in_row: bool, entry: Value, count: Value | None) -> None:
            for output, node in enumerate(self.kernel.outputs):
                if nodes[node].in_row == in_row and self.kernel.folds:
                    self._fold(output, entry).add(values[node], count)
                elif nodes[node].in_row == in_row:
                    self._store(output, values[node], entry, count)

        def give_entry(entry: Value, count: Value | None) -> None:
            give(self._run_entry(self.kernel.passes[-1], known, entry, count), True, entry, count)

        give(known, False, I64(0), self.count)
        if any(nodes[node].in_row for node in self.kernel.outputs):
            self._for_each_entry(I64(0), self.sizes.row, 1, give_entry)

    def _run_entry(
        self, each: Pass, known: dict[int, Value], entry: Value, count: Value | None
    ) -> dict[int, Value]:
        values = dict(known)
        for node in each.recalled:
            values[node] = self.builder.load(self._slot(self.kernel.kept.index(node), entry))
        self._compute(each.body, values, entry, count)
        self._keep({node: values[node] for node in each.kept if node not in each.scans}, entry)
        return values

    def _keep(self, values: dict[int, Value], entry: Value) -> None:
        for node, value in values.items():
            self.builder.store(value, self._slot(self.kernel.kept.index(node), entry))

    def _compute(
        self, indices: tuple[int, ...], values: dict[int, Value], entry: Value, count: Value | None
    ) -> None:
        for index in indices:
            node = self.kernel.nodes[index]
            if node.op == "load":
                array = int(node.detail)
                place = self._place(array, entry)
                values[index] = self.vectors.load(self.kernel.dtypes[array], place, count)
            elif node.op == "number":
                values[index] = self.numbers[node.detail]
            elif node.op == "position":
                values[index] = self.vectors.count_from(entry, int(self.kernel.is_along))
            elif node.op == "row_size":
                size = self.builder.sitofp(self.sizes.row, self.vectors.floats.element)
                values[index] = self.vectors.splat(size)
            else:
                values[index] = self.vectors.compute(node, [values[arg] for arg in node.args])

    # Sums and maxima. In a long row, entry i goes to share i mod lanes.

    def _reduce_along(self, each: Pass, known: dict[int, Value]) -> list[Value]:
        totals = self._reduce_shares(each, known, I64(0), self.vectors.lanes)
        return [self.vectors.across_lanes(total.combine, total.value()) for total in totals]

    def _reduce_across(self, each: Pass, known: dict[int, Value]) -> list[Value]:
        b, lanes = self.builder, self.vectors.lanes
        if not self.kernel.has_long_rows:
            return [total.value() for total in self._reduce_shares(each, known, I64(0), 1)]
        shares = [cgutils.alloca_once(b, self.vectors.floats, lanes) for _ in each.reductions]
        with loop(self.builder, I64(0), I64(lanes)) as share:
            totals = self._reduce_shares(each, known, share, lanes)
            for total, array in zip(totals, shares, strict=True):
                b.store(total.value(), b.gep(array, [share]))
        results = []
        for total, array in zip(totals, shares, strict=True):
            parts = [b.load(b.gep(array, [I64(share)])) for share in range(lanes)]
            while half := len(parts) // 2:
                parts = list(map(total.combine, parts[:half], parts[half:]))
            results.extend(parts)
        return results

    def _reduce_shares(
        self, each: Pass, known: dict[int, Value], first: Value, step: int
    ) -> list[Total]:
        """Reduce every `step`th entry from `first`; along a row, in all lanes at once."""
        nodes = [self.kernel.nodes[index] for index in each.reductions]
        totals = [self._new_total(node.op, self.kernel.has_long_rows) for node in nodes]
        with loop(self.builder, first, self.sizes.row, _RUN * step) as start:
            runs = [self._new_total(node.op, False) for node in nodes]

            def add_entry(entry: Value, count: Value | None) -> None:
                values = self._run_entry(each, known, entry, count)
                for run, node in zip(runs, nodes, strict=True):
                    run.add(values[node.args[0]], count if self.kernel.is_along else None)

            stop = self._min(self.builder.add(start, I64(_RUN * step)), self.sizes.row)
            self._for_each_entry(start, stop, step, add_entry)
            for total, run in zip(totals, runs, strict=True):
                total.add(run.value())
        return totals

    def _new_total(self, op: str, is_compensated: bool) -> Total:
        high, low = (cgutils.alloca_once(self.builder, self.vectors.floats) for _ in range(2))
        return Total(self.vectors, op, high, low if is_compensated else None).reset()

    def _fold(self, output: int, entry: Value) -> Total:
        slot = len(self.kernel.kept) + 2 * output
        return Total(self.vectors, "sum", self._slot(slot, entry), self._slot(slot + 1, entry))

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

        self._for_each_vector(I64(0), self.sizes.row, advance, reverse)

    # Loops

    def _for_each_fold(self, visit: Callable[[int, Value], object]) -> None:
        for output, node in enumerate(self.kernel.outputs if self.kernel.folds else ()):
            length = self.sizes.row if self.kernel.nodes[node].in_row else I64(1)
            with loop(self.builder, I64(0), length) as entry:
                visit(output, entry)

    def _for_each_entry(
        self, start: Value, stop: Value, step: int, visit: Callable[[Value, Value | None], None]
    ) -> None:
        if self.kernel.is_along:
            self._for_each_vector(start, stop, visit)
        else:
            with loop(self.builder, start, stop, step) as entry:
                visit(entry, self.count)

    def _for_each_vector(
        self,
        start: Value,
        stop: Value,
        visit: Callable[[Value, Value | None], None],
        reverse: bool = False,
    ) -> None:
        b, lanes = self.builder, self.vectors.lanes
        left_over = b.urem(b.sub(stop, start), I64(lanes))
        last = b.sub(stop, left_over)

        def visit_whole() -> None:
            with loop(b, start, last, lanes) as index:
                visit(
                    b.sub(b.add(start, b.sub(last, I64(lanes))), index) if reverse else index, None
                )

        def visit_rest() -> None:
            with b.if_then(b.icmp_signed("!=", left_over, I64(0)), likely=False):
                visit(last, left_over)

        for part in (visit_rest, visit_whole) if reverse else (visit_whole, visit_rest):
            part()

    # Addresses

    def _place(self, array: int, entry: Value) -> Place:
        address = self._offset(self.bases[array], entry, self.row_strides[array])
        return Place(address, self.kernel.spacings[array], self.lane_strides[array])

    def _store(self, output: int, value: Value, entry: Value, count: Value | None) -> None:
        array = len(self.kernel.dtypes) - len(self.kernel.outputs) + output
        self.vectors.store(self.kernel.dtypes[array], value, self._place(array, entry), count)

    def _slot(self, slot: int, entry: Value) -> Value:
        step = ITEM_SIZE[self.kernel.dtype] if self.kernel.is_along else VECTOR_BYTES
        start = self._offset(self.scratch, self.sizes.slot_bytes, slot)
        pointer_type = self.vectors.floats.as_pointer()
        return self.builder.inttoptr(self._offset(start, entry, step), pointer_type)

    def _offset(self, address: Value, index: Value, stride: Value | int) -> Value:
        stride = I64(stride) if isinstance(stride, int) else stride
        return self.builder.add(address, self.builder.mul(index, stride))

    def _words(self, address: Value, count: int) -> list[Value]:
        return [self.vectors.read(I64, self._offset(address, I64(i), 8)) for i in range(count)]

    def _number(self, numbers: Value, index: int) -> Value:
        number = self.vectors.read(ir.DoubleType(), self._offset(numbers, I64(index), 8))
        return self.vectors.splat(self.builder.fptrunc(number, self.vectors.floats.element))

    def _min(self, x: Value, y: Value) -> Value:
        return self.builder.select(self.builder.icmp_signed("<", x, y), x, y)
