"""The interface through which the checks use an array library, and its NumPy version."""

import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np

from arrayops.conformance._cases.case import Case
from arrayops.conformance._reference.formats import (
    FLOAT32,
    FLOAT64,
    FORMATS,
    Array,
    Format,
)

Native = Any
"""An array of the library under test."""
Natives = Sequence[Native]
Shape = tuple[int, ...]
Function = Callable[..., Natives]


class Autodiff(Protocol):
    """A library's own differentiation of a function from arrays to arrays. The modes compose."""

    def reverse(self, function: Function, primals: Natives, cotangents: Natives) -> Natives: ...

    def forward(self, function: Function, primals: Natives, tangents: Natives) -> Natives: ...

    def nested_forward(self, function: Function, primals: Natives, tangents: Natives) -> Natives:
        """Forward mode that can run inside itself."""

    def record(self, function: Function, primals: Natives) -> tuple[Natives, Function]:
        """The results, and a function from their cotangents to the gradients."""


class Library:
    """Any Array API library on the CPU, by the name of its module."""

    formats: tuple[Format, ...] = (FLOAT64, FLOAT32)
    default_format = FLOAT64
    missing_layouts: tuple[str, ...] = ("big-endian",)
    flushed_formats: tuple[Format, ...] = ()
    """The formats in which the library flushes subnormal inputs and intermediates to 0."""
    takes_out = True
    has_autocast = False
    autodiff: Autodiff | None = None

    def __init__(self, name: str) -> None:
        if not all(map(str.isidentifier, name.split("."))):
            raise ValueError(f"{name!r} is no module's name; name an array library")
        self.xp = importlib.import_module(name)
        if not hasattr(self.xp, "asarray"):
            raise ValueError(f"{name!r} is no array namespace; name the module that has asarray")

    def set_up_for(self, case: Case) -> AbstractContextManager[object]:
        return nullcontext()

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile `function`, which takes a dict of arrays. By default it is returned unchanged."""
        return function

    def wrap(self, values: Array) -> Native:
        """An array with the values, dtype and strides of ``values``. It may share their memory."""
        return self.xp.asarray(values)

    def read(self, array: Native) -> Array:
        return np.from_dlpack(array)

    def source(self, entries: str, dtype: str) -> str:
        """Python source for an array, given the source for its entries."""
        name = self.xp.__name__
        owner = "ml_dtypes" if dtype == "bfloat16" else name
        return f"{name}.asarray({entries}, dtype={owner}.{dtype})"

    def gradient_source(self, call: str, name: str) -> list[str]:
        """Python source that sets `result` to the native gradient of `call` in `name`."""
        raise NotImplementedError

    def result_type(self, ndim: int) -> type:
        return type(self.wrap(np.zeros(1)))

    def shares_memory(self, first: Native, second: Native) -> bool:
        return np.shares_memory(self.read(first), self.read(second))

    def memory_of(self, array: Native) -> object:
        """An object that lives as long as the array's memory does, to watch by weak reference."""
        return array


class NumPy(Library):
    formats = tuple(FORMATS.values())
    missing_layouts = ()

    def read(self, array: Native) -> Array:
        return np.asarray(array)

    def result_type(self, ndim: int) -> type:
        return np.ndarray if ndim else np.generic

    def memory_of(self, array: Native) -> object:
        while isinstance(array.base, np.ndarray):
            array = array.base
        return array
