"""Shares a kernel call among threads. This is compiled code, so no thread waits for the GIL.

The caller writes the call to a shared struct, the `board`, with the number of helper threads that
may join, the `seats`. Each helper takes a seat, runs the same call with its own scratch memory, and
counts itself finished. Kernels claim tasks until none is left, so any number of helpers gives the
same result. The helpers are our own threads, an OpenMP team or XLA's pool.
"""

import sys
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from arrayops_fused.cpu._vectors import I64

# Byte offsets into a call, which is a list of 64-bit words. The arrays' addresses come last.
_KERNEL, _LAYOUT, _NUMBERS, _SCRATCH, _SCRATCH_BYTES, _ADDRESSES = range(0, 48, 8)
# Byte offsets into the board, which holds four words and then a C `fenv_t`.
SEATS, FINISHED, _CALL, DEPARTED, _FLOAT_MODE = range(0, 40, 8)
BOARD_BYTES = 128

# Waking a thread can take as long as a whole call, so an idle helper spins for this many yields.
_PATIENCE = 1000

_yield = numba.types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", numba.int32()
)
# Helpers copy the caller's rounding and flush-to-zero modes, so that every thread rounds alike.
get_float_mode = numba.types.ExternalFunction("fegetenv", numba.int32(numba.int64))
set_float_mode = numba.types.ExternalFunction("fesetenv", numba.int32(numba.int64))


def lead(board: int, seats: int, call: int) -> None:
    if seats:
        post(board, seats, call)
    run_and_wait(board, seats, call)


@register_jitable  # type: ignore[untyped-decorator]
def run_and_wait(board: int, seats: int, call: int) -> None:
    """Run a kernel and wait for its helpers, so that none is still writing after an interrupt."""
    _run(call, 0)
    if seats:
        taken = seats - max(swap(board + SEATS, 0), 0)
        while read(board + FINISHED) < taken:
            _yield()


def help_while_needed(board: int) -> None:
    idle = 0
    while idle < _PATIENCE:
        seat = add(board + SEATS, -1) if read(board + SEATS) > 0 else 0
        if seat > 0:
            serve(board, seat)
            add(board + FINISHED, 1)
            idle = 0
        else:
            _yield()
            idle += 1
    add(board + DEPARTED, 1)


def lead_openmp(parallel: int, team_size: int, member: int, seats: int, call: int) -> None:
    """Run a kernel through `GOMP_parallel`. The caller is a member, and takes a seat too."""
    board = blank_board()
    post(board, seats, call)
    _call(parallel, member, board, team_size, 0)


def join_openmp(board: int) -> None:
    seat = add(board + SEATS, -1)
    if seat > 0:
        serve_as_guest(board, seat - 1)


@register_jitable  # type: ignore[untyped-decorator]
def serve_as_guest(board: int, seat: int) -> None:
    """Serve on a thread that belongs to another library, and restore that thread's mode."""
    own_mode = blank_board()
    get_float_mode(own_mode)
    serve(board, seat)
    set_float_mode(own_mode)


@register_jitable  # type: ignore[untyped-decorator]
def post(board: int, seats: int, call: int) -> None:
    swap(board + _CALL, call)
    get_float_mode(board + _FLOAT_MODE)
    swap(board + FINISHED, 0)
    swap(board + SEATS, seats)


@register_jitable  # type: ignore[untyped-decorator]
def serve(board: int, seat: int) -> None:
    set_float_mode(board + _FLOAT_MODE)
    _run(read(board + _CALL), seat)


@register_jitable  # type: ignore[untyped-decorator]
def _run(call: int, seat: int) -> None:
    scratch = read(call + _SCRATCH) + seat * read(call + _SCRATCH_BYTES)
    layout, numbers = read(call + _LAYOUT), read(call + _NUMBERS)
    _call(read(call + _KERNEL), layout, call + _ADDRESSES, numbers, scratch)


@intrinsic  # type: ignore[untyped-decorator]
def blank_board(typing: Any) -> Any:
    """Allocate an uninitialised board on the caller's stack, and return its address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, I64, BOARD_BYTES // 8), I64)

    return numba.int64(), emit


# Atomic operations on the word at an address. Each returns the word's previous value.


@intrinsic  # type: ignore[untyped-decorator]
def read(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], I64.as_pointer()), "seq_cst", 8)

    return numba.int64(numba.int64), emit


def _atomic(operation: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.inttoptr(args[0], I64.as_pointer())
        return builder.atomic_rmw(operation, word, args[1], "seq_cst")

    return intrinsic(lambda typing, address, value: (numba.int64(numba.int64, numba.int64), emit))


add, swap = _atomic("add"), _atomic("xchg")


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing: Any, kernel: Any, layout: Any, addresses: Any, numbers: Any, scratch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        function = ir.FunctionType(cgutils.voidptr_t, [I64] * 4)  # Numba's None is a pointer
        builder.call(builder.inttoptr(args[0], function.as_pointer()), args[1:])

    return numba.void(*[numba.int64] * 5), emit
