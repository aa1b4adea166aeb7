"""What an engine of compiled kernels implements. It sees layouts and addresses, but no array."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from arrayops._base.dtypes import ITEM_SIZE
from arrayops._base.errors import Decline
from arrayops._base.typing import Shape
from arrayops._program.program import Program


class Layout(NamedTuple):
    """How an array lies in memory. Strides are in bytes."""

    dtype: str
    shape: Shape
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, dtype: str, shape: Shape, order: Sequence[int] | None = None) -> "Layout":
        """A layout with no gaps. `order` has the axes from slowest to fastest; by default, C's."""
        strides, step = [0] * len(shape), ITEM_SIZE[dtype]
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * (shape[axis] or 1)
        return cls(dtype, shape, tuple(strides))

    @property
    def order(self) -> list[int]:
        """The axes from slowest to fastest in memory. An axis of size 1 keeps its place."""
        order, steps = [*range(len(self.shape))], [*map(abs, self.strides)]
        if steps == sorted(steps)[::-1]:
            return order
        moving = [axis for axis in order if self.shape[axis] > 1]
        for place, axis in zip(moving, sorted(moving, key=lambda i: -steps[i]), strict=True):
            order[place] = axis
        return order

    @property
    def overlaps_itself(self) -> bool:
        """Whether two elements may share an address, as in a broadcast array."""
        reach = 0
        for step, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and step <= reach:
                return 0 not in self.shape
            reach += step * (size - 1)
        return False


class OpenMP(NamedTuple):
    """A library's team of CPU threads."""

    parallel: int
    """The address of the library's `GOMP_parallel`."""
    size: int
    """Asking for a team of any other size would end threads or start new ones."""


class Threads(Protocol):
    """An array library's settings for work on the CPU."""

    def thread_count(self) -> int | None: ...

    def openmp(self) -> OpenMP | None: ...


class XlaCall(NamedTuple):
    """A plan as a custom call of XLA's on the CPU.

    The call's operands are the plan's inputs and then its numbers, as the bytes of doubles. Its
    results are the plan's outputs and then the workspace. Its one attribute is `words`.
    """

    handler: int
    """The address of an `XLA_FFI_Handler`, which is the same for every plan of an engine."""
    api_version: tuple[int, int]
    """The version of XLA's interface that the handler is written for."""
    words: tuple[int, ...]
    """They hold no address, so a compiled program may be kept for another process."""
    workspace_bytes: int


class Plan(Protocol):
    """Every launch that a program takes, for inputs of given layouts."""

    @property
    def outputs(self) -> Sequence[Layout]: ...

    @property
    def workspace_bytes(self) -> int:
        """The memory that the launches need for whatever is neither an input nor an output."""

    def run(
        self, addresses: Sequence[int], numbers: Sequence[float], stream: int | Threads | None
    ) -> Decline | None:
        """Fill the outputs.

        `addresses` are those of the inputs, the outputs and, if there is one, the workspace.
        `numbers` are the program's, flattened. `stream` is a CUDA stream, or `Threads` on the CPU.
        """

    def for_xla(self) -> XlaCall | None:
        """The plan in a form that runs without Python, if the engine has one."""

    def resized(self, layouts: Sequence[Layout]) -> "Plan | None":
        """The plan for inputs that differ only in sizes above 1, or None to compile it afresh.

        It must compute exactly what a fresh one would. Sizes that were equal are equal again.
        """


class Engine(ABC):
    """A backend returns one of these from `arrayops_implementation` to serve any op."""

    @abstractmethod
    def compile(self, program: Program, layouts: Sequence[Layout]) -> Plan | Decline: ...
