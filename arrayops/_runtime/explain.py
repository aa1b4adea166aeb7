"""Tells which implementation serves a call, and why no other does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from arrayops._runtime.bound_op import watching
from arrayops._runtime.dispatch import bind, bytecode_compiler, check_with_out, make_call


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
    if (compiler := bytecode_compiler()) is not None:
        return compiler.outside_graph(explain, op, *args, **options)  # type: ignore[no-any-return]
    record, given = bind("explain", op, args, options)
    checked = check_with_out(record, given)
    adapter = checked.adapter
    with watching() as log:
        call, arrays = make_call(record, checked)
    adapter.differentiate(call, arrays)
    chosen, refusals = log[-1].backend, {each.backend: each.refusal for each in log}
    # Only a traced call reaches the portable formula with no other backend asked.
    is_traced = log[0].backend != call.backends[0].name
    unasked = "the call is being traced" if is_traced else f"it comes after {chosen}"
    lines = [
        f"{record.name} of {adapter.dtype_name(arrays[0])} {adapter.name} arrays on "
        f"{adapter.device(arrays[0])} runs on {chosen}",
        *(
            f"  not {backend.name}: {refusals.get(backend.name, unasked)}"
            for backend in call.backends
            if backend.name != chosen
        ),
    ]
    return Explanation(chosen, adapter.name, "\n".join(lines))
