"""Checks what someone else's implementation returned, before it reaches the caller."""

from collections.abc import Sequence
from typing import Any

from arrayops._backends.adapter import Adapter
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import Shape


def check_answer(
    source: str, adapter: Adapter, answer: Any, shapes: Sequence[Shape], is_tuple: bool
) -> None:
    if is_tuple and not (isinstance(answer, tuple | list) and len(answer) == len(shapes)):
        raise TypeError(f"{source} returned {answer!r}; it must return a tuple of {len(shapes)}")
    for array, shape in zip(answer if is_tuple else [answer], shapes, strict=True):
        if not hasattr(array, "shape") or adapter_for(array).name != adapter.name:
            kind = type(array).__name__
            raise TypeError(f"{source} returned a {kind}; it must return a {adapter.name} array")
        if tuple(array.shape) != shape:
            raise ValueError(f"{source} returned shape {tuple(array.shape)}; it must be {shape}")
