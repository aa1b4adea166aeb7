"""One call to check, described in NumPy arrays so that it serves every library."""

import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from arrayops.conformance._reference.arithmetic import PERIOD
from arrayops.conformance._reference.formats import FORMATS, Array, Format, is_float_array

Layout = Callable[[Array], Array]


class Sweep(NamedTuple):
    """What changes along the first axis of a case's arrays, and its value at each index."""

    label: str
    values: Array


@dataclass(frozen=True)
class Case:
    name: str
    format: Format
    """The format of the result."""
    arguments: dict[str, Any]
    """The arguments by name. Derivatives are checked with respect to every floating-point array."""
    order: int = 2
    """The highest derivative to check."""
    direction: Array | None = None
    """The cotangent, and the tangent of each argument with the same shape. None draws them."""
    direction_size: float = 1.0
    """Random tangents and cotangents have magnitudes from a sixteenth of this up to this."""
    features: int = 1
    has_subnormal_steps: bool = False
    """Whether an intermediate square or difference is subnormal. Some libraries flush those."""
    copies: int = 1
    """The op sees each axis of length `PERIOD` tiled this many times."""
    layout: Layout = np.copy
    """Makes the fresh array that the op sees."""
    is_autocast: bool = False
    sweep: Sweep | None = None

    @property
    def wrt(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.arguments.items() if is_float_array(value))

    def with_options(self, options: dict[str, Any]) -> Self:
        return replace(self, arguments=self.arguments | options)

    def varied(self, how: str, **arguments: Any) -> Self:
        return replace(self.with_options(arguments), name=f"{self.name}, {how}")

    def without_subnormals(self, formats: Collection[Format]) -> Self:
        """Replace subnormal inputs with 0, if their working format is one of `formats`."""

        def flushed(value: Any) -> Any:
            if not is_float_array(value):
                return value
            working = FORMATS[value.dtype.name].working
            is_lost = (np.abs(value.astype(working.dtype)) < working.tiny) & (working in formats)
            return np.where(is_lost, value * 0, value)

        arguments = {name: flushed(value) for name, value in self.arguments.items()}
        return replace(self, arguments=arguments, direction=flushed(self.direction))

    def full_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(length * self.copies if length == PERIOD else length for length in shape)

    def in_memory(self, values: Array) -> Array:
        """A fresh array of ``values``, tiled and laid out as the op is to see it."""
        tiles = [self.copies if length == PERIOD else 1 for length in values.shape]
        return self.laid_out(np.tile(values, tiles))

    def laid_out(self, values: Array) -> Array:
        return self.layout(values) if values.ndim else values

    def draw_direction(self, label: str, shape: tuple[int, ...], format: Format) -> Array:
        if self.direction is not None and self.direction.shape == shape:
            return format.round(self.direction)
        random = seeded(f"{self.name} {label}")
        sizes = random.uniform(self.direction_size / 16, self.direction_size, shape)
        return format.round(sizes * random.choice([-1, 1], shape))


def seeded(label: str) -> np.random.RandomState:
    """A generator seeded by `label`. `RandomState` gives the same stream in every NumPy version."""
    return np.random.RandomState(zlib.crc32(label.encode()))
