"""Emits a kernel's address arithmetic, for its sizes, its arrays and its scratch memory."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from arrayops.plugin import ITEM_SIZE
from arrayops_fused.cpu._kernel import Kernel, LaunchState, Sizes
from arrayops_fused.cpu._vectors import I64, Place, Value, Vectors, loop


class Places:
    def __init__(
        self, vectors: Vectors, kernel: Kernel, layout: Value, addresses: Value, scratch: Value
    ) -> None:
        self._vectors, self._builder, self._kernel = vectors, vectors.builder, kernel
        count, header = len(kernel.dtypes), len(Sizes._fields)
        words = self.words(layout, header + 3 * count)
        self.sizes = Sizes(*words[:header])
        row, self.given_lane_strides, self.stack_strides = (
            words[start : start + count] for start in range(header, len(words), count)
        )
        self.lane_strides = [
            {"uniform": I64(0), "contiguous": I64(ITEM_SIZE[dtype]), "scattered": stride}[spacing]
            for dtype, spacing, stride in zip(
                kernel.dtypes, kernel.spacings, self.given_lane_strides, strict=True
            )
        ]
        self.row_strides = self.lane_strides if kernel.is_along else row
        self._outer_layout, self._scratch = self.offset(layout, I64(len(words)), 8), scratch
        words = self.words(addresses, count + len(LaunchState._fields) - 1)
        claimed = self.offset(addresses, I64(len(words)), 8)
        self.origins, self.state = words[:count], LaunchState._make([*words[count:], claimed])

        self.bases: Sequence[Value] = ()
        """Each array's address at the start of the current row."""
        self.row_index = self.segment = self.start = I64(0)
        self.stop = self.sizes.row
        """The current task covers the row's entries from `start` up to `stop`."""

    def locate(self, index: Value) -> list[Value]:
        """Each array's address at a flat index of the outer loops."""
        b = self._builder
        rest = cgutils.alloca_once_value(b, index)
        places = [cgutils.alloca_once_value(b, origin) for origin in self.origins]
        with loop(b, I64(0), self.sizes.outer_loops) as level:
            entry = self.offset(self._outer_layout, level, 8 * (1 + len(places)))
            size, *strides = self.words(entry, 1 + len(places))
            position = b.urem(b.load(rest), size)
            b.store(b.udiv(b.load(rest), size), rest)
            for place, stride in zip(places, strides, strict=True):
                b.store(self.offset(b.load(place), position, stride), place)
        return [b.load(place) for place in places]

    def moved(self, bases: Sequence[Value], index: Value, strides: Sequence[Value]) -> list[Value]:
        return [self.offset(base, index, step) for base, step in zip(bases, strides, strict=True)]

    def of(self, array: int, entry: Value) -> Place:
        address = self.offset(self.bases[array], entry, self.row_strides[array])
        return Place(address, self._kernel.spacings[array], self.lane_strides[array])

    def slot(self, slot: int, entry: Value) -> Value:
        kernel = self._kernel
        step = ITEM_SIZE[kernel.dtype] if kernel.is_along else kernel.vector_bytes
        row = self.offset(self._scratch, self.sizes.slot_bytes, slot)
        return self._pointer(self.offset(row, self._builder.sub(entry, self.start), step))

    def total(self, node: int, segment: Value) -> Value:
        reductions = self._kernel.reductions
        index = self.offset(I64(reductions.index(node)), self.row_index, len(reductions))
        index = self.offset(segment, index, self.sizes.segments)
        return self._pointer(self.offset(self.state.totals, index, self._kernel.vector_bytes))

    def _pointer(self, address: Value) -> Value:
        return self._builder.inttoptr(address, self._vectors.floats.as_pointer())

    def offset(self, address: Value, index: Value, stride: Value | int) -> Value:
        stride = I64(stride) if isinstance(stride, int) else stride
        return self._builder.add(address, self._builder.mul(index, stride))

    def words(self, address: Value, count: int, kind: Any = I64) -> list[Value]:
        return [self._vectors.read(kind, self.offset(address, I64(i), 8)) for i in range(count)]

    def numbers(self, address: Value) -> list[Value]:
        vectors, count = self._vectors, sum(node.op == "number" for node in self._kernel.nodes)
        return [
            vectors.splat(self._builder.fptrunc(number, vectors.floats.element))
            for number in self.words(address, count, ir.DoubleType())
        ]
