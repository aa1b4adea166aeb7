"""Cases with mixed dtypes.

Only the data arrays, `dtype=` and autocast decide the result's dtype. A gradient has the dtype of
its argument.
"""

import inspect
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from arrayops.conformance._cases.case import Case
from arrayops.conformance._cases.catalogue import OpUnderTest
from arrayops.conformance._library import Library
from arrayops.conformance._reference.formats import FLOAT32, FORMATS, Array, Format

_OTHER_RESULT = {
    "float64": "float32",
    "float32": "float64",
    "float16": "bfloat16",
    "bfloat16": "float32",
}


def cases(library: Library, op_under_test: OpUnderTest, format: Format) -> Iterator[Case]:
    case = next(op_under_test.inputs.samples(format))
    yield case
    first, *other_data = op_under_test.data_names
    other_formats = [other for other in library.formats if other != format]

    if op_under_test.user_function is None:
        yield from _with_other_results(library, op_under_test, case)

    if format == library.default_format:
        for dtype in ("int64", "uint8", "bool"):
            data = {name: _whole(case.arguments[name], dtype) for name in op_under_test.data_names}
            yield replace(case.varied(f"{dtype} data", **data), order=0)

    for name in other_data:
        yield case.varied(f"integer {first}", **{first: _whole(case.arguments[first], "int64")})
        for other in other_formats:
            mixed = case.varied(f"{other.name} {name}", **{name: other.round(case.arguments[name])})
            yield replace(mixed, format=_promote(format, other))

    if (labels := case.arguments.get("target")) is not None and labels.dtype.kind == "i":
        for dtype in ("uint8", "int32"):
            yield case.varied(f"{dtype} labels", target=labels.astype(dtype))
        yield case.varied("labels as a list", target=labels.tolist())

    for name in case.wrt:
        if name not in op_under_test.data_names:
            values = case.arguments[name]
            for other in other_formats:
                yield case.varied(f"{other.name} {name}", **{name: other.round(values)})
            yield case.varied(f"{name} as a list", **{name: values.astype(np.float64).tolist()})
            scalar = np.float64(0.75 if name == "target" else 1.25)  # a target is a probability
            yield case.varied(f"{name} as a NumPy scalar", **{name: scalar})


def _with_other_results(library: Library, op_under_test: OpUnderTest, case: Case) -> Iterator[Case]:
    result = FORMATS[_OTHER_RESULT[case.format.name]]
    if result in library.formats and not op_under_test.is_backward:
        yield replace(case.varied(f"dtype={result.name}", dtype=result.name), format=result)
    if library.has_autocast and case.format.is_half:
        is_loss = "reduction" in inspect.signature(op_under_test.function).parameters
        format = FLOAT32 if is_loss else case.format
        yield replace(case.varied("under autocast"), format=format, is_autocast=True)


def _whole(values: Array, dtype: str) -> Array:
    return np.asarray(np.rint(np.abs(values.astype(np.float64))).astype(dtype))


def _promote(first: Format, second: Format) -> Format:
    if first.is_half and second.is_half:
        return FLOAT32
    return max(first, second, key=lambda format: format.precision)
