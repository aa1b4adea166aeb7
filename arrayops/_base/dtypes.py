"""Type aliases, and the rules of the four floating-point dtypes, which go by name."""

from collections.abc import Collection
from typing import Any, TypeAlias

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Arguments: TypeAlias = dict[str, Any]

WORKING_DTYPE = {
    "float64": "float64",
    "float32": "float32",
    "float16": "float32",
    "bfloat16": "float32",
}
SMALLEST_NORMAL = {"float32": 2.0**-126, "float64": 2.0**-1022}
LARGEST = {"float32": (2 - 2.0**-23) * 2.0**127, "float64": (2 - 2.0**-52) * 2.0**1023}


def promote(dtypes: Collection[str]) -> str:
    """The narrowest float that holds every one of these."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    return "float64" if "float64" in distinct else "float32"
