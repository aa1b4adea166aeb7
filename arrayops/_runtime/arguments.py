"""Turns what a caller passed into arrays of one library, on one device, in the right dtypes."""

import math
from typing import Any

import numpy as np

from arrayops._backends.adapter import Adapter, cast
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import LARGEST, WORKING_DTYPE, promote
from arrayops._base.typing import Arguments, Array, Shape
from arrayops._definition import Op

_LITERALS = (float, int, np.generic, list, tuple, range, complex)


def convert(op: Op, given: Arguments) -> tuple[Adapter, Arguments, str]:
    """Convert the array arguments, or raise TypeError or ValueError. Options are left alone.

    Returns the library's adapter, all the arguments, and the result's dtype. A parameter that was a
    number becomes a float. The result's dtype is narrower than the data's if that was widened.
    """
    literals, arrays = {}, {}
    adapter, like = None, None
    for name in op.array_names:
        value = given[name]
        if isinstance(value, _LITERALS):
            literals[name] = _literal(name, value, name in op.labels)
        elif value is not None or name not in op.optional:
            adapter, arrays[name] = _accept(name, value, adapter, like)
            like = arrays[name]
    if adapter is None:
        like = np.empty(0)
        adapter = adapter_for(like)

    dtypes = [adapter.dtype_name(arrays[name]) for name in op.data if name in arrays]
    floats = [dtype for dtype in dtypes if dtype in WORKING_DTYPE]
    dtype = promote(floats) if floats else _dtype_without_floats(op, given, adapter, arrays)
    working = WORKING_DTYPE[dtype]
    # A number or an integer array must not be rounded to 16 bits before it is used.
    all_floats = len(floats) == len([name for name in op.data if given[name] is not None])
    data_dtype = dtype if all_floats else working

    arguments = dict(given)
    for name, value in (arrays | literals).items():
        if name in op.masks:
            arguments[name] = _mask(name, value, name in literals, adapter, like)
        elif name in op.labels and adapter_for(value).dtype_name(value) == "integer":
            arguments[name] = value if name in arrays else new_array(adapter, value, "int64", like)
        elif name in arrays:
            arguments[name] = cast(adapter, value, data_dtype if name in op.data else working)
        elif value.ndim == 0 and name in op.parameters:
            number = float(value)
            arguments[name] = number * math.inf if abs(number) > LARGEST[working] else number
        else:
            arguments[name] = new_array(adapter, value, working, like)
    return adapter, arguments, dtype


def convert_direction(name: str, value: Any, adapter: Adapter, like: Array, shape: Shape) -> Array:
    """A cotangent or tangent of this shape, in the dtype of `like` or else in the working one."""
    key = type(value) is type(like) and adapter.memory_part.key(value)
    if key and key[0] == shape and key[2:] == (adapter.memory_part.key(like) or ())[2:]:
        return value
    dtype = adapter.dtype_name(like)
    if isinstance(value, _LITERALS):
        value = new_array(adapter, _literal(name, value), WORKING_DTYPE[dtype], like)
    else:
        _, value = _accept(name, value, adapter, like)
        if adapter.dtype_name(value) != dtype:
            value = cast(adapter, value, WORKING_DTYPE[dtype])
    if value.ndim == 0:
        return adapter.namespace.broadcast_to(value, shape)
    if value.shape != shape:
        raise ValueError(f"{name} has shape {tuple(value.shape)}; give it the shape {shape}")
    return value


def check_out(out: Array, adapter: Adapter, arrays: list[Array], shape: Shape, dtype: str) -> None:
    """Refuse an `out` that cannot take a result of this shape and dtype."""
    if isinstance(out, _LITERALS):
        raise TypeError(f"out is a {type(out).__name__}; pass a writable array")
    _accept("out", out, adapter, arrays[0])
    if adapter.dtype_name(out) != dtype:
        raise TypeError(f"out has dtype {out.dtype}; give it the result's, {dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}; give it the result's, {shape}")
    if not adapter.is_writable(out):
        raise ValueError("out cannot be written; pass a writable array whose elements are distinct")
    if adapter.is_recording([out, *arrays]):
        raise ValueError(
            "out cannot be used while a derivative is recorded, or inside a transform such as "
            "vmap; leave out= away"
        )


