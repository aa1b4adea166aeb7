"""The functions that the core calls: an adapter's namespace, with its gaps filled or named."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import mul
from typing import Any

from arrayops._backends.functions import OWN_FUNCTIONS, Broadcast, OwnFunction
from arrayops._base.dtypes import WORKING_DTYPE
from arrayops._base.shapes import is_one, padded
from arrayops._base.sizes import UnknownSize, is_unknown, size_needed
from arrayops._base.typing import Array

_CREATING = ("arange", "asarray", "empty", "full", "zeros")
_SHORT_SUM = 32  # terms; adding so few in any order costs no more than a few ULPs


class MissingFunction(TypeError, AttributeError):
    """The namespace lacks a function that this call needs."""


class Namespace:
    """An adapter's functions, which also take `device=None` and shapes with unknown sizes."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        for name in adapter.inaccurate_functions:
            if name in OWN_FUNCTIONS:
                setattr(self, name, OwnFunction(adapter, name))
            elif name != "sum":
                raise ValueError(
                    f"the adapter {adapter.name!r} has {name!r} among its inaccurate_functions; "
                    f"choose from {', '.join(OWN_FUNCTIONS)}, sum"
                )

    def sums_badly(self, size: Any) -> bool:
        """Whether the library's own sum of this many terms would break our bounds."""
        is_long = isinstance(size, int) and size > _SHORT_SUM
        return is_long and "sum" in self._adapter.inaccurate_functions

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pickle asks for these before there is an adapter
            raise AttributeError(name)
        function = self.of_library(name)
        return partial(_create, function) if name in _CREATING else function

    def of_library(self, name: str) -> Any:
        if (function := getattr(self._adapter.namespace, name, None)) is None:
            raise MissingFunction(
                f"this call needs the function {name}, which the namespace of "
                f"{self._adapter.name} lacks; convert the arrays, or write an adapter that has it"
            )
        return function

    def reshape(self, x: Array, shape: Sequence[Any]) -> Array:
        unknown_count = sum(map(is_unknown, shape))
        if unknown_count < 2:
            shape = tuple([-1 if is_unknown(n) else n for n in shape]) if unknown_count else shape
            return self.of_library("reshape")(x, shape)
        # Indexing adds and removes axes of size 1, whatever the other sizes are.
        if sum(not is_one(n) for n in x.shape) != sum(not is_one(n) for n in shape):
            raise size_needed("more than one axis")
        x = x[tuple([0 if is_one(n) else slice(None) for n in x.shape])]
        return x[tuple([None if is_one(n) else slice(None) for n in shape])]

    def broadcast_to(self, x: Array, shape: tuple[Any, ...]) -> Array:
        """With unknown sizes, `x` must hold floats."""
        if not any(map(is_unknown, (*shape, *x.shape))):
            return self.of_library("broadcast_to")(self.stretched(x, shape), shape)
        known = tuple([1 if is_unknown(size) else size for size in shape])
        own, device = padded(x.shape, len(shape)), self._adapter.placement(x)
        ones = self.full(known, 1.0, dtype=x.dtype, device=device)
        for axis, size in enumerate(shape, -len(shape)):
            if isinstance(size, UnknownSize) and size.axes:
                ones = ones * self.astype(self._ones_along(size, axis), x.dtype)
            elif is_unknown(size) and is_one(own[axis]):
                raise size_needed("more than one axis")
        return x * ones

    def stretched(self, x: Array, shape: tuple[Any, ...]) -> Array:
        """`x`, broadcast along each axis whose gradient the library's autodiff would sum badly."""
        sizes = {
            axis: size
            for axis, size in enumerate(shape, -len(shape))
            if self.sums_badly(size) and (axis < -x.ndim or x.shape[axis] == 1)
        }
        adapter = self._adapter
        if not sizes or adapter.dtype_name(x) not in WORKING_DTYPE or None in tuple(x.shape):
            return x
        x = x if x.ndim == len(shape) else self.reshape(x, padded(x.shape, len(shape)))
        return Broadcast(adapter, sizes)(x)

    def count(self, size: UnknownSize) -> Array:
        """The size, as an array with no axes."""
        return self.sum(self._ones_along(size, -1))

    def positions(self, size: UnknownSize) -> Array:
        """0, 1, 2 and so on, in int64."""
        counts = self.cumulative_sum(self._ones_along(size, -1))
        return self.astype(counts, self._adapter.dtype("int64")) - 1

    def _ones_along(self, size: UnknownSize, axis: int) -> Array:
        """This many integer ones, along an axis that counts from the end."""
        int32, vectors = self._adapter.dtype("int32"), []
        for x, own in size.axes.values():
            # Another axis may turn out to be empty, so it is summed over and not indexed.
            edge = x[tuple([slice(None) if i == own else slice(0, 1) for i in range(x.ndim)])]
            zeros = self.astype(self.zeros_like(edge), int32)
            others = tuple([i for i in range(x.ndim) if i != own])
            vectors.append((self.sum(zeros, axis=others) if others else zeros) + 1)
        return self.reshape(reduce(mul, vectors), (-1, *[1] * (-1 - axis)))


def _create(function: Callable[..., Array], *args: Any, device: Any = None, **options: Any) -> Any:
    if device is not None:
        options["device"] = device
    return function(*args, **options)
