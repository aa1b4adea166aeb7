"""Checks of the arguments that are not arrays. Each returns the argument's plain form."""

import operator
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from arrayops._base.dtypes import LARGEST, SMALLEST_NORMAL

Check: TypeAlias = Callable[[str, Any, str], Any]
"""Takes the parameter's name, its value and the working dtype."""


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, float | int | Real):
        raise TypeError(f"{name} is a {type(value).__name__}; pass a Python number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float; pass a smaller number") from None


def finite(name: str, value: Any, dtype: str) -> float:
    result = number(name, value)
    if not abs(result) <= LARGEST[dtype]:
        raise ValueError(f"{name} is {result}; pass a number that is finite in {dtype}")
    return result


def positive(name: str, value: Any, dtype: str) -> float:
    result = number(name, value)
    least = SMALLEST_NORMAL[dtype]
    if not least <= result <= 1 / least:  # its reciprocal must be a normal number too
        raise ValueError(
            f"{name} is {result}; pass a positive, finite number "
            f"(from {least:.2g} to {1 / least:.2g} in {dtype})"
        )
    return result


def positive_or_zero(name: str, value: Any, dtype: str) -> float:
    return 0.0 if number(name, value) == 0 else positive(f"{name}, unless 0,", value, dtype)


def between(least: float, most: float) -> Check:
    def check(name: str, value: Any, dtype: str) -> float:
        result = finite(name, value, dtype)
        if not least <= result <= most:
            raise ValueError(f"{name} is {result}; pass {least:g} to {most:g}")
        return result

    return check


def optional_integer(name: str, value: Any, dtype: str) -> int | None:
    return None if value is None else _integer(name, value, "an int or None")


def flag(name: str, value: Any, dtype: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} is {value!r}; pass True or False")
    return bool(value)


def count(name: str, value: Any, dtype: str) -> int:
    result = _integer(name, value, "an int")
    if result < 0:
        raise ValueError(f"{name} is {result}; pass 0 or more")
    return result


def one_of(*choices: str) -> Check:
    def check(name: str, value: Any, dtype: str) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{name} is {value!r}; pass one of {', '.join(map(repr, choices))}")
        return choices[choices.index(value)]

    return check


def axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes that `axis` names, sorted and counted from the end."""
    if axis is None:
        return tuple(range(-ndim, 0))
    span = max(ndim, 1)  # an array with no axes counts as a row of one entry
    found: list[int] = []
    for each in axis if isinstance(axis, (tuple, list)) else (axis,):
        index = _integer("axis", each, "an int, a tuple of ints or None")
        if not -span <= index < span:
            raise ValueError(
                f"axis {index} is out of range for {ndim} axes; pass {-span} to {span - 1}"
            )
        if index % span - span in found:
            raise ValueError(f"axis {axis} repeats an axis; name each once")
        found.append(index % span - span)
    return tuple(sorted(found)) if ndim else ()


def _integer(name: str, value: Any, remedy: str) -> int:
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} is {value!r}; pass {remedy}")
