"""The one cache of checked calls and their plans, for every op, direction and device."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

from arrayops._backends.registry import candidates, on_change, registered_adapter
from arrayops._base.typing import Arguments
from arrayops._definition import Op

Signature: TypeAlias = tuple[Any, ...]

_MOST_ENTRIES = 1024
_PRINTED = {float, bool, str}
_entries: dict[Hashable, Any] = {}

lookup: Callable[[Hashable], Any] = _entries.get
on_change.append(_entries.clear)


def store(key: Hashable, entry: Any) -> None:
    """An entry must hold no array."""
    if len(_entries) >= _MOST_ENTRIES:
        _entries.clear()
    _entries[key] = entry


def signature(op: Op, arguments: Arguments) -> Signature | None:
    """All that a call's checks, backend and plan depend on. None if that cannot be said cheaply."""
    key: list[Hashable] = [op, candidates()]
    for name, value in arguments.items():
        kind: Any = type(value)
        if value is None or kind is int:
            key.append(value)
        elif (
            kind in _PRINTED or name == "dtype" or (kind is tuple and {*map(type, value)} <= {int})
        ):
            key.append(repr(value))  # 1.0 and True equal 1, and -0.0 equals 0.0, but not as text
        elif (
            name in op.array_names
            and (adapter := registered_adapter(kind))
            and (array_key := adapter.memory_part.key(value))
        ):
            key.append(array_key)
        else:
            return None
    return tuple(key)


def pattern(key: Signature) -> Hashable:
    """A signature without its sizes and strides.

    It still says which sizes are 0, 1 or equal to one another. No check asks more of them.
    """
    sizes = {0: 0, 1: 1}
    parts = [
        (*[sizes.setdefault(size, len(sizes)) for size in part[0]], part[2:])
        if type(part) is tuple
        else part
        for part in key[2:]
    ]
    return (key[:2], *parts)
