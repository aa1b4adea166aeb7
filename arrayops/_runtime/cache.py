"""Remembers calls that passed their checks, so the same layouts and options can skip them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from arrayops._backends.adapter import cast, reshape
from arrayops._backends.registry import candidates, registered_adapter, repeats
from arrayops._base.dtypes import WORKING_DTYPE, Arguments, Array, Shape
from arrayops._definition.op import Op
from arrayops._runtime.arguments import Checked, refusing_as
from arrayops._runtime.bound_op import Call, current_log
from arrayops._tape import Tape

_MOST_REMEMBERED = 512


@dataclass(slots=True)
class Repeat:
    checked: Checked
    """Less its arguments."""
    call: Call
    conversions: Sequence[tuple[int, str, Shape]]
    """The index, dtype and shape of each of the call's arrays that is not the argument itself."""
    shortcut: Tape | None = None
    """The value's tape, once it is known to give the result as the caller gets it."""

    def run(self, given: Arguments) -> Any:
        call, adapter, log = self.call, self.checked.adapter, current_log()
        if call.op.labels:
            with refusing_as(call.op.name):
                call.op.check_values(given | call.options)
        arrays = [*map(given.__getitem__, call.names)]
        for index, dtype, shape in self.conversions:
            arrays[index] = reshape(adapter, cast(adapter, arrays[index], dtype), shape)

        is_bare = log is None and not adapter.is_recording(arrays)
        if is_bare and self.shortcut:
            return self.shortcut.play(adapter, arrays)
        value = adapter.differentiate(call if log is None else replace(call, log=log), arrays)
        result = self.checked.deliver(value)
        if is_bare and result is value:
            self.shortcut = call.value_tape(adapter, arrays)
        return result


recall: Callable[[Hashable], Repeat | None] = repeats.get


def describe(op: Op, arguments: Arguments) -> Hashable | None:
    """All that a call's checks and its choice of backend depend on, if that is known."""
    key: list[Hashable] = [op, candidates()]
    for value in arguments.values():
        kind: Any = type(value)
        if value is None or kind is int:
            key.append(value)
        elif kind in {float, bool, str} or (kind is tuple and {*map(type, value)} <= {int}):
            key.append(repr(value))  # which tells 1.0 and True from 1, and -0.0 from 0.0
        elif (adapter := registered_adapter(kind)) and (layout := adapter._layout(value)):
            key.append(layout)
        else:
            return None
    return tuple(key)


def remember(
    key: Hashable, given: Arguments, checked: Checked, call: Call, arrays: Sequence[Array]
) -> None:
    """It does nothing if the checks made an array of a number, or chose a dtype by default."""
    adapter = checked.adapter
    if not all(hasattr(given[name], "shape") for name in call.names):
        return
    if adapter.dtype_name(given[call.names[0]]) not in WORKING_DTYPE:
        return
    conversions = [
        (index, adapter.dtype_name(array), tuple(array.shape))
        for index, (name, array) in enumerate(zip(call.names, arrays, strict=True))
        if array is not given[name]
    ]
    if len(repeats) >= _MOST_REMEMBERED:
        repeats.clear()
    checked = checked._replace(arguments={})
    repeats[key] = Repeat(checked, replace(call, log=None, tapes={}), conversions)
