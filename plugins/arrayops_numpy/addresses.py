"""Lets the kit's drivers copy a strided array to a device, and detect overlap there."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from arrayops.plugin import Array, Shape


def span_of(values: Array) -> tuple[Array, int]:
    """A copy of the bytes that an array spans, and the offset of its first element in them."""
    if values.size == 0:
        return np.zeros(0, np.uint8), 0
    start, end = byte_bounds(values)
    return at_address(start, (end - start,), (1,), 1).copy(), values.ctypes.data - start


def at_address(address: int, shape: Shape, strides: Shape, item_size: int) -> Array:
    """A NumPy view of any address. A view of device memory may only be tested for overlap."""
    interface: dict[str, Any] = {"data": (address or 1, True), "shape": shape, "strides": strides}
    interface |= {"typestr": np.dtype(f"u{item_size}").str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
