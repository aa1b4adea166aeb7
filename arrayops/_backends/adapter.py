"""What arrayops needs to know about an array library."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import array_api_compat
import numpy as np

from arrayops._base.dtypes import WORKING_DTYPE, Array, Shape
from arrayops._base.sums import tree_sum

if TYPE_CHECKING:
    from arrayops._backends.hooks import Decline, Implementation, Request
    from arrayops._backends.registry import Backend
    from arrayops._formula.primitives import Engine, Job


class Buffer(NamedTuple):
    """Where an array's elements lie. Strides are in bytes."""

    address: int
    strides: tuple[int, ...]


class OpenMP(NamedTuple):
    """A library's team of CPU threads."""

    parallel: int
    """The address of its `GOMP_parallel`."""
    size: int
    """Asked for any other number of threads, it would end some or start some."""


class Differentiable(Protocol):
    """An op with its options fixed, as a function of its array arguments. It holds no array.

    It gives one array, or a tuple of which only the first has a derivative. If the first array
    gains a leading axis, and each other one that axis or one of size 1, the op maps over it.
    Adapters use this protocol and never implement it, so it may gain members.
    """

    def value(self, arrays: Sequence[Array]) -> Any:
        """The op's result."""

    def vjp(
        self, arrays: Sequence[Array], grad: Array, wanted: Sequence[bool]
    ) -> list[Array | None]:
        """For each array its gradient, or None where it is not wanted."""

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
        """The result's tangent. A tangent of None is zero."""


class Adapter:
    """Teaches arrayops one array library.

    As it stands it serves any eager Array API library. Subclass it to add autodiff or buffers.
    """

    def __init__(self, name: str, namespace: Any) -> None:
        self.name = name
        self.namespace = namespace

    # Arrays

    def accept(self, x: Array) -> Array:
        """Return an argument in the library's plain form, or raise TypeError saying what it is."""
        return x

    def deliver(self, result: Array) -> Array:
        """Return a result in the form that the library's users expect."""
        return result

    def device(self, x: Array) -> str:
        """The name of an array's device."""
        return str(array_api_compat.device(x))

    def placement(self, x: Array) -> Any:
        """The `device=` argument that puts a new array beside `x`."""
        return array_api_compat.device(x)

    def is_writable(self, x: Array) -> bool:
        """Whether `x[...] = values` works, and gives each element its own value."""
        return bool(array_api_compat.is_writeable_array(x))

    # Dtypes

    def dtype(self, name: str) -> Any:
        """The library's dtype of this name."""
        return getattr(self.namespace, name)

    def dtype_name(self, x: Array) -> str:
        """One of the four floats' names, "bool", "integer", or any name for another dtype."""
        for name in (*WORKING_DTYPE, "bool"):
            if hasattr(self.namespace, name) and x.dtype == self.dtype(name):
                return name
        return "integer" if self.namespace.isdtype(x.dtype, "integral") else str(x.dtype)

    def default_float(self) -> str:
        """The name of the dtype that integer input gives."""
        return self.dtype_name(self.namespace.asarray(0.0))

    # Execution

    def isolated(self, like: Array) -> AbstractContextManager[Any]:
        """A context for work beside `like` that shuts out ambient state.

        That is such as floating-point warnings, autocast, or a current device other than its own.
        """
        return np.errstate(all="ignore")

    def is_traced(self, arrays: Sequence[Array]) -> bool:
        """Whether work on these arrays builds a graph. The portable formula then runs, whole."""
        return False

    def buffer(self, x: Array) -> Buffer | None:
        """The memory of `x`, if a raw kernel may use it unseen by the library.

        An adapter that gives buffers promises that its namespace's `empty` is in C order.
        """
        return None

    def stream(self, x: Array) -> int | None:
        """The handle of the CUDA stream on which work on `x` belongs now, if there is one."""
        return None

    def thread_count(self) -> int | None:
        """How many CPU threads a kernel should use, if the library has a setting for that."""
        return None

    # Autodiff

    def is_recording(self, arrays: Sequence[Array]) -> bool:
        """Whether the library's autodiff is following any of these arrays."""
        return False

    def differentiate(self, op: Differentiable, arrays: Sequence[Array]) -> Any:
        """Return `op.value(arrays)`, with the op's own rules given to the library's autodiff."""
        return op.value(arrays)

    # For the built-in adapters. These are not public, and may change.

    _is_lazy = False
    """Whether looking at an array's values would start a computation."""

    def _layout(self, x: Array) -> Hashable | None:
        """The dtype, shape and strides of a plain, untraced array on the host, or else None."""
        return None

    def _empty(self, layout: Any) -> Array:
        """A new array with this dense layout."""
        raise NotImplementedError

    def _before_filling(self, x: Array) -> None:
        """A kernel is about to write the whole of this new array."""

    def _address(self, x: Array) -> int:
        """That of the first element of an array that has a layout."""
        raise NotImplementedError

    def _openmp(self) -> OpenMP | None:
        return None

    def _offer(
        self, backend: "Backend", request: "Request", like: Array
    ) -> "Implementation | Decline":
        return backend.offer(request)

    def _sum(self, x: Array, axis: int, is_pairwise: bool) -> Array:
        """Right to a few ULPs at any length. `axis` is negative, and is kept."""
        # A compiler fuses a plain sum with its terms, but holds the levels of a tree in memory.
        if is_pairwise and x.shape[axis] != 1 and self.is_traced([x]):
            return self.namespace.sum(x, axis=axis, keepdims=True)
        return tree_sum(self.namespace, x, axis)

    def _submit(self, engine: "Engine", job: "Job") -> "Sequence[Array] | Decline":
        """Have `engine` run the job, or parts of it."""
        return engine(self, job)

    def _mapped_size(self) -> int:
        """How many arrays each array stands for here, as it does inside a vectorising map."""
        return 1

    def _checkpoint(
        self, function: Callable[..., Sequence[Array]], arrays: Sequence[Array]
    ) -> Sequence[Array]:
        """Return `function(*arrays)`, of which autodiff should save nothing but `arrays`."""
        return function(*arrays)

    def _outside_graph(
        self,
        function: Callable[..., Sequence[Array]],
        arrays: Sequence[Array],
        results: Sequence[tuple[Shape, str]],
    ) -> Sequence[Array]:
        """Return `function(*arrays)`, if possible as one node that the compiler does not read.

        `function` can be pickled. `results` has the shape and dtype of each array that it returns.
        """
        return function(*arrays)


def cast(adapter: Adapter, x: Array, dtype: str) -> Array:
    """`x` in the named dtype; `x` itself if it has it."""
    if adapter.dtype_name(x) == dtype:
        return x
    with adapter.isolated(x):
        return adapter.namespace.astype(x, adapter.dtype(dtype))


def reshape(adapter: Adapter, x: Array, shape: Shape) -> Array:
    """`x` in this shape; `x` itself if it has it."""
    if x.ndim == len(shape) and x.shape == shape:
        return x
    with adapter.isolated(x):  # it may copy
        return adapter.namespace.reshape(x, shape)
