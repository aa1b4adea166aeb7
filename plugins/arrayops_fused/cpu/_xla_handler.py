"""The function that XLA calls to run a plan. This is compiled code, so it needs no GIL.

The offsets are those of the structs in `xla/ffi/api/c_api.h`, which jaxlib ships.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from arrayops_fused.cpu import _team
from arrayops_fused.cpu._team import add, read, swap
from arrayops_fused.cpu._vectors import I64

API_VERSION = (0, 3)
_VERSION_WORD = API_VERSION[0] | API_VERSION[1] << 32
# In XLA_FFI_CallFrame. The last four are the number of operands, and three lists of pointers.
_EXTENSION, _API, _CONTEXT, _COUNT, _OPERANDS, _RESULTS, _ATTRIBUTES = 8, 16, 24, 56, 72, 112, 160
_ERROR_CREATE, _ERROR_DESTROY, _SCHEDULE = 48, 64, 136  # in XLA_FFI_Api
_BUFFER_DATA, _ARRAY_DATA, _METADATA, _METADATA_VERSION = 24, 16, 24, 24
_METADATA_EXTENSION, _NOT_FOUND = 1, 5

STATE_SYMBOL = "arrayops_xla_state"
"""The memory in which Python leaves what differs from process to process, at these offsets."""
JOIN, MESSAGE, FLOAT_MODE, KERNELS = 0, 8, 16, 16 + _team.BOARD_BYTES
BUCKETS = 256
"""The kernels are a hash table. An entry is a kernel's number, its address and the next entry."""

_USERS = _team.DEPARTED  # here, this word counts those who may still read a board
_malloc = numba.types.ExternalFunction("malloc", numba.int64(numba.int64))
_free = numba.types.ExternalFunction("free", numba.void(numba.int64))


def handle(frame: int) -> int:
    """An `XLA_FFI_Handler`. `_xla.py` describes the words that it reads."""
    extension = read(frame + _EXTENSION)
    if extension and read(extension + 8) & 0xFFFFFFFF == _METADATA_EXTENSION:
        swap(read(extension + _METADATA) + _METADATA_VERSION, _VERSION_WORD)
        return 0

    # XLA's threads take subnormal numbers for 0. Without that, the bits are those of any call.
    own_mode, error = _team.blank_board(), 0
    _team.get_float_mode(own_mode)
    _team.set_float_mode(_state() + FLOAT_MODE)
    words = read(read(read(frame + _ATTRIBUTES)) + _ARRAY_DATA)
    while read(words) and not error:
        error = _launch(frame, words + 8)
        words += 8 * read(words)
    _team.set_float_mode(own_mode)
    return error


@register_jitable  # type: ignore[untyped-decorator]
def _launch(frame: int, words: int) -> int:
    number, threads, stages = read(words), read(words + 8), read(words + 16)
    entry = read(_state() + KERNELS + 8 * (number % BUCKETS))
    while entry and read(entry) != number:
        entry = read(entry + 16)
    if not entry:
        return int(_call_api(frame, _ERROR_CREATE, 32, read(_state() + MESSAGE), _NOT_FOUND, 0))

    total_bytes, scratch_bytes, count = read(words + 24), read(words + 32), read(words + 40)
    call = (_address(frame, words + 48) + 255) & -256
    totals = call + 256 * (count // 16 + 1)
    swap(call, read(entry + 8))
    swap(call + 8, words + 80 + 16 * count)
    swap(call + 16, _address(frame, words + 64))
    swap(call + 24, totals + total_bytes)
    swap(call + 32, scratch_bytes)
    for index in range(count):
        swap(call + 40 + 8 * index, _address(frame, words + 80 + 16 * index))
    state = call + 40 + 8 * count
    swap(state, threads)
    swap(state + 8, totals)
    for stage in range(stages):
        swap(state + 16, stage)
        swap(state + 24, 0)
        _run_together(frame, threads - 1, call)
    return 0


@register_jitable  # type: ignore[untyped-decorator]
def _address(frame: int, words: int) -> int:
    """Where two words point. They are a buffer, counting the operands first, and an offset."""
    index, count = read(words), read(frame + _COUNT)
    if index < count:
        buffer = read(read(frame + _OPERANDS) + 8 * index)
    else:
        buffer = read(read(frame + _RESULTS) + 8 * (index - count))
    return int(read(buffer + _BUFFER_DATA) + read(words + 8))


@register_jitable  # type: ignore[untyped-decorator]
def _run_together(frame: int, seats: int, call: int) -> None:
    # Waiting for a task to start could deadlock a busy pool. So a task may outlive this call, and
    # the last user of the board frees it.
    board = _malloc(_team.BOARD_BYTES) if seats else 0
    if not board:
        _team.run_and_wait(0, 0, call)
        return
    swap(board + _USERS, seats + 1)
    _team.post(board, seats, call)
    for _ in range(seats):
        task = read(_state() + JOIN)
        error = _call_api(frame, _SCHEDULE, 40, read(frame + _CONTEXT), task, board)
        if error:  # XLA has no pool
            _call_api(frame, _ERROR_DESTROY, 24, error, 0, 0)
            _leave(board)
    _team.run_and_wait(board, seats, call)
    _leave(board)


def join(board: int) -> None:
    """An `XLA_FFI_Task`."""
    seat = add(board + _team.SEATS, -1)
    if seat > 0:
        _team.serve_as_guest(board, seat)
        add(board + _team.FINISHED, 1)
    _leave(board)


@register_jitable  # type: ignore[untyped-decorator]
def _leave(board: int) -> None:
    if add(board + _USERS, -1) == 1:
        _free(board)


@register_jitable  # type: ignore[untyped-decorator]
def _call_api(frame: int, function: int, size: int, first: int, second: int, third: int) -> int:
    """Call a function of XLA's. Each takes a struct of its size, an extension, and then fields."""
    struct = _team.blank_board()
    swap(struct, size)
    swap(struct + 8, 0)
    swap(struct + 16, first)
    swap(struct + 24, second)
    swap(struct + 32, third)
    return int(_call(read(read(frame + _API) + function), struct))


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing: Any, function: Any, argument: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], ir.FunctionType(I64, [I64]).as_pointer())
        return builder.call(pointer, args[1:])

    return numba.int64(numba.int64, numba.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _state(typing: Any) -> Any:
    """The address of `STATE_SYMBOL`. It is linked on loading, so this code can be kept on disk."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        symbol = builder.module.globals.get(STATE_SYMBOL)
        symbol = symbol or cgutils.add_global_variable(builder.module, I64, STATE_SYMBOL)
        return builder.ptrtoint(symbol, I64)

    return numba.int64(), emit


def save_float_mode() -> None:
    _team.get_float_mode(_state() + FLOAT_MODE)
