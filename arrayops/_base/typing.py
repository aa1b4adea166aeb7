"""Type aliases.

The modules of the public functions postpone their annotations, so that `help` shows these names
and not what they stand for.
"""

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""An array of any library, or a stand-in for one while a formula is traced."""
Shape: TypeAlias = tuple[int, ...]
Arguments: TypeAlias = dict[str, Any]
"""Values by the name of their parameter."""


class AnyArray(Protocol):
    """An array of any library."""

    @property
    def dtype(self) -> Any: ...

    @property
    def shape(self) -> Any: ...


# A call on numbers and lists alone has no array type, so its result defaults to Any.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    ArrayT = TypeVar("ArrayT", bound=AnyArray, default=Any)
else:
    from typing import TypeVar

    ArrayT = TypeVar("ArrayT", bound=AnyArray)

Data: TypeAlias = ArrayT | float | np.generic | list[Any] | tuple[Any, ...]
"""An op's first argument, which gives the result its type.

Later arguments are `ArrayLike`, since mypy would join two kinds of ndarray to `AnyArray`.
"""
ArrayLike: TypeAlias = AnyArray | float | list[Any] | tuple[Any, ...]
Axis: TypeAlias = int | tuple[int, ...] | None
DType: TypeAlias = Any
"""A float dtype of the array's library, or its name, or None."""
