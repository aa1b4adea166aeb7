"""What arrayops needs to know about an array library."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import array_api_compat
import numpy as np

from arrayops._backends.compiler import Compiler
from arrayops._backends.execution import Execution
from arrayops._backends.memory import Memory
from arrayops._backends.namespace import Namespace
from arrayops._base.dtypes import WORKING_DTYPE
from arrayops._base.forks import cached_property
from arrayops._base.typing import Array, Shape


class Buffer(NamedTuple):
    """Where an array's elements lie. Strides are in bytes."""

    address: int
    strides: tuple[int, ...]


class Differentiable(Protocol):
    """An op with its options fixed, as a function of its array arguments. It holds no array.

    Its value is one array, or a tuple in which only the first has a derivative. To map it over a
    batch, give the first array a leading axis, and each other array that axis or one of size 1.
    Adapters use this protocol and never implement it, so it may gain members.
    """

    @property
    def has_derivative(self) -> Sequence[bool]:
        """For each array, whether it has a derivative. Masks, labels and options have none."""

    def value(self, arrays: Sequence[Array]) -> Any:
        """The op's result."""

    def forward(
        self, arrays: Sequence[Array], wanted: Sequence[bool]
    ) -> tuple[Any, Sequence[Array]]:
        """The op's result, and statistics that make a later `vjp` with this `wanted` faster."""

    def vjp(
        self,
        arrays: Sequence[Array],
        grad: Array,
        wanted: Sequence[bool],
        statistics: Sequence[Array] = (),
    ) -> list[Array | None]:
        """For each array its gradient, or None where it is not wanted or has none."""

    def jvp(self, arrays: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
        """The result's tangent. A tangent of None is zero."""


class Adapter:
    """Teaches arrayops one array library.

    As it stands it serves any eager Array API library. Subclass it to add autodiff or buffers.
    """

    inaccurate_functions: Collection[str] = ()
    """Those of exp, expm1, log, log1p, tanh and sum that arrayops should replace with its own."""

    def __init__(self, name: str, namespace: Any) -> None:
        self.name = name
        self.namespace = namespace

    # Arrays

    def array_held_by(self, x: Any) -> Array:
        """For a container such as a Keras Variable, the array in it. That has its own adapter."""
        return x

    def accept(self, x: Array) -> Array:
        """Return an argument in the library's plain form, or raise TypeError saying what it is."""
        return x

    def deliver(self, result: Array) -> Array:
        """Return a result in the form that the library's users expect."""
        return result

    def device(self, x: Array) -> str:
        """The name of an array's device. It is "cpu" if the array does not say."""
        return "cpu" if (device := _device_of(x)) is None else str(device)

    def placement(self, x: Array) -> Any:
        """The `device=` argument that puts a new array beside `x`, or None to pass none."""
        return _device_of(x)

    def is_writable(self, x: Array) -> bool:
        """Whether `x[...] = values` works, and gives each element its own value."""
        return bool(array_api_compat.is_writeable_array(x))

    # Dtypes

    def dtype(self, name: str) -> Any:
        """The library's dtype of this name."""
        if name == "bool" and not hasattr(self.namespace, name):
            name = "bool_"
        return getattr(self.namespace, name)

    def dtype_name(self, x: Array) -> str:
        """One of the four floats' names, "bool", "integer", or any name for another dtype."""
        for name in (*WORKING_DTYPE, "bool", "bool_"):
            if hasattr(self.namespace, name) and x.dtype == self.dtype(name.rstrip("_")):
                return name.rstrip("_")
        return "integer" if self.core_xp.isdtype(x.dtype, "integral") else str(x.dtype)

    def default_float(self) -> str:
        """The name of the dtype that integer input gives."""
        return self.dtype_name(self.core_xp.asarray(0.0))

    # Execution

    def isolated(self, like: Array) -> AbstractContextManager[Any]:
        """A context in which work on `like` is not affected by the caller's settings.

        Examples are floating-point warnings, autocast, and a different current device.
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

    # Optional parts. They are provisional, and may change in any release.

    @cached_property
    def core_xp(self) -> Any:
        return Namespace(self)

    @cached_property
    def memory_part(self) -> Memory:
        return Memory(self)

    @cached_property
    def execution_part(self) -> Execution:
        return Execution(self)

    @cached_property
    def compiler_part(self) -> Compiler:
        return Compiler(self)


def _device_of(x: Array) -> Any:
    return array_api_compat.device(x) if hasattr(x, "device") else None


def cast(adapter: Adapter, x: Array, dtype: str) -> Array:
    """`x` in the named dtype. If it has that dtype already, it is not copied."""
    if adapter.dtype_name(x) == dtype:
        return x
    with adapter.isolated(x):
        return adapter.core_xp.astype(x, adapter.dtype(dtype))


def reshape(adapter: Adapter, x: Array, shape: Shape) -> Array:
    """`x` in this shape."""
    if x.ndim == len(shape) and tuple(x.shape) == shape:
        return x
    with adapter.isolated(x):  # reshaping may copy, which must happen on the device of x
        return adapter.core_xp.reshape(x, shape)
