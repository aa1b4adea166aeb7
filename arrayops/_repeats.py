"""Remembers calls that passed their checks, so the same layouts and options can skip them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from arrayops._arguments import Checked
from arrayops._call import Call
from arrayops._op import Op
from arrayops._registry import candidates, registered_adapter
from arrayops._types import Arguments, Array, Shape

_MOST_REMEMBERED = 512


class Repeat(NamedTuple):
    checked: Checked
    """Less its arguments."""
    call: Call
    shapes: Sequence[Shape] | None
    """Those of the call's arrays, if they are not the arguments' own."""


_repeats: dict[Hashable, Repeat] = {}
recall = _repeats.get


def describe(op: Op, arguments: Arguments) -> Hashable | None:
    """All that a call's checks and its choice of backend depend on, if that is known."""
    key: list[Hashable] = [op, candidates()]
    for value in arguments.values():
        kind = type(value)
        if value is None or kind is int:
            key.append(value)
        elif kind in (float, bool, str, tuple):
            key.append(repr(value))  # which tells 1.0 and True from 1, and -0.0 from 0.0
        elif (adapter := registered_adapter(kind)) and (layout := adapter._layout(value)):
            key.append(layout)
        else:
            return None
    return tuple(key)


def remember(
    key: Hashable, given: Arguments, checked: Checked, call: Call, arrays: Sequence[Array]
) -> None:
    """It does nothing if the checks converted an array, or may have read one."""
    if call.op.labels or any(checked.arguments[name] is not given[name] for name in call.names):
        return
    if len(_repeats) >= _MOST_REMEMBERED:
        _repeats.clear()
    is_aligned = all(x is given[name] for name, x in zip(call.names, arrays, strict=True))
    shapes = None if is_aligned else [tuple(x.shape) for x in arrays]
    _repeats[key] = Repeat(
        checked._replace(arguments={}), replace(call, log=None, tapes={}), shapes
    )
