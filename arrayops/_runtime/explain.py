"""Tells which implementation serves a call, and why no other does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from arrayops._runtime.calls import prepare
from arrayops._runtime.choice import BackendDecision, logging_decisions
from arrayops._runtime.derivatives import bind


@dataclass(frozen=True, repr=False)
class Explanation:
    backend: str
    library: str
    _text: str

    def __repr__(self) -> str:
        return self._text


def explanation(
    is_compiled: bool, function: Callable[..., Any], /, *args: Any, **options: Any
) -> Explanation:
    """`is_compiled` asks about the graph of torch.compile, though the call is made outside it."""
    op, given = bind("explain", function, args, options)
    out = given.pop("out", None)
    with logging_decisions() as log:
        call, bound, arrays = prepare(op.name, op, given, out)
    adapter = call.adapter
    if is_compiled and adapter.name == "torch":
        log.append(
            BackendDecision("value", bound.custom_call(adapter, arrays, "value", ())[0], None)
        )
    else:
        call.value(bound, arrays)
    chosen, refusals = log[-1].backend, {each.backend: each.refusal for each in log}
    # Only a traced call reaches a backend with no earlier one asked.
    is_traced = log[0].backend != bound.backends[0].name
    unasked = "the call is being traced" if is_traced else f"it comes after {chosen}"
    lines = [
        f"{op.name} of {adapter.dtype_name(arrays[0])} {adapter.name} arrays on "
        f"{adapter.device(arrays[0])} runs on {chosen}",
        *(
            f"  not {backend.name}: {refusals.get(backend.name, unasked)}"
            for backend in bound.backends
            if backend.name != chosen
        ),
    ]
    return Explanation(chosen, adapter.name, "\n".join(lines))
