"""Generates CUDA C++ for a scheduled formula, using the loops in teams.cuh."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

from arrayops.plugin import ITEM_SIZE, Node
from arrayops_fused._lowering import REDUCTIONS
from arrayops_fused._schedule import Pass

RUN = 16
"""Terms are summed in runs of this length, and the runs are summed with compensation."""
MOST_SHARES = 512
"""The most partial sums of a row. A block with a thread for each leaves each 128 registers."""
MOST_LOOPS = 8

_TYPES = {"float32": ("float", "unsigned"), "float64": ("double", "unsigned long long")}
_KINDS = {"float": "Float", "int": "Int", "bool": "bool"}
_FORMATS = {
    "float32": "Float32",
    "float16": "Float16",
    "bfloat16": "BFloat16",
    "bool": "Bool",
    "int32": "Int32",
    "int64": "Int64",
}
_EXPRESSIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "divide_bounded": "divide_bounded({}, {})",
    "negative": "-{}",
    "abs": "fabs({})",
    **{name: f"{name}({{}})" for name in ("sqrt", "sin", "cos", "atan")},
    "pow": "pow({}, {})",
    "remainder": "fmod({}, {})",
    "fma": "fma({}, {}, {})",
    "product_error": "fma({}, {}, -{})",
    "less": "{} < {}",
    "equal": "{} == {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "not": "!{}",
    "where": "{} ? {} : {}",
    "where_rarely": "{} ? {} : {}",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
    "bitcast": "bitcast({})",
    "as_float": "as_float({})",
    "row_sum": "{} + {}",
    "row_dot": "fma({1}, {2}, {0})",
    "row_max": "fmax({}, {})",
}


class Kernel(NamedTuple):
    """Everything that a kernel's code depends on. teams.cuh explains the terms."""

    dtype: str
    nodes: tuple[Node, ...]
    passes: tuple[Pass, ...]
    outputs: tuple[int, ...]
    dtypes: tuple[str, ...]
    """The dtypes of the operands, followed by those of the outputs."""
    is_uniform: tuple[bool, ...]
    """For each operand, whether a thread's values all come from one element."""
    is_along: bool
    walks: bool
    folds: bool
    chunk: int
    width: int
    has_runs: bool
    """Whether a sum may be longer than one run."""
    resident_runs: int
    """How many runs of the row each thread holds in registers. With 0, each pass reads it again."""
    most_threads: int
    """The most threads in a block. The fewer there are, the more registers each one may use."""

    @property
    def number_count(self) -> int:
        """The number of scalar arguments, padded so that they fill whole 8-byte words."""
        return sum(node.op == "number" for node in self.nodes) // 2 * 2 + 2

    @property
    def is_half(self) -> bool:
        """Whether it works in float32, and rounds every output to 16 bits."""
        outputs = self.dtypes[-len(self.outputs) :]
        return self.dtype == "float32" and all(ITEM_SIZE[dtype] == 2 for dtype in outputs)

    @property
    def most_totals(self) -> int:
        return max(len(each.reductions) for each in self.passes)


@cache
def header(name: str) -> str:
    return files("arrayops_fused.cuda").joinpath(f"{name}.cuh").read_text("utf-8")


@lru_cache(maxsize=1024)
def source(kernel: Kernel) -> str:
    """The kernel's source, without conversions.cuh. Its entry point is named `kernel`."""
    constants = {
        "ARRAYS": len(kernel.dtypes),
        "NUMBERS": kernel.number_count,
        "ALONG": kernel.is_along,
        "IS_HALF": kernel.is_half,
        "WALKS": kernel.walks,
        "CHUNK": kernel.chunk,
        "WIDTH": kernel.width,
        "HAS_RUNS": kernel.has_runs,
        "RESIDENT_RUNS": kernel.resident_runs,
        "MOST_TOTALS": kernel.most_totals,
        "RUN": RUN,
        "MOST_THREADS": kernel.most_threads,
        "MOST_SHARES": MOST_SHARES,
        "MOST_LOOPS": MOST_LOOPS,
        "TREE_LEVELS": MOST_SHARES.bit_length(),
    }
    floats, ints = _TYPES[kernel.dtype]
    function = _block(
        'extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)\n'
        "kernel(const __grid_constant__ Call call) {",
        ["Team team(call);", *_block("do {", _Writer(kernel).body(), "} while (team.advance());")],
    )
    lines = [
        f"using Float = {floats};",
        f"using Int = {ints};",
        *(
            f"[[maybe_unused]] constexpr int {name} = {int(value)};"
            for name, value in constants.items()
        ),
        header("packets"),
        header("teams"),
        *function,
    ]
    return "\n".join(lines) + "\n"


