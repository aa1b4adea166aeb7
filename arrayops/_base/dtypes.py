"""The rules of the four floating-point dtypes. Inside arrayops, a dtype is its name."""

from collections.abc import Collection

WORKING_DTYPE = {
    "float64": "float64",
    "float32": "float32",
    "float16": "float32",
    "bfloat16": "float32",
}
"""The dtype in which input of each dtype is computed."""

SMALLEST_NORMAL = {"float32": 2.0**-126, "float64": 2.0**-1022}
EPSILON = {"float32": 2.0**-23, "float64": 2.0**-52}
LARGEST = {"float32": (2 - 2.0**-23) * 2.0**127, "float64": (2 - 2.0**-52) * 2.0**1023}

ITEM_SIZE = {
    "bool": 1,
    "int32": 4,
    "int64": 8,
    "bfloat16": 2,
    "float16": 2,
    "float32": 4,
    "float64": 8,
}
"""Bytes for each element, in the dtypes that a kernel takes."""


def promote(dtypes: Collection[str]) -> str:
    """The narrowest float that holds every one of these."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    return "float64" if "float64" in distinct else "float32"


def working_dtype(*dtypes: str) -> str:
    """The dtype in which to compute, given those of the data and of the result."""
    return WORKING_DTYPE[promote(dtypes)]
