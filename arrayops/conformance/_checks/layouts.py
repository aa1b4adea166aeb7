"""Cases with unusual shapes and memory layouts. The layouts also apply to cotangents."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from arrayops.conformance._cases.case import Case, Layout
from arrayops.conformance._cases.catalogue import OpUnderTest
from arrayops.conformance._library import Library
from arrayops.conformance._reference.formats import BFLOAT16, Array, Format


def cases(library: Library, op_under_test: OpUnderTest, format: Format) -> Iterator[Case]:
    yield from op_under_test.inputs.odd_shapes(format)
    for name, layout in _LAYOUTS.items():
        if name in library.driver.layouts:
            for case in islice(op_under_test.inputs.samples(format), 2):
                yield replace(case.varied(name), layout=layout)


def sliced_case(op_under_test: OpUnderTest, format: Format) -> Case:
    return replace(next(op_under_test.inputs.samples(format)).varied("sliced"), layout=_sliced)


def read_only(values: Array) -> Array:
    frozen = values.copy()
    frozen.flags.writeable = False
    return frozen


def _transposed(values: Array) -> Array:
    return values.T.copy().T


def _sliced(values: Array) -> Array:
    """Every other entry of a larger array, along each axis, starting past its first byte."""
    larger = np.full([2 * length + 1 for length in values.shape], 99).astype(values.dtype)
    view = larger[(slice(1, None, 2),) * values.ndim]
    view[...] = values
    return view


def _negative_strides(values: Array) -> Array:
    return np.flip(np.flip(values).copy())


def _zero_strides(values: Array) -> Array:
    """Repeat the first slice with a stride of 0. The reference sees the same repeated values."""
    first = values[:1].copy()
    return np.lib.stride_tricks.as_strided(first, values.shape, (0, *first.strides[1:]))


def _big_endian(values: Array) -> Array:
    if values.dtype == BFLOAT16.dtype:  # bfloat16 supports only the native byte order.
        return values.copy()
    return values.astype(values.dtype.newbyteorder(">"))


_LAYOUTS: dict[str, Layout] = {
    "transposed": _transposed,
    "sliced": _sliced,
    "negative strides": _negative_strides,
    "zero strides": _zero_strides,
    "big-endian": _big_endian,
}
