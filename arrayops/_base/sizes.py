"""Sizes that a library does not know until its graph runs. It gives None for those."""

from collections.abc import Iterable
from typing import Any

from arrayops._base.typing import Array, Shape


class UnknownSize:
    """The size that some axes of some arrays broadcast to.

    It equals any size but 0 and 1, so it passes our checks of shapes, and is simply broadcast when
    the graph runs. A product of sizes has no axes to be measured along.
    """

    def __init__(self, axes: Iterable[tuple[Array, int]] = ()) -> None:
        self.axes = {(id(x), axis): (x, axis) for x, axis in axes}

    def __eq__(self, other: object) -> bool:
        return not isinstance(other, int) or other > 1

    def __hash__(self) -> int:
        return hash(None)

    def __mul__(self, other: Any) -> "UnknownSize":
        return self if other == 1 else UnknownSize()

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "None"

    def broadcast_with(self, other: Any) -> Any:
        if isinstance(other, UnknownSize):
            return UnknownSize([*self.axes.values(), *other.axes.values()])
        return self if other is None or other == 1 else other

    def may_be_less_than(self, size: Any) -> bool:
        """Whether this may turn out to be 1, and be broadcast to `size`."""
        return not isinstance(size, UnknownSize) or size.axes.keys() != self.axes.keys()


def is_unknown(size: Any) -> bool:
    return size is None or isinstance(size, UnknownSize)


def shape_of(x: Array) -> Shape:
    """The shape as a tuple, with an `UnknownSize` for each None."""
    sizes: Any = [UnknownSize([(x, axis)]) if n is None else n for axis, n in enumerate(x.shape)]
    return tuple(sizes)


def size_needed(of: str) -> ValueError:
    return ValueError(f"the size of {of} is None, and this op needs it; give it a fixed size")
