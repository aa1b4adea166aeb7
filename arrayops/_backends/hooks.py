"""The hooks that a backend may implement, and the values that pass through them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import pluggy

from arrayops._backends.adapter import Adapter
from arrayops._backends.driver import Driver
from arrayops._base.errors import Decline
from arrayops._program import Engine

hookspec = pluggy.HookspecMarker("arrayops")
hookimpl = pluggy.HookimplMarker("arrayops")

Implementation: TypeAlias = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Request:
    """What an implementation is wanted for. A backend is asked once for each request."""

    op: str
    """The op's public name, such as "softmax"."""
    direction: Literal["value", "vjp"]
    library: str
    """The adapter's name, such as "numpy" or "torch"."""
    device: str
    """Such as "cpu" or "cuda:0"."""
    dtypes: tuple[str, ...]
    """The dtype of each array but a vjp's cotangent. The result must have dtype `dtypes[0]`."""


@hookspec(firstresult=True)
def arrayops_adapter(array_type: type) -> Adapter | Decline | None:
    """Return the adapter for arrays of this type, or None if they are not yours.

    A `Decline` refuses them with its reason, as for a version of the library that is too old.
    """


@hookspec(firstresult=True)
def arrayops_implementation(request: Request) -> Implementation | Engine | Decline | None:
    """Return a callable that serves this request, a `Decline`, or None.

    A value is asked for as `f(*data, **rest)` and a vjp as `f(grad, *data, wrt=names, **rest)`,
    where `rest` holds all the op's other parameters but `out`; take `**rest` for any added later.
    Arrays are padded with leading axes of size 1 to line up, and `axis` is a tuple of negative
    ints. A vjp returns a tuple, with one gradient for each name in `wrt`, shaped as its argument
    was received. The callable may return a `Decline` too.

    Returning an `Engine`, which compiles any op, is provisional.
    """


@hookspec(firstresult=True)
def arrayops_driver(name: str) -> Driver | Decline | None:
    """Return the conformance kit's driver for `--backend NAME`, or None if it is not yours.

    If it is yours and cannot run here, return a `Decline`, or raise ImportError or ValueError.
    """
