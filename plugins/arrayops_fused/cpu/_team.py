"""Shares a kernel call among threads. This is compiled code, so no thread waits for the GIL.

The caller writes the call to a shared struct, the `board`, with the number of helper threads that
may join, the `seats`. Each helper takes a seat, runs the same call with its own scratch memory, and
counts itself finished. Kernels claim tasks until none is left, so any number of helpers gives the
same result. The helpers are either our own threads or an OpenMP team.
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
_SEATS, _FINISHED, _CALL, DEPARTED, _FLOAT_MODE = range(0, 40, 8)
BOARD_BYTES = 128

# Waking a thread can take as long as a whole call, so an idle helper spins for this many yields.
_PATIENCE = 1000

_yield = numba.types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", numba.int32()
)
# Helpers copy the caller's rounding and flush-to-zero modes, so that every thread rounds alike.
_get_float_mode = numba.types.ExternalFunction("fegetenv", numba.int32(numba.int64))
_set_float_mode = numba.types.ExternalFunction("fesetenv", numba.int32(numba.int64))


def lead(board: int, seats: int, call: int) -> None:
    """Run a kernel and wait for its helpers, so that none is still writing after an interrupt."""
    if seats:
        _post(board, seats, call)
    _run(call, 0)
    if seats:
        taken = seats - max(_swap(board + _SEATS, 0), 0)
        while _read(board + _FINISHED) < taken:
            _yield()


def help_while_needed(board: int) -> None:
    idle = 0
    while idle < _PATIENCE:
        seat = _add(board + _SEATS, -1) if _read(board + _SEATS) > 0 else 0
        if seat > 0:
            _serve(board, seat)
            _add(board + _FINISHED, 1)
            idle = 0
        else:
            _yield()
            idle += 1
    _add(board + DEPARTED, 1)


def lead_openmp(parallel: int, team_size: int, member: int, seats: int, call: int) -> None:
    """Run a kernel through `GOMP_parallel`. The caller is a member, and takes a seat too."""
    board = _blank_board()
    _post(board, seats, call)
    _call(parallel, member, board, team_size, 0)


def join_openmp(board: int) -> None:
    seat = _add(board + _SEATS, -1)
    if seat > 0:
        own_mode = _blank_board()  # The thread belongs to OpenMP, so its mode is restored.
        _get_float_mode(own_mode)
        _serve(board, seat - 1)
        _set_float_mode(own_mode)


@register_jitable  # type: ignore[untyped-decorator]
def _post(board: int, seats: int, call: int) -> None:
    _swap(board + _CALL, call)
    _get_float_mode(board + _FLOAT_MODE)
    _swap(board + _FINISHED, 0)
    _swap(board + _SEATS, seats)


@register_jitable  # type: ignore[untyped-decorator]
def _serve(board: int, seat: int) -> None:
    _set_float_mode(board + _FLOAT_MODE)
    _run(_read(board + _CALL), seat)


@register_jitable  # type: ignore[untyped-decorator]
def _run(call: int, seat: int) -> None:
    scratch = _read(call + _SCRATCH) + seat * _read(call + _SCRATCH_BYTES)
    layout, numbers = _read(call + _LAYOUT), _read(call + _NUMBERS)
    _call(_read(call + _KERNEL), layout, call + _ADDRESSES, numbers, scratch)


@intrinsic  # type: ignore[untyped-decorator]
def _blank_board(typing: Any) -> Any:
    """Allocate an uninitialised board on the caller's stack, and return its address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, I64, BOARD_BYTES // 8), I64)

    return numba.int64(), emit


# Atomic operations on the word at an address. Each returns the word's previous value.


@intrinsic  # type: ignore[untyped-decorator]
def _read(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], I64.as_pointer()), "seq_cst", 8)

    return numba.int64(numba.int64), emit


def _atomic(operation: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.inttoptr(args[0], I64.as_pointer())
        return builder.atomic_rmw(operation, word, args[1], "seq_cst")

    return intrinsic(lambda typing, address, value: (numba.int64(numba.int64, numba.int64), emit))


_add, _swap = _atomic("add"), _atomic("xchg")


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing: Any, kernel: Any, layout: Any, addresses: Any, numbers: Any, scratch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        function = ir.FunctionType(cgutils.voidptr_t, [I64] * 4)  # Numba's None is a pointer
        builder.call(builder.inttoptr(args[0], function.as_pointer()), args[1:])

    return numba.void(*[numba.int64] * 5), emit
