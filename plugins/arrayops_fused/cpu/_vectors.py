"""Emits the primitives as LLVM instructions on SIMD vectors.

Vectors are explicit, so nothing depends on an auto-vectoriser, and no fast-math flag is needed. An
element gets the same arithmetic in any lane, and so the same bits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias

from llvmlite import ir
from numba.core import cgutils

from arrayops.plugin import ITEM_SIZE, Node
from arrayops_fused.cpu._target import CONVERTS_BFLOAT16, HAS_FMA

Value: TypeAlias = Any
"""An LLVM value."""

ROW_VECTOR_BYTES = 128
"""The size of a vector along a row. It fixes the order of a sum, so it is the same on every CPU."""
CACHE_LINE = 64

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_STORED_AS = {
    "bool": I8,
    "int32": I32,
    "int64": I64,
    "bfloat16": I16,
    "float16": I16,
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}
_ON_FLOATS = {
    "add": "fadd",
    "subtract": "fsub",
    "multiply": "fmul",
    "divide": "fdiv",
    "divide_bounded": "fdiv",
    "remainder": "frem",
}
_ON_INTS = {"add": "add", "and": "and_", "or": "or_", "shift_left": "shl", "shift_right": "lshr"}
_ON_ANY = {"negative": "fneg", "not": "not_", "where": "select"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "fma": "fmuladd", "exact_fma": "fma"}
_INTRINSICS |= {name: name for name in ("sin", "cos", "atan", "pow")}
_COMPARISONS = {"less": "<", "equal": "=="}
_SUBNORMAL_CLASSES = 0x90  # of either sign, as `llvm.is.fpclass` numbers them


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


Spacing: TypeAlias = Literal["uniform", "contiguous", "scattered"]
"""How a vector's elements are spaced in memory. If "uniform", all lanes share one element."""


class Place(NamedTuple):
    address: Value
    spacing: Spacing
    stride: Value


def least(builder: Any, x: Value, y: Value) -> Value:
    return builder.select(builder.icmp_signed("<", x, y), x, y)