def new_array(adapter: Adapter, values: Any, dtype: str, like: Array) -> Array:
    """Numbers from the host, as an array on the device of `like`."""
    values = np.asarray(values)
    xp = adapter.namespace
    target = {"dtype": adapter.dtype(dtype), "device": adapter.placement(like)}
    with adapter.isolated(like):
        if values.ndim == 0:  # unlike a copy from the host, this does not wait for the device
            return xp.full((), values.astype(dtype).item(), **target)
        # `tolist` drops the axes after an empty one, so the shape is restored.
        return xp.reshape(xp.asarray(values.tolist(), **target), values.shape)


def _accept(
    name: str, value: Any, expected: Adapter | None, like: Array | None
) -> tuple[Adapter, Array]:
    try:
        adapter = adapter_for(value)
    except TypeError:
        kind = type(value).__name__
        raise TypeError(f"{name} is a {kind}; pass an Array API array, list or number") from None
    try:
        array = adapter.accept(value)
    except TypeError as error:
        raise TypeError(f"{name} is {error}") from None
    _check_real(name, adapter, array)
    if expected is not None:
        if adapter.name != expected.name:
            raise TypeError(
                f"{name} is from {adapter.name} and other arguments are from {expected.name}; "
                "convert them to one library"
            )
        is_apart = like is not None and adapter.device(array) != adapter.device(like)
        if is_apart and not adapter.is_traced([array, like]):  # a tracer may not know its device
            raise ValueError(
                f"{name} is on device {adapter.device(array)} and other arguments are on "
                f"{adapter.device(like)}; move them to one device"
            )
    return adapter, array


def _check_real(name: str, adapter: Adapter, array: Array) -> None:
    dtype = adapter.dtype_name(array)
    if dtype not in WORKING_DTYPE and dtype not in ("bool", "integer"):
        raise TypeError(
            f"{name} has dtype {dtype}; convert it to real numbers in {', '.join(WORKING_DTYPE)}"
        )


def _literal(name: str, value: Any, keeps_integers: bool = False) -> Array:
    _check_items(name, value)
    try:
        array = np.asarray(float(value) if type(value) is int and not keeps_integers else value)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ValueError(f"{name} does not form an array ({error}); pass an array") from None
    _check_real(name, adapter_for(array), array)
    return array.astype(int) if keeps_integers and array.size == 0 else array


def _check_items(name: str, value: Any) -> None:
    """Refuse a list of arrays that NumPy would strip of their derivatives or masks."""
    for item in value if isinstance(value, list | tuple) else ():
        if hasattr(item, "shape") and type(item) is not np.ndarray and not np.isscalar(item):
            raise TypeError(f"{name} is a list with a {type(item).__name__}; stack it in one array")
        _check_items(name, item)


def _dtype_without_floats(op: Op, given: Arguments, adapter: Adapter, arrays: Arguments) -> str:
    """The result's dtype when no data argument is an array of floats."""
    if adapter.name == "numpy" and not any(name in arrays for name in op.data):
        # With no array among the data, NumPy scalars and lists of them keep their dtype.
        typed = [given[name] for name in op.data if isinstance(given[name], np.generic)]
        lists = [given[name] for name in op.data if isinstance(given[name], list | tuple)]
        dtypes = {adapter.dtype_name(np.asarray(each)) for each in lists or typed}
        if floats := dtypes & WORKING_DTYPE.keys():
            return promote(floats)
    return adapter.default_float()


def _mask(name: str, value: Array, is_literal: bool, adapter: Adapter, like: Array) -> Array:
    is_empty_list = is_literal and value.size == 0
    if adapter_for(value).dtype_name(value) != "bool" and not is_empty_list:
        raise TypeError(f"{name} has dtype {value.dtype}; pass booleans, with True to keep")
    return new_array(adapter, value, "bool", like) if is_literal else value
