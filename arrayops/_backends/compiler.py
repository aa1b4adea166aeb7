"""The part of an adapter that deals with a library's compiler and function transforms."""

from collections.abc import Callable, Sequence
from typing import Any

from arrayops._base.typing import Array
from arrayops._program import ArraySpec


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
        return False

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

    def outside_graph(
        self,
        function: Callable[..., Sequence[Array]],
        arrays: Sequence[Array],
        results: Sequence[ArraySpec],
    ) -> Sequence[Array]:
        """Return `function(adapter, *arrays)`, if possible as one node that is not compiled.

        `function` can be pickled.
        """
        return function(self.adapter, *arrays)
