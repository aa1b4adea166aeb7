"""Finds the arguments that would lose their value in the working dtype.

Such a call is computed in float64, and only its result is rounded.
"""

from arrayops._backends.adapter import Adapter, cast
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import LARGEST, SMALLEST_NORMAL
from arrayops._base.typing import Array

_WHOLE_UP_TO = {"float32": 2.0**24, "float64": 2.0**53}
"""Below this size, every integer is a float."""


def may_leave_float32(x: Array) -> bool:
    """Whether an array may hold a number that would overflow or underflow in float32."""
    adapter = adapter_for(x)
    if adapter.dtype_name(x) != "float64":
        return False
    if not can_read(adapter, x):
        return True
    xp = adapter.core_xp
    with adapter.isolated(x):
        size = xp.abs(x)
        is_tiny = (size < SMALLEST_NORMAL["float32"]) & (size > 0.0)
        return bool(xp.any(is_tiny | ((size > LARGEST["float32"]) & xp.isfinite(size))))


def may_be_rounded(x: Array, dtype: str) -> bool:
    """Whether an array may hold an integer that is no float of this dtype."""
    adapter = adapter_for(x)
    xp, limit = adapter.core_xp, _WHOLE_UP_TO[dtype]
    if adapter.dtype_name(x) != "integer" or xp.iinfo(x.dtype).max < limit:
        return False
    if not can_read(adapter, x):
        return True
    with adapter.isolated(x):  # torch cannot compare most unsigned dtypes, so floats are compared
        return bool(xp.any(xp.abs(cast(adapter, x, "float32")) >= limit))


def split_integers(x: Array) -> tuple[Array, Array]:
    """Two integer arrays whose sum is x. A float as wide as those integers holds each exactly."""
    adapter = adapter_for(x)
    xp, signed = adapter.core_xp, adapter.dtype("int64")
    with adapter.isolated(x):
        # torch has no arithmetic on most unsigned dtypes. Wrapping around keeps the low bits.
        whole, is_large = xp.astype(x, signed), abs(cast(adapter, x, "float32")) >= 2.0**23
        # A small integer stays whole, so that subtracting a nearby float from it is exact.
        rest = whole % 2**11 * xp.astype(is_large, signed)
        return xp.astype(whole - rest, x.dtype), rest


def can_read(adapter: Adapter, x: Array) -> bool:
    """Whether reading the values would neither wait for a device nor break a trace."""
    is_on_host = "cpu" in adapter.device(x).lower() and adapter.execution_part.is_at_hand(x)
    if not is_on_host or adapter.is_traced([x]):
        return False
    return adapter.memory_part.key(x) is not None or not adapter.is_recording([x])
