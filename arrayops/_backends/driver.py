"""What the conformance kit needs to know about an array library."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from arrayops._backends.capabilities import KnownFailure
from arrayops._base.typing import Array

Arrays: TypeAlias = Sequence[Array]
Function: TypeAlias = Callable[..., Arrays]
"""Takes arrays by position, and returns a sequence of arrays."""


class Driver:
    """Lets the conformance kit make, read, compile and differentiate one library's arrays.

    As it stands it serves an Array API library on the CPU that has no autodiff. The kit reports a
    mode of autodiff as not checked unless a subclass overrides its method.
    """

    dtypes: Collection[str] = ("float64", "float32")
    """It may add "float16" and "bfloat16". On the host, the latter is that of ml_dtypes."""
    flushed_dtypes: Collection[str] = ()
    """Those of float32 and float64 in which the library takes subnormal numbers for 0."""
    layouts: Collection[str] = (
        "transposed",
        "sliced",
        "negative strides",
        "zero strides",
        "read-only",
    )
    """The kinds of NumPy array whose layout `wrap` keeps. The only other is "big-endian"."""
    nestings: Collection[str] = (
        "reverse over reverse",
        "forward over reverse",
        "reverse over forward",
        "forward over forward",
    )
    """The ways in which the library can take a second derivative, if it has those modes."""
    takes_out = True
    """Whether its arrays can be written."""
    known_failures: Collection[KnownFailure] = ()

    def __init__(self, namespace: Any) -> None:
        self.namespace = namespace

    # Arrays

    def wrap(self, values: Any) -> Any:
        """An array with the values and dtype of a NumPy array. It may share their memory."""
        return self.namespace.asarray(values)

    def read(self, x: Any) -> Any:
        """A NumPy array with the values and dtype of `x`."""
        return np.from_dlpack(x)

    def result_type(self, ndim: int) -> type:
        """The type of a result that has this many axes."""
        return type(self.wrap(np.zeros(1, np.float32)))

    def shares_memory(self, first: Any, second: Any) -> bool:
        """Whether writing to one array could change the other."""
        return self.takes_out and bool(np.shares_memory(self.read(first), self.read(second)))

    def memory_of(self, x: Any) -> object:
        """An object that lives as long as the memory of `x` does, to watch by weak reference."""
        return x

    # Settings

    def context(self, dtypes: Collection[str]) -> AbstractContextManager[Any]:
        """The context in which to run one case, whose floats have these dtypes."""
        return nullcontext()

    def autocast(self) -> AbstractContextManager[Any]:
        """A context of mixed precision, in which a loss of 16-bit logits must be float32."""
        raise NotImplementedError

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a function that takes one dict of arrays. By default it is left as it is."""
        return function

    # Autodiff. Each of these may be called from inside a function that another one was given.

    def vjp(self, function: Function, primals: Arrays) -> tuple[Arrays, Function]:
        """Reverse mode: the results, and a function from their cotangents to the gradients.

        That function may be called twice. It gives zeros for a primal that no result depends on.
        """
        raise NotImplementedError

    def jvp(self, function: Function, primals: Arrays, tangents: Arrays) -> Arrays:
        """Forward mode: the tangent of each result."""
        raise NotImplementedError

    def nested_jvp(self, function: Function, primals: Arrays, tangents: Arrays) -> Arrays:
        """Forward mode that can run inside itself, if `jvp` cannot."""
        return self.jvp(function, primals, tangents)

    # The lines that repeat a failure. They follow an import of the namespace by its `__name__`.

    def source(self, entries: str, dtype: str) -> str | None:
        """Python source for an array, given the source of a nested list. None prints no lines."""
        name = getattr(self.namespace, "__name__", None)
        owner = "ml_dtypes" if dtype == "bfloat16" else name
        return name and f"{name}.asarray({entries}, dtype={owner}.{dtype})"

    def gradient_source(self, call: str, name: str) -> list[str] | None:
        """Lines that set `result` to the gradient of `call` in `name`, given `cotangent`."""
        return None
