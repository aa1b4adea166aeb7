"""Which ops are public, and the function that stands for each."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from arrayops._definition.op import Op

OPS: dict[str, "Op"] = {}
OP_OF_FUNCTION: dict[Callable[..., Any], "Op"] = {}

Function = TypeVar("Function", bound=Callable[..., Any])


def public(op: "Op") -> Callable[[Function], Function]:
    """Mark a function as the public face of `op`."""

    def register(function: Function) -> Function:
        OPS[op.name] = OP_OF_FUNCTION[function] = op
        return function

    return register
