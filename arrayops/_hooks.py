"""The two hooks that a backend may implement, and the values that pass through them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import pluggy

from arrayops._adapter import Adapter

hookspec = pluggy.HookspecMarker("arrayops")
hookimpl = pluggy.HookimplMarker("arrayops")

Direction: TypeAlias = Literal["value", "vjp"]
Implementation: TypeAlias = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Request:
    """What an implementation is wanted for. A backend is asked once for each request."""

    op: str
    """The op's public name, such as "softmax"."""
    direction: Direction
    library: str
    """The adapter's name, such as "numpy" or "torch"."""
    device: str
    """Such as "cpu" or "cuda:0"."""
    dtypes: tuple[str, ...]
    """One name for each array argument, in the signature's order. The first is the result's."""


@dataclass(frozen=True, slots=True)
class Decline:
    """A backend's refusal of a request or of one call. `explain` shows the reason."""

    reason: str


@hookspec(firstresult=True)
def arrayops_adapter(array_type: type) -> Adapter | None:
    """Return the adapter for arrays of this type, or None if they are not yours."""


@hookspec(firstresult=True)
def arrayops_implementation(request: Request) -> Implementation | Decline | None:
    """Return a callable that serves this request, a `Decline`, or None.

    A value is asked for as `f(*data, **rest)` and a vjp as `f(grad, *data, wrt=names, **rest)`,
    where `rest` holds all the op's other parameters but `out`. The callable may return a
    `Decline` too.
    """
