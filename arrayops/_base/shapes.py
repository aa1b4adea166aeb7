"""Arithmetic on shapes. Sizes are only compared, so a compiler's symbolic sizes work too."""

from collections.abc import Mapping
from typing import Any

from arrayops._base.sizes import UnknownSize
from arrayops._base.typing import Shape


def is_traced_size(size: Any) -> bool:
    """Whether a size is a tensor, as under `torch.jit.trace`.

    Arithmetic on it is recorded. A branch on it is not, though a later call may have any size.
    """
    return type(size) is not int and hasattr(size, "requires_grad")


def is_one(size: Any) -> bool:
    """Whether a size is 1 in every call, and not just in the one that is being traced."""
    return bool(size == 1 if type(size) is int else not is_traced_size(size) and size == 1)


def padded(shape: Shape, ndim: int) -> Shape:
    """`shape` with leading ones, up to `ndim` axes."""
    return (1,) * (ndim - len(shape)) + tuple(shape)


def collapsed(shape: Shape, axes: tuple[int, ...]) -> Shape:
    """`shape` with a one for each of `axes`, which count from the end."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape, -len(shape))])


def without(shape: Shape, axes: tuple[int, ...]) -> Shape:
    """`shape` less `axes`, which count from the end."""
    return tuple([size for axis, size in enumerate(shape, -len(shape)) if axis not in axes])


def resized(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with this size for `axis`, which counts from the end."""
    return (*shape[:axis], size, *shape[len(shape) + axis + 1 :])


def along(axis: int, start: int, stop: int, step: int = 1) -> tuple[Any, ...]:
    """The index that slices `axis`, which counts from the end."""
    return (..., slice(start, stop, step), *[slice(None)] * (-1 - axis))


def fits_in(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to `target` without enlarging it."""
    return len(shape) <= len(target) and all(
        size == 1 or size == wanted for size, wanted in zip(shape[::-1], target[::-1], strict=False)
    )


def check_fit(shapes: Mapping[str, Shape], data: Shape) -> None:
    """Refuse any named shape that would enlarge the data when broadcast with it."""
    for name, shape in shapes.items():
        if not fits_in(shape, data):
            raise ValueError(
                f"{name} has shape {shape}; give it one that broadcasts to the data's, {data}"
            )


def broadcast(shapes: Mapping[str, Shape]) -> Shape:
    """The shape that these broadcast to. If there is none, the error names each."""
    if len(shapes) == 1:
        return tuple(*shapes.values())
    ndim = max(map(len, shapes.values()))
    result: list[Any] = [1] * ndim
    for shape in shapes.values():
        for axis, size in enumerate(shape, ndim - len(shape)):
            known = result[axis]
            if size is known:
                continue
            if known != 1 and size != 1 and size != known:
                listed = ", ".join(f"{name} {tuple(each)}" for name, each in shapes.items())
                raise ValueError(
                    f"the shapes of {listed} do not broadcast; make their sizes equal or 1"
                )
            if isinstance(known, UnknownSize):
                result[axis] = known.broadcast_with(size)
            elif is_one(known):
                result[axis] = size
            elif is_traced_size(known) and not is_one(size):
                result[axis] = known + (known == 1) * (size - 1)
    return tuple(result)
