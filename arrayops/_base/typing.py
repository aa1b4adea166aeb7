"""The types in the public functions' signatures. Inside, an array is `Any`.

Their modules postpone annotations, so that `help` shows these names and not what they stand for.
"""

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np


class AnyArray(Protocol):
    """An array of any library."""

    @property
    def dtype(self) -> Any: ...

    @property
    def shape(self) -> Any: ...


# Numbers and lists alone fix no array type, and a result that has none is not checked.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    ArrayT = TypeVar("ArrayT", bound=AnyArray, default=Any)
else:
    from typing import TypeVar

    ArrayT = TypeVar("ArrayT", bound=AnyArray)

Data: TypeAlias = ArrayT | float | np.generic | list[Any] | tuple[Any, ...]
"""The first argument. With a second, mypy would join two kinds of ndarray to `AnyArray`."""
ArrayLike: TypeAlias = AnyArray | float | list[Any] | tuple[Any, ...]
Axis: TypeAlias = int | tuple[int, ...] | None