def _block(opening: str, lines: Iterable[str], closing: str = "}") -> list[str]:
    return [opening, *(f"  {line}" for line in lines), closing]


class _Writer:
    """Writes a kernel's body, in which node n is the variable `vn`.

    In the generated code, `i` indexes a thread's values, and value `i` belongs to row `i % ROWS`.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.nodes = kernel, kernel.nodes
        self.kept = [index for each in kernel.passes for index in each.kept]
        self.totals = {
            index: f"totals{level}[{position} * ROWS + i % ROWS]"
            for level, each in enumerate(kernel.passes)
            for position, index in enumerate(each.reductions)
        }

    def body(self) -> Iterator[str]:
        kernel = self.kernel
        loads = self._loads(sorted({index for each in kernel.passes for index in each.body}))
        for index in loads:
            yield f"{self._packet(index)} v{index}[SLOTS];"
        for index in self.kept:
            yield f"Float v{index}[SLOTS][WIDTH];"
        if kernel.resident_runs:
            yield from self._visit("team.for_each_entry(", self._fetch(loads), ");")
        for level, each in enumerate(kernel.passes):
            yield from self._per_row(each.before)
            if each.reductions:
                yield from self._reduce(level, each)
        yield from self._give(in_row=False)
        outputs = enumerate(kernel.outputs, len(kernel.dtypes) - len(kernel.outputs))
        if arrays := [array for array, index in outputs if self.nodes[index].in_row]:
            call = f"team.for_each_output({arrays[0]}, "
            yield from self._visit(call, self._give(in_row=True), ");")

    def _per_row(self, indices: tuple[int, ...]) -> Iterator[str]:
        for index in self._loads(indices):
            yield f"{self._packet(index)} v{index};"
            yield f"v{index}.load(team.per_row({self.nodes[index].detail}));"
        computed = self._computed(indices)
        for index in computed:
            yield f"{_KINDS[self.nodes[index].kind]} v{index}[ROWS];"
        yield from _block("EACH(i, ROWS) {", map(self._assignment, computed)) if computed else ()

    def _reduce(self, level: int, each: Pass) -> Iterator[str]:
        additions = []
        for index in each.reductions:
            node, total = self.nodes[index], self.totals[index]
            added = _EXPRESSIONS[node.op].format(total, *map(self._name, node.args))
            additions.append(f"if (!ALONG || i < team.count(entry)) {total} = {added};")
        maxima = sum((self.nodes[i].op == "row_max") << n for n, i in enumerate(each.reductions))
        yield f"Float totals{level}[{len(each.reductions)} * ROWS];"
        yield f"bool is_needed{level} = {'true' if each.condition is None else 'false'};"
        if each.condition is not None:
            yield f"EACH(i, ROWS) is_needed{level} |= {self._name(each.condition)};"
        call = f"if (!team.reduce<{maxima}>({level}, is_needed{level}, totals{level}, "
        yield from self._visit(call, self._per_entry(each, additions), ")) return;")

    def _give(self, in_row: bool) -> Iterator[str]:
        kernel, width = self.kernel, "WIDTH" if in_row else "ROWS"
        first = len(kernel.dtypes) - len(kernel.outputs)
        outputs = {
            array: index
            for array, index in enumerate(kernel.outputs, first)
            if self.nodes[index].in_row == in_row
        }
        for array in outputs:
            yield f"Packet<{self._format(array)}, {width}> out{array};"
        sets = [f"out{array}.set(i, {self._name(index)});" for array, index in outputs.items()]
        if in_row:
            yield from self._per_entry(kernel.passes[-1], sets)
        elif sets:
            yield from _block("EACH(i, ROWS) {", sets)
        for array in outputs:
            if kernel.folds:
                yield f"team.fold({array}, {'entry' if in_row else 0}, out{array});"
            else:
                place = f"at({array}, entry)" if in_row else f"per_row({array}, true)"
                yield f"out{array}.store(team.{place});"

    def _per_entry(self, each: Pass, last_lines: list[str]) -> Iterator[str]:
        if not self.kernel.resident_runs:
            yield from self._fetch(self._loads(each.body))
        computed = self._computed(each.body)
        whole = _block("EACH(i, WIDTH) {", [*map(self._assignment, computed), *last_lines])
        rare = [i for i in computed if self.nodes[i].op == "where_rarely"]
        rare = [i for i in rare if not self.nodes[self.nodes[i].args[0]].in_row]
        if not (rare and self.kernel.is_along and not self.kernel.resident_runs):
            yield from whole
            return
        # A whole team takes the same branch, and the compiler drops the guards from the usual one.
        conditions = {
            self._name(self.nodes[i].args[0]).replace("i % ROWS", "0"): None for i in rare
        }
        usual = [self._assignment(index, is_usual=index in rare) for index in computed]
        yield from _block(f"if ({' | '.join(conditions)}) {{", whole, "} else {")
        yield from _block("", _block("EACH(i, WIDTH) {", [*usual, *last_lines]))[1:]

    def _visit(self, call: str, lines: Iterable[str], closing: str) -> list[str]:
        return _block(f"{call}[&](i64 entry, int slot) {{", lines, f"}}{closing}")

    def _fetch(self, loads: Iterable[int]) -> list[str]:
        return [f"v{i}[slot].load(team.at({self.nodes[i].detail}, entry));" for i in loads]

    def _loads(self, indices: Iterable[int]) -> list[int]:
        return [index for index in indices if self.nodes[index].op == "load"]

    def _computed(self, indices: Iterable[int]) -> list[int]:
        return [index for index in indices if self.nodes[index].args]

    def _is_single(self, load: Node) -> bool:
        is_per_row = self.kernel.is_along and not load.in_row
        return is_per_row or self.kernel.is_uniform[load.detail]

    def _packet(self, index: int) -> str:
        node = self.nodes[index]
        return f"Packet<{self._format(node.detail)}, {1 if self._is_single(node) else 'WIDTH'}>"

    def _format(self, array: int) -> str:
        dtype = self.kernel.dtypes[array]
        return "Working" if dtype == self.kernel.dtype else _FORMATS[dtype]

    def _assignment(self, index: int, is_usual: bool = False) -> str:
        node, name = self.nodes[index], self._name(index)
        declaration = f"[[maybe_unused]] const {_KINDS[node.kind]} " if name == f"v{index}" else ""
        expression = "{2}" if is_usual else _EXPRESSIONS[node.op]
        return f"{declaration}{name} = {expression.format(*map(self._name, node.args))};"

    def _name(self, index: int) -> str:
        node = self.nodes[index]
        if node.op == "constant":
            return _literal(node.detail)
        if node.op == "number":
            return f"call.numbers[{node.detail}]"
        if node.op == "row_size":
            return "Float(call.row)"
        if node.op == "position":
            return "Int(entry + ALONG * i)"
        if node.op == "load":
            return f"v{index}{'[slot]' * node.in_row}[{0 if self._is_single(node) else 'i'}]"
        if node.op in REDUCTIONS:
            return self.totals[index]
        if not node.in_row:
            return f"v{index}[i % ROWS]"
        return f"v{index}[slot][i]" if index in self.kept else f"v{index}"


def _literal(detail: int | str) -> str:
    if isinstance(detail, int):
        return f"Int({detail}ull)"
    value = float.fromhex(detail)
    if math.isfinite(value):
        return f"Float({detail})"
    return "not_a_number()" if math.isnan(value) else f"({'-' * (value < 0)}infinity())"
