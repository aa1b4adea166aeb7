"""The primitives on SIMD vectors, as LLVM instructions.

Vectors are explicit, so nothing depends on an auto-vectoriser, and no fast-math flag is needed. An
element gets the same arithmetic in any lane, and so the same bits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils

from arrayops_fused._graph import Node
from arrayops_fused._plan import ITEM_SIZE

Value: TypeAlias = Any
"""An LLVM value."""

VECTOR_BYTES = 64
"""One AVX-512 register. Narrower hardware runs the parts side by side, which hides latency."""

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_STORED_AS = {
    "bool": I8,
    "integer": I32,
    "bfloat16": I16,
    "float16": I16,
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}
_ON_FLOATS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_ON_INTS = {"add": "add", "and": "and_", "or": "or_", "shift_left": "shl", "shift_right": "lshr"}
_ON_ANY = {"negative": "fneg", "not": "not_", "where": "select"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "fma": "fmuladd"}
_COMPARISONS = {"less": "<", "equal": "=="}


def lane_count(dtype: str) -> int:
    return VECTOR_BYTES // ITEM_SIZE[dtype]


@contextmanager
def loop(builder: Any, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
    """A loop that LLVM leaves as it is: unrolled copies would only slow the compilation."""
    with cgutils.for_range_slice(builder, start, stop, I64(step)) as (index, _):
        yield index
        last_block = builder.block
    module = builder.module
    hints = module.add_metadata([last_block.name])  # a loop's node must be its own
    hints.operands = (hints, module.add_metadata(["llvm.loop.disable_nonforced"]))
    last_block.terminator.set_metadata("llvm.loop", hints)


class Vectors:
    """Emits operations on vectors of the working dtype. Addresses are 64-bit integers."""

    def __init__(self, builder: Any, dtype: str) -> None:
        self.builder = builder
        self.dtype = dtype
        self.lanes = lane_count(dtype)
        self.floats = self._vector_of(_STORED_AS[dtype])
        self._ints = self._vector_of(ir.IntType(8 * ITEM_SIZE[dtype]))

    # Arithmetic

    def constant(self, value: float) -> Value:
        return self.floats([value] * self.lanes)

    def compute(self, node: Node, args: Sequence[Value]) -> Value:
        builder = self.builder
        if node.op == "constant":
            if isinstance(node.detail, str):
                return self.constant(float.fromhex(node.detail))
            return self._ints([node.detail] * self.lanes)
        if node.op == "bitcast":
            return builder.bitcast(args[0], self.floats if node.kind == "float" else self._ints)
        if node.op in _COMPARISONS:
            compare = builder.icmp_unsigned if args[0].type == self._ints else builder.fcmp_ordered
            return compare(_COMPARISONS[node.op], *args)
        if node.op in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[node.op]}.v{self.lanes}f{8 * ITEM_SIZE[self.dtype]}"
            signature = ir.FunctionType(self.floats, [self.floats] * len(args))
            return builder.call(
                cgutils.get_or_insert_function(builder.module, signature, name), args
            )
        names = _ON_ANY | (_ON_FLOATS if node.kind == "float" else _ON_INTS)
        return getattr(builder, names[node.op])(*args)

    def splat(self, scalar: Value) -> Value:
        vector = self.builder.insert_element(self._vector_of(scalar.type)(None), scalar, I32(0))
        return self._pick(vector, [0] * self.lanes)

    def first_lanes(self, count: Value | None, vector: Value, fill: Value) -> Value:
        """`vector` in its first `count` lanes, and `fill` in the others. None counts all."""
        if count is None:
            return vector
        is_used = self.builder.icmp_signed(
            "<", self.count_from(I64(0), 1), self.count_from(count, 0)
        )
        return self.builder.select(is_used, vector, fill)

    def count_from(self, first: Value, step: int) -> Value:
        """The ints first, first + step, and so on."""
        start = self.splat(self.builder.trunc(first, self._ints.element))
        return self.builder.add(start, self._ints([lane * step for lane in range(self.lanes)]))

    def shifted(self, vector: Value, by: int, fill: float) -> Value:
        """Each lane moved up `by` places, which may be negative, with `fill` coming in."""
        sources = [i - by if 0 <= i - by < self.lanes else self.lanes for i in range(self.lanes)]
        order = self._vector_of(I32)(sources)
        return self.builder.shuffle_vector(vector, self.constant(fill), order)

    def lane(self, vector: Value, index: int) -> Value:
        """One lane's value in all."""
        return self._pick(vector, [index] * self.lanes)

    def across_lanes(self, combine: Callable[[Value, Value], Value], vector: Value) -> Value:
        """Combine the lanes by halving. Every lane gets the result."""
        half = self.lanes // 2
        while half:
            vector = combine(vector, self._pick(vector, [i ^ half for i in range(self.lanes)]))
            half //= 2
        return self._pick(vector, [0] * self.lanes)

    # Memory. A `count` of None is a whole vector, and a `stride` of None one element for all lanes.

    def load(self, dtype: str, address: Value, stride: Value | None, count: Value | None) -> Value:
        element = _STORED_AS[dtype]
        if stride is None:
            return self._widen(dtype, self.splat(self.read(element, address)))
        vector_type = self._vector_of(element)
        loaded = cgutils.alloca_once(self.builder, vector_type)
        gathered = cgutils.alloca_once(self.builder, vector_type, zfill=count is not None)

        def gather(place: Value, lane: Value) -> None:
            self.builder.store(self.read(element, place), self._lane_of(gathered, lane))

        def gather_all() -> None:
            self._for_each_lane(address, stride, count, gather)
            self.builder.store(self.builder.load(gathered), loaded)

        self._if_contiguous(
            dtype,
            stride,
            count,
            lambda: self.builder.store(self.read(vector_type, address), loaded),
            gather_all,
        )
        return self._widen(dtype, self.builder.load(loaded))

    def store(
        self, dtype: str, vector: Value, address: Value, stride: Value | None, count: Value | None
    ) -> None:
        vector = self._narrow(dtype, vector)
        if stride is None:
            self.write(self.builder.extract_element(vector, I32(0)), address)
            return
        spilled = cgutils.alloca_once(self.builder, vector.type)

        def scatter(place: Value, lane: Value) -> None:
            self.write(self.builder.load(self._lane_of(spilled, lane)), place)

        def scatter_all() -> None:
            self.builder.store(vector, spilled)
            self._for_each_lane(address, stride, count, scatter)

        self._if_contiguous(dtype, stride, count, lambda: self.write(vector, address), scatter_all)

    def read(self, value_type: Any, address: Value) -> Value:
        return self.builder.load(self.builder.inttoptr(address, value_type.as_pointer()), align=1)

    def write(self, value: Value, address: Value) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def _if_contiguous(
        self,
        dtype: str,
        stride: Value,
        count: Value | None,
        whole: Callable[[], object],
        by_lane: Callable[[], None],
    ) -> None:
        # Strides are tested as the kernel runs, so a new layout compiles nothing.
        if count is not None:
            by_lane()
            return
        is_contiguous = self.builder.icmp_signed("==", stride, I64(ITEM_SIZE[dtype]))
        with self.builder.if_else(is_contiguous, likely=True) as (then, otherwise):
            with then:
                whole()
            with otherwise:
                by_lane()

    def _for_each_lane(
        self,
        address: Value,
        stride: Value,
        count: Value | None,
        visit: Callable[[Value, Value], None],
    ) -> None:
        with loop(self.builder, I64(0), I64(self.lanes) if count is None else count) as lane:
            visit(self.builder.add(address, self.builder.mul(lane, stride)), lane)

    def _lane_of(self, vector_pointer: Value, lane: Value) -> Value:
        element = vector_pointer.allocated_type.element
        return self.builder.gep(self.builder.bitcast(vector_pointer, element.as_pointer()), [lane])

    # Conversions. Only float32 is ever stored in 16 bits.

    def _widen(self, dtype: str, stored: Value) -> Value:
        builder = self.builder
        if dtype == "bool":
            return builder.icmp_unsigned("!=", stored, stored.type(None))
        if dtype == "integer":
            return builder.zext(stored, self._ints)
        if dtype == "bfloat16":
            bits = builder.shl(builder.zext(stored, self._ints), self._int(16))
            return builder.bitcast(bits, self.floats)
        if dtype == "float16":
            return builder.fpext(
                builder.bitcast(stored, self._vector_of(ir.HalfType())), self.floats
            )
        return stored

    def _narrow(self, dtype: str, vector: Value) -> Value:
        builder, shorts = self.builder, self._vector_of(I16)
        if dtype == "float16":
            return builder.bitcast(builder.fptrunc(vector, self._vector_of(ir.HalfType())), shorts)
        if dtype == "bfloat16":
            # Round to even by carrying into the upper half; a NaN's payload must not carry.
            is_nan = builder.fcmp_unordered("uno", vector, vector)
            bits = builder.select(
                is_nan, self._int(0x7FC00000), builder.bitcast(vector, self._ints)
            )
            is_odd = builder.and_(builder.lshr(bits, self._int(16)), self._int(1))
            rounded = builder.add(builder.add(bits, self._int(0x7FFF)), is_odd)
            return builder.trunc(builder.lshr(rounded, self._int(16)), shorts)
        return vector

    def _int(self, value: int) -> Value:
        return self._ints([value] * self.lanes)

    def _pick(self, vector: Value, lanes: list[int]) -> Value:
        return self.builder.shuffle_vector(vector, vector, self._vector_of(I32)(lanes))

    def _vector_of(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes)
