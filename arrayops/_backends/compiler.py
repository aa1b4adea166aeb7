"""The part of an adapter that deals with a library's compiler and function transforms."""

from collections.abc import Callable, Sequence
from typing import Any

from arrayops._base.typing import Array
from arrayops._program import ArraySpec


class Compiler:
    """As it stands, it serves a library that has none."""

    def __init__(self, adapter: Any) -> None:
        self.adapter = adapter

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