@contextmanager
def loop(builder: Any, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
    with cgutils.for_range_slice(builder, start, stop, I64(step)) as (index, _):
        yield index


@cache
def _indices(*lanes: int) -> Value:
    return ir.VectorType(I32, len(lanes))(lanes)


class Vectors:
    """Emits operations on vectors of the working dtype. Addresses are 64-bit integers."""

    def __init__(self, builder: Any, dtype: str, size: int) -> None:
        self.builder = builder
        self.dtype = dtype
        self.lanes = size // ITEM_SIZE[dtype]
        self.floats = self._vector_of(_STORED_AS[dtype])
        self._ints = self._vector_of(ir.IntType(8 * ITEM_SIZE[dtype]))
        self._lane_numbers = self._ints(list(range(self.lanes)))

    # Arithmetic

    def constant(self, value: float) -> Value:
        return self._repeated(self.floats.element(value))

    def compute(self, node: Node, args: Sequence[Value]) -> Value:
        builder = self.builder
        if node.op == "constant":
            if isinstance(node.detail, str):
                return self.constant(float.fromhex(node.detail))
            return self._int(node.detail)
        if node.op == "bitcast":
            return builder.bitcast(args[0], self.floats if node.kind == "float" else self._ints)
        if node.op == "as_float":
            return builder.sitofp(args[0], self.floats)
        if node.op in _COMPARISONS:
            compare = builder.icmp_unsigned if args[0].type == self._ints else builder.fcmp_ordered
            return compare(_COMPARISONS[node.op], *args)
        if node.op == "product_error":
            return self._product_error(*args)
        if node.op in _INTRINSICS:
            return self.apply(node.op, *args)
        names = _ON_ANY | (_ON_FLOATS if node.kind == "float" else _ON_INTS)
        return getattr(builder, names[node.op])(*args)

    def _product_error(self, x: Value, y: Value, rounded: Value) -> Value:
        b = self.builder
        error = b.fneg(rounded)
        if HAS_FMA:
            return self.apply("exact_fma", x, y, error)
        # The C library's fma in software is slower than all the rest of a kernel. So the factors
        # are cut into halves, whose products need no rounding (Dekker, 1971).
        for first, second in product(self._halves(x), self._halves(y)):
            error = b.fadd(error, b.fmul(first, second))
        return error

    def _halves(self, x: Value) -> tuple[Value, Value]:
        """The upper half of the significand, and the rest."""
        b, lower_bits = self.builder, {"float32": 12, "float64": 27}[self.dtype]
        bits = b.and_(b.bitcast(x, self._ints), self._int(-(2**lower_bits)))
        upper = b.bitcast(bits, self.floats)
        return upper, b.fsub(x, upper)

    def where_rarely(self, is_needed: Value, condition: Value, rare: Value, usual: Value) -> Value:
        # LLVM moves whatever only the rare branch uses into that branch.
        b = self.builder
        result = cgutils.alloca_once(b, self.floats)
        b.store(usual, result)
        with b.if_then(is_needed, likely=False):
            b.store(b.select(condition, rare, usual), result)
        return b.load(result)

    def apply(self, op: str, *args: Value) -> Value:
        name = f"llvm.{_INTRINSICS[op]}.v{self.lanes}f{8 * ITEM_SIZE[self.dtype]}"
        return self._call(name, self.floats, args)

    def _call(self, name: str, result: Any, args: Sequence[Value]) -> Value:
        b, signature = self.builder, ir.FunctionType(result, [arg.type for arg in args])
        return b.call(cgutils.get_or_insert_function(b.module, signature, name), args)

    def splat(self, scalar: Value) -> Value:
        vector = self.builder.insert_element(self._vector_of(scalar.type)(None), scalar, I32(0))
        return self.lane(vector, 0)

    def first_lanes(self, count: Value | None, vector: Value, fill: Value) -> Value:
        """`vector` in the first `count` lanes and `fill` in the rest. None keeps every lane."""
        return (
            vector if count is None else self.builder.select(self._are_first(count), vector, fill)
        )

    def any(self, condition: Value, count: Value | None) -> Value:
        """Whether the condition holds in any of the first `count` lanes."""
        in_use = self.first_lanes(count, condition, condition.type(None))
        bits = ir.IntType(self.lanes)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(in_use, bits), bits(0))

    def _are_first(self, count: Value) -> Value:
        return self.builder.icmp_signed("<", self._lane_numbers, self.count_from(count, 0))

    def count_from(self, first: Value, step: int) -> Value:
        """The integer vector first, first + step, and so on. The step is 0 or 1."""
        start = self.splat(self.builder.trunc(first, self._ints.element))
        return self.builder.add(start, self._lane_numbers) if step else start

    def shifted(self, vector: Value, by: int, fill: float) -> Value:
        """Shift the lanes up by `by`, or down if it is negative. Vacated lanes get `fill`."""
        sources = [i - by if 0 <= i - by < self.lanes else self.lanes for i in range(self.lanes)]
        return self.builder.shuffle_vector(vector, self.constant(fill), _indices(*sources))

    def lane(self, vector: Value, index: int) -> Value:
        """Broadcast one lane's value to all lanes."""
        return self._pick(vector, [index] * self.lanes)

    def across_lanes(self, combine: Callable[[Value, Value], Value], vector: Value) -> Value:
        """Reduce the lanes as a binary tree. Every lane gets the result."""
        half = self.lanes // 2
        while half:
            vector = combine(vector, self._pick(vector, [i ^ half for i in range(self.lanes)]))
            half //= 2
        return self.lane(vector, 0)

    # Memory access. `count` is the number of lanes in use, and None means all of them.

    def for_each(
        self,
        start: Value,
        stop: Value,
        visit: Callable[[Value, Value | None], None],
        reverse: bool = False,
    ) -> None:
        """Call `visit(index, count)` for each vector in a range. The last one may be partial."""
        b, lanes = self.builder, I64(self.lanes)
        left_over = b.urem(b.sub(stop, start), lanes)
        last = b.sub(stop, left_over)

        def visit_whole() -> None:
            with loop(b, start, last, self.lanes) as index:
                visit(b.sub(b.add(start, b.sub(last, lanes)), index) if reverse else index, None)

        def visit_rest() -> None:
            with b.if_then(b.icmp_signed("!=", left_over, I64(0)), likely=False):
                visit(last, left_over)

        for part in (visit_rest, visit_whole) if reverse else (visit_whole, visit_rest):
            part()

    def fetch(self, dtype: str, address: Value) -> None:
        """Prefetch a vector into the L2 cache. A prefetch cannot fault, so any address is safe."""
        b = self.builder
        for offset in range(0, self.lanes * ITEM_SIZE[dtype], CACHE_LINE):
            line = b.inttoptr(b.add(address, I64(offset)), I8.as_pointer())
            self._call("llvm.prefetch.p0", ir.VoidType(), [line, I32(0), I32(2), I32(1)])

    def load(self, dtype: str, place: Place, count: Value | None) -> Value:
        element, b = _STORED_AS[dtype], self.builder
        vector_type = self._vector_of(element)
        if place.spacing == "uniform":
            stored = self.splat(self.read(element, place.address))
        elif place.spacing == "scattered":
            gathered = cgutils.alloca_once(b, vector_type, zfill=count is not None)
            with self._each_lane(place, gathered, count) as (address, lane):
                b.store(self.read(element, address), lane)
            stored = b.load(gathered)
        elif count is None:
            stored = self.read(vector_type, place.address)
        else:
            stored = self._masked("load", vector_type, place.address, count, vector_type(None))
        return self._widen(dtype, stored)

    def look_up(self, table: bytes, place: Place, count: Value | None) -> Value:
        """Index a table of float32 numbers with the bits of 16-bit ones."""
        b, name = self.builder, "table"
        if name not in b.module.globals:
            entries = ir.Constant(ir.ArrayType(I8, len(table)), bytearray(table))
            cgutils.global_constant(b.module, name, entries).align = CACHE_LINE
        start = b.ptrtoint(b.module.globals[name], I64)

        def entry(address: Value) -> Value:
            index = b.zext(self.read(I16, address), I64)
            return self.read(self.floats.element, b.add(start, b.shl(index, I64(2))))

        if count is None and place.spacing == "contiguous":
            # One load for each lane is faster than a gather on many CPUs.
            vector = self.floats(None)
            for lane in range(self.lanes):
                value = entry(b.add(place.address, I64(2 * lane)))
                vector = b.insert_element(vector, value, I32(lane))
            return vector
        found = cgutils.alloca_once(b, self.floats, zfill=count is not None)
        with self._each_lane(place, found, count) as (address, lane):
            b.store(entry(address), lane)
        return b.load(found)

    def store(self, dtype: str, vector: Value, place: Place, count: Value | None) -> None:
        vector, b = self._narrow(dtype, vector), self.builder
        if place.spacing == "uniform":
            self.write(b.extract_element(vector, I32(0)), place.address)
        elif place.spacing == "scattered":
            spilled = cgutils.alloca_once(b, vector.type)
            b.store(vector, spilled)
            with self._each_lane(place, spilled, count) as (address, lane):
                self.write(b.load(lane), address)
        elif count is None:
            self.write(vector, place.address)
        else:
            self._masked("store", ir.VoidType(), place.address, count, vector)

    def read(self, value_type: Any, address: Value) -> Value:
        return self.builder.load(self.builder.inttoptr(address, value_type.as_pointer()), align=1)

    def write(self, value: Value, address: Value) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def _masked(self, access: str, result: Any, at: Value, count: Value, vector: Value) -> Value:
        """Load or store the first `count` lanes. The masked lanes cannot fault."""
        b, element = self.builder, vector.type.element
        args = [b.inttoptr(at, vector.type.as_pointer()), I32(1), self._are_first(count)]
        args.insert(3 if access == "load" else 0, vector)
        name = f"llvm.masked.{access}.v{self.lanes}{element.intrinsic_name}.p0"
        return self._call(name, result, args)

    @contextmanager
    def _each_lane(
        self, place: Place, vector: Value, count: Value | None
    ) -> Iterator[tuple[Value, Value]]:
        """Loop over the lanes, yielding each one's address in the array and in `vector`."""
        b = self.builder
        lanes = b.bitcast(vector, vector.allocated_type.element.as_pointer())
        with loop(b, I64(0), I64(self.lanes) if count is None else count) as lane:
            yield b.add(place.address, b.mul(lane, place.stride)), b.gep(lanes, [lane])

    # Conversions to and from storage. Every narrower float is converted by way of float32.

    def _widen(self, dtype: str, stored: Value) -> Value:
        builder, singles = self.builder, self._vector_of(ir.FloatType())
        if dtype == "bool":
            return builder.icmp_unsigned("!=", stored, stored.type(None))
        if dtype in ("int32", "int64"):
            if ITEM_SIZE[dtype] <= ITEM_SIZE[self.dtype]:
                return builder.sext(stored, self._ints)
            # A label that does not fit must not wrap around, and so name a class.
            narrow = builder.trunc(stored, self._ints)
            fits = builder.icmp_signed("==", builder.sext(narrow, stored.type), stored)
            return builder.select(fits, narrow, self._int(-(2**31)))
        if dtype == "bfloat16":
            bits = builder.shl(builder.zext(stored, self._vector_of(I32)), self._repeated(I32(16)))
            stored = builder.bitcast(bits, singles)
        elif dtype == "float16":
            stored = builder.fpext(builder.bitcast(stored, self._vector_of(ir.HalfType())), singles)
        return builder.fpext(stored, self.floats)  # this does nothing if the types are the same

    def _narrow(self, dtype: str, vector: Value) -> Value:
        builder, shorts = self.builder, self._vector_of(I16)
        if dtype == "bool":
            return builder.zext(vector, self._vector_of(I8))
        if dtype in ("int32", "int64"):
            resize = builder.sext if ITEM_SIZE[dtype] > ITEM_SIZE[self.dtype] else builder.trunc
            return resize(vector, self._vector_of(_STORED_AS[dtype]))
        if dtype == self.dtype:
            return vector
        vector = builder.fptrunc(vector, self._vector_of(ir.FloatType()))
        if dtype == "float16":
            return builder.bitcast(builder.fptrunc(vector, self._vector_of(ir.HalfType())), shorts)
        return self._to_bfloat16(vector) if dtype == "bfloat16" else vector

    def _to_bfloat16(self, singles: Value) -> Value:
        b = self.builder
        if not (CONVERTS_BFLOAT16 and self.dtype == "float32"):
            return self._rounded_to_upper_half(singles)
        halves, lanes = (
            ir.VectorType(_BFloat(), self.lanes),
            ir.VectorType(ir.IntType(1), self.lanes),
        )
        result = cgutils.alloca_once(b, self._vector_of(I16))
        b.store(b.bitcast(b.fptrunc(singles, halves), self._vector_of(I16)), result)
        # The CPU's own conversion takes a subnormal number for 0.
        name = f"llvm.is.fpclass.v{self.lanes}f32"
        is_subnormal = self._call(name, lanes, [singles, I32(_SUBNORMAL_CLASSES)])
        with b.if_then(self.any(is_subnormal, None), likely=False):
            b.store(self._rounded_to_upper_half(singles), result)
        return b.load(result)

    def _rounded_to_upper_half(self, singles: Value) -> Value:
        """Round to even by carrying into the upper half. A NaN's payload must not carry."""
        b = self.builder
        quiet, one, half, sixteen = (self._repeated(I32(n)) for n in (2**22, 1, 0x7FFF, 16))
        bits = b.bitcast(singles, one.type)
        rounded = b.add(b.add(bits, half), b.and_(b.lshr(bits, sixteen), one))
        bits = b.select(b.fcmp_unordered("uno", singles, singles), b.or_(bits, quiet), rounded)
        return b.trunc(b.lshr(bits, sixteen), self._vector_of(I16))

    def _int(self, value: int) -> Value:
        return self._repeated(self._ints.element(value))

    def _repeated(self, constant: Value) -> Value:
        """A constant vector in LLVM's `splat` syntax. Listing every lane would bloat the IR."""
        vector = ir.FormattedConstant(constant.type, f"splat ({constant})")
        # The type is set afterwards, because the constructor would repeat the text for each lane.
        vector.type = self._vector_of(constant.type)
        return vector

    def _pick(self, vector: Value, lanes: list[int]) -> Value:
        return self.builder.shuffle_vector(vector, vector, _indices(*lanes))

    def _vector_of(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes)
