"""The part of an adapter that lets compiled kernels read and write a library's arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from arrayops._base.errors import Decline
from arrayops._base.typing import Array
from arrayops._program import Layout, OpenMP, Plan


class Memory:
    """As it stands, it serves any adapter that has `buffer`. A subclass can be faster."""

    def __init__(self, adapter: Any) -> None:
        self.adapter = adapter

    def key(self, x: Array) -> tuple[Any, ...] | None:
        """The shape, the strides, and then the dtype and device of `x`, in forms that hash quickly.

        A call whose arrays have keys is checked and planned only once. So there must be none for
        an array that is being traced, or that `accept` would change or refuse.
        """
        return None

    def layout(self, x: Array) -> Layout | None:
        """None if a kernel may not use the array's memory."""
        with self.adapter.isolated(x):
            buffer = self.adapter.buffer(x)
        return buffer and Layout(self.dtype_name(x), tuple(x.shape), tuple(buffer.strides))

    def dtype_name(self, x: Array) -> str:
        """The adapter's name of the dtype, but with the width of an integer, as in "int64"."""
        name: str = self.adapter.dtype_name(x)
        return f"int{self.adapter.core_xp.iinfo(x.dtype).bits}" if name == "integer" else name

    def address(self, x: Array) -> int:
        """The address of the first element of an array that has a layout."""
        address: int = self.adapter.buffer(x).address
        return address

    def allocator(self, layout: Layout) -> Callable[[Array], Array]:
        """A function that makes an array of this dense layout, on the device of a given array."""
        adapter, xp, order = self.adapter, self.adapter.core_xp, layout.order
        shape, dtype = tuple(layout.shape[axis] for axis in order), adapter.dtype(layout.dtype)
        axes = tuple(map(order.index, range(len(order))))

        def allocate(like: Array) -> Array:
            with adapter.isolated(like):
                array = xp.empty(shape, dtype=dtype, device=adapter.placement(like))
            return array if order == sorted(order) else xp.permute_dims(array, axes)

        return allocate

    def runner(self, plan: Plan, numbers: Sequence[float]) -> Callable[..., Any] | Decline | None:
        """For a library that must allocate and launch by itself, what runs a plan on its arrays."""
        return None

    def thread_count(self) -> int | None:
        count: int | None = self.adapter.thread_count()
        return count

    def openmp(self) -> OpenMP | None:
        """The library's own threads, if kernels on the CPU should run on those."""
        return None
