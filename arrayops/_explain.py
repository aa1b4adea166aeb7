"""Tells which implementation serves a call, and why no other does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from arrayops._call import Call
from arrayops._dispatch import bind, check_with_out, make_call
from arrayops._registry import PORTABLE
from arrayops._types import Arguments, Array


@dataclass(frozen=True, repr=False)
class Explanation:
    backend: str
    library: str
    _text: str

    def __repr__(self) -> str:
        return self._text


def explain(op: Callable[..., Any], /, *args: Any, **options: Any) -> Explanation:
    """Say which implementation `op(*args, **options)` would run.

    The answer has `.backend` and `.library`, and prints why each other backend does not run. An
    implementation may decline a single call, so this computes the result once, and drops it.

    >>> with ao.use("portable"):
    ...     explain(ao.softmax, np.zeros(3)).backend
    'portable'
    """
    call, arrays, verdicts = _watched(op, args, options)
    adapter = call.adapter
    adapter.differentiate(call, arrays)
    chosen = _chosen(verdicts)
    unasked = f"it comes after {chosen}" if verdicts else "the call is being traced"
    lines = [
        f"{call.op.name} of {adapter.dtype_name(arrays[0])} {adapter.name} arrays on "
        f"{adapter.device(arrays[0])} runs on {chosen}",
        *(
            f"  not {backend.name}: {verdicts.get(backend.name, unasked)}"
            for backend in call.backends
            if backend.name != chosen
        ),
    ]
    return Explanation(chosen, adapter.name, "\n".join(lines))


def vjp_backend(op: Callable[..., Any], /, *args: Any, **options: Any) -> str:
    """The implementation that would give the gradient in the op's first argument."""
    call, arrays, verdicts = _watched(op, args, options)
    value = call.value(arrays)
    grad = call.adapter.namespace.ones_like(value[0] if isinstance(value, tuple) else value)
    verdicts.clear()
    call.vjp(arrays, grad, [name == call.names[0] for name in call.names])
    return _chosen(verdicts)


def _watched(
    function: Callable[..., Any], args: tuple[Any, ...], options: Arguments
) -> tuple[Call, list[Array], dict[str, str | None]]:
    op, given = bind("explain", function, args, options)
    call, arrays = make_call(op, check_with_out(op, given))
    call.verdicts = {}
    return call, arrays, call.verdicts


def _chosen(verdicts: dict[str, str | None]) -> str:
    return next((name for name, reason in verdicts.items() if reason is None), PORTABLE)
