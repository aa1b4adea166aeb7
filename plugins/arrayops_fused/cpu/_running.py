"""The accumulators that a loop carries from one vector to the next: sums, maxima and scans."""

import math
from typing import Any

from numba.core import cgutils

from arrayops_fused.cpu._vectors import Value, Vectors


def _larger(builder: Any, x: Value, y: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", y, x), y, x)


def _lost(builder: Any, x: Value, y: Value, total: Value) -> Value:
    """The exact rounding error of `total` = x + y, by Knuth's two-sum."""
    added = builder.fsub(total, x)
    return builder.fadd(builder.fsub(x, builder.fsub(total, added)), builder.fsub(y, added))


class Total:
    """A running sum or maximum, stored at `high`. A compensated sum keeps its error at `low`."""

    def __init__(self, vectors: Vectors, op: str, high: Value, low: Value | None = None) -> None:
        self._vectors, self._builder, self._is_sum = vectors, vectors.builder, op != "row_max"
        self._high, self._low = high, low if self._is_sum else None
        self.identity = vectors.constant(0.0 if self._is_sum else -math.inf)

    def reset(self) -> "Total":
        for pointer in filter(None, (self._high, self._low)):
            self._builder.store(self.identity, pointer)
        return self

    def begin_with(self, term: Value) -> None:
        """Store the first term of a total that was just reset. This has no rounding error."""
        self._builder.store(term, self._high)

    def combine(self, x: Value, y: Value) -> Value:
        return self._builder.fadd(x, y) if self._is_sum else _larger(self._builder, x, y)

    def add(self, term: Value, count: Value | None = None, factor: Value | None = None) -> None:
        """Accumulate `term`, times `factor` if given. Only an uncompensated sum takes a factor."""
        b, vectors = self._builder, self._vectors
        old = b.load(self._high)
        if factor is None:
            term = vectors.first_lanes(count, term, self.identity)
            new = self.combine(old, term)
        else:
            new = vectors.first_lanes(count, vectors.apply("fma", term, factor, old), old)
        b.store(new, self._high)
        if self._low:
            b.store(b.fadd(b.load(self._low), _lost(b, old, term, new)), self._low)

    def value(self) -> Value:
        b = self._builder
        high = b.load(self._high)
        if not self._low:
            return high
        low = b.load(self._low)  # NaN if the sum is infinite
        return b.select(b.fcmp_ordered("ord", low, low), b.fadd(high, low), high)


class _Scan:
    """An exclusive scan: a tree scan in each vector, combined with the carry from earlier ones."""

    def __init__(self, vectors: Vectors, reverse: bool) -> None:
        self._vectors, self._builder = vectors, vectors.builder
        self._way, self._last = (-1, 0) if reverse else (1, vectors.lanes - 1)
        self._reaches = [2**level for level in range(vectors.lanes.bit_length() - 1)]

    def _variable(self, start: float) -> Value:
        return cgutils.alloca_once_value(self._builder, self._vectors.constant(start))

    def _used(self, x: Value, count: Value | None, identity: float) -> Value:
        return self._vectors.first_lanes(count, x, self._vectors.constant(identity))

    def _earlier(self, x: Value, reach: int, identity: float) -> Value:
        return self._vectors.shifted(x, self._way * reach, identity)


class MaxBefore(_Scan):
    def __init__(self, vectors: Vectors, reverse: bool) -> None:
        super().__init__(vectors, reverse)
        self._peak = self._variable(-math.inf)

    def advance(self, count: Value | None, x: Value) -> Value:
        b, x = self._builder, self._used(x, count, -math.inf)
        for reach in self._reaches:
            x = _larger(b, x, self._earlier(x, reach, -math.inf))
        peak = b.load(self._peak)
        b.store(_larger(b, peak, self._vectors.lane(x, self._last)), self._peak)
        return _larger(b, peak, self._earlier(x, 1, -math.inf))


class SumBefore(_Scan):
    def __init__(self, vectors: Vectors, reverse: bool) -> None:
        super().__init__(vectors, reverse)
        self._high, self._low = self._variable(0.0), self._variable(0.0)

    def advance(self, count: Value | None, decay: Value, term: Value) -> Value:
        b, vectors = self._builder, self._vectors
        decay, term = self._used(decay, count, 1.0), self._used(term, count, 0.0)
        for reach in self._reaches:
            term = b.fadd(b.fmul(decay, self._earlier(term, reach, 0.0)), term)
            decay = b.fmul(decay, self._earlier(decay, reach, 1.0))
        high, low = b.load(self._high), b.load(self._low)

        def parts(decay: Value, term: Value) -> tuple[Value, Value]:
            return b.fmul(decay, high), b.fadd(b.fmul(decay, low), term)

        old, new = parts(vectors.lane(decay, self._last), vectors.lane(term, self._last))
        total = b.fadd(old, new)
        lost = _lost(b, old, new, total)  # NaN if the sum is infinite
        b.store(total, self._high)
        b.store(b.select(b.fcmp_ordered("ord", lost, lost), lost, vectors.constant(0.0)), self._low)
        return b.fadd(*parts(self._earlier(decay, 1, 1.0), self._earlier(term, 1, 0.0)))
