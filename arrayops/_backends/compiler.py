"""The part of an adapter that deals with a library's compiler and function transforms."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from arrayops._base.typing import Array
from arrayops._program import ArraySpec


class CustomCall(Protocol):
    """A bound op's value or derivative, for arrays of any sizes. It holds no array.

    Its arrays are the op's, followed by a vjp's cotangent or by a jvp's tangents.
    """

    @property
    def has_kernel(self) -> bool:
        """Whether an engine serves it, and is likely to beat the compiler's own code."""

    @property
    def symbols(self) -> Mapping[str, Any]:
        """The compiler's symbol for each float option that may change between runs of the graph."""

    @property
    def text(self) -> str:
        """All that it takes to make the call again in any process, with `call_from_text`."""

    def mapped_arrays(self, count: int) -> set[int]:
        """Which of this many arrays must have a batch's whole axis, and not one of size 1."""

    def results(self, arrays: Sequence[Any]) -> list[ArraySpec]:
        """The shapes and dtypes of its outputs."""

    def stores_pairs(self, arrays: Sequence[Array]) -> bool:
        """Whether a compiled formula would break the memory limit of a pairwise op."""

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Its outputs as an eager call computes them."""

    def formula(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Its outputs from the portable formula."""

    def kernel(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        """Its outputs from the engine's plan, or None if the engine declines these arrays."""


class Compiler:
    """As it stands, it serves a library that has none."""

    takes_numpy = False
    """Whether labels, masks and parameters may be NumPy arrays, which are then constants."""

    def __init__(self, adapter: Any) -> None:
        self.adapter = adapter

    def can_branch_on(self, size: Any) -> bool:
        """Whether the graph that is being made, if any, will only be run with this very size."""
        return isinstance(size, int)

    def may_fuse(self, arrays: Sequence[Array]) -> bool:
        """Whether work on these arrays may be compiled together with the work that made them."""
        return bool(self.adapter.is_traced(arrays))

    def keeps_rules(self) -> bool:
        """Whether autodiff will use an op's own rule, and never differentiate its formula."""
        return False

    def is_weak(self, x: Array) -> bool:
        """Whether `x` stands for a Python number, and so takes the dtype of any array beside it."""
        return False

    def as_weak(self, x: Array) -> Array:
        """`x`, marked as such an array."""
        return x

    def placed_like(self, x: Array, like: Array) -> Array:
        """`x` in a form that mixes with `like`, which may be spread over several processes."""
        return x

    def mapped_size(self) -> int:
        """How many arrays each array stands for here. Inside `vmap`, that is the batch size."""
        return 1

    def checkpoint(
        self, function: Callable[..., Sequence[Array]], arrays: Sequence[Array]
    ) -> Sequence[Array]:
        """Return `function(*arrays)`. Autodiff should save only the arrays, and recompute it."""
        return function(*arrays)

    def takes_custom_calls(self, arrays: Sequence[Array]) -> bool:
        """Whether the graph that is being made may hold a call that the compiler cannot read."""
        return False

    def custom_call(self, call: CustomCall, arrays: Sequence[Array]) -> Sequence[Array] | None:
        """Put a call into the graph as one node, and return its outputs. None takes the formula."""
        raise NotImplementedError
