"""Turns what a caller passed into arrays of one library, on one device, in the right dtypes."""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from arrayops._backends.adapter import Adapter, cast
from arrayops._backends.registry import adapter_for, registered_adapter
from arrayops._base.dtypes import WORKING_DTYPE, promote, working_dtype
from arrayops._base.sizes import shape_of
from arrayops._base.typing import Arguments, Array, Shape
from arrayops._definition import Loss, Op, Pairwise
from arrayops._runtime.precision import may_be_rounded, may_leave_float32, split_integers

_LITERALS = (float, int, np.generic, list, tuple, range, complex)
_REMEDY = "pass an Array API array, list or number"
_REMEDIES = {
    "scipy": "pass {0}.toarray()",
    # An op would drop these two libraries' labels, and would not line their arrays up by label.
    "pandas": "pass {0}.to_numpy()",
    "xarray": "call xarray.apply_ufunc(op, {0}), which keeps the labels",
}


class Converted(NamedTuple):
    adapter: Adapter
    op: Op
    """The op that was called, or its variant for large integers."""
    arguments: Arguments
    """Options are as they were given. A parameter that was a number is a float."""
    dtype: str
    """The result's dtype."""
    working: str
    """The working dtype that the dtypes ask for. Values that it cannot hold may have widened it."""
    is_weak: bool
    """Whether all the data stands for Python numbers, so that the result does too."""


def convert(op: Op, given: Arguments) -> Converted:
    """Convert the array arguments, or raise TypeError or ValueError."""
    literals, arrays = {}, {}
    adapter, like = None, None
    for name in op.array_names:
        value = given[name]
        if isinstance(value, _LITERALS):
            literals[name] = _literal(name, value, name in op.labels, name in op.data)
        elif name not in op.data and isinstance(value, np.ndarray) and _takes_numpy(adapter):
            literals[name] = _accept(name, value, None, None)[1]
        elif value is not None or name not in op.optional:
            adapter, arrays[name] = _accept(name, value, adapter, like)
            like = arrays[name]
    if adapter is None:
        like = np.empty(0)
        adapter = adapter_for(like)

    values = arrays | literals
    data = {name: values[name] for name in op.data if name in values}
    typed = [arrays[name] for name in data if name in arrays]
    strong = [x for x in typed if not adapter.compiler_part.is_weak(x)]
    dtypes = [adapter.dtype_name(x) for x in strong or typed]
    floats = [dtype for dtype in dtypes if dtype in WORKING_DTYPE]
    dtype = promote(floats) if floats else _dtype_without_floats(given, data, adapter, arrays)
    asked = _dtype_name(given.get("dtype"), adapter)
    working = usual = working_dtype(dtype, asked or dtype)
    if working == "float32" and _needs_float64(op, values):
        data_dtype = working = "float64"
    else:  # a number or an integer array must not be rounded to 16 bits before it is used
        data_dtype = dtype if len(floats) == len(data) else working

    arguments, hosted = dict(given), set(literals)
    arguments.pop("dtype", None)
    if asked not in (None, data_dtype):
        arguments["dtype"] = asked
    points = {name: x for name, x in data.items() if name in ("x", "y")}
    is_pairwise = isinstance(op, Pairwise) and op.depends_on_offsets(given)
    if is_pairwise and any([may_be_rounded(x, working) for x in points.values()]):
        assert isinstance(op, Pairwise)
        op, arguments["y_rest"] = op.of_integers, None
        for name, x in points.items():
            is_whole, rest = adapter_for(x).dtype_name(x) == "integer", f"{name}_rest"
            parts = split_integers(x) if is_whole else (x, np.zeros((1,) * x.ndim))
            values[name], values[rest] = parts
            hosted |= {rest} if name in literals or not is_whole else set()

    for name, value in values.items():
        if name in op.masks:
            arguments[name] = _mask(name, value, name in hosted, adapter, like)
        elif name in op.labels and adapter_for(value).dtype_name(value) == "integer":
            arguments[name] = new_array(adapter, value, "int64", like) if name in hosted else value
        elif name not in hosted:
            arguments[name] = cast(adapter, value, data_dtype if name in op.data else working)
        elif value.ndim == 0 and name in literals and name in op.parameters:
            arguments[name] = float(value)
        else:
            arguments[name] = new_array(adapter, value, working, like)
    is_weak = bool(typed) and not strong and not asked
    return Converted(adapter, op, arguments, asked or dtype, usual, is_weak)


def with_ambient_dtype(op: Op, given: Arguments) -> Arguments:
    """The arguments, with the dtype that a setting such as autocast asks of a loss."""
    if isinstance(op, Loss) and given["dtype"] is None:
        kind: Any = type(first := given[op.data[0]])
        adapter = registered_adapter(kind)
        given["dtype"] = adapter and adapter.execution_part.loss_dtype(first)
    return given


def _dtype_name(value: Any, adapter: Adapter) -> str | None:
    """The name of the float dtype that the argument `dtype` gives."""
    if value is None:
        return None
    known = []
    for name in WORKING_DTYPE:
        with suppress(AttributeError, TypeError):  # the library lacks this one
            dtype = adapter.dtype(name)
            known.append(name)
            if value == name if isinstance(value, str) else (dtype == value) is True:
                return name
    needs_import = str(value) == "bfloat16" and "ml_dtypes" not in sys.modules
    advice = "; for bfloat16, import ml_dtypes first" * needs_import
    raise (ValueError if isinstance(value, str) else TypeError)(
        f"dtype is {value!r}; pass {adapter.name}'s {', '.join(known)}, or its name{advice}"
    )


def _takes_numpy(adapter: Adapter | None) -> bool:
    return adapter is not None and adapter.compiler_part.takes_numpy


def _needs_float64(op: Op, values: Arguments) -> bool:
    """Whether float32 could change integer data, or turn a parameter into 0 or inf."""
    return any(
        [may_leave_float32(values[name]) for name in op.parameters if name in values]
        + [may_be_rounded(values[name], "float32") for name in op.data if name in values]
    )


def convert_direction(
    name: str, value: Any, adapter: Adapter, like: Array, shape: Shape, result: str
) -> Array:
    """A cotangent or tangent of this shape, in the dtype of `like`, the result or the work."""
    key = type(value) is type(like) and adapter.memory_part.key(value)
    if key and key[0] == shape and key[2:] == (adapter.memory_part.key(like) or ())[2:]:
        return value
    dtypes = adapter.dtype_name(like), result
    if isinstance(value, _LITERALS):
        value = new_array(adapter, _literal(name, value), working_dtype(*dtypes), like)
    else:
        _, value = _accept(name, value, adapter, like)
        if adapter.dtype_name(value) not in dtypes:
            value = cast(adapter, value, working_dtype(*dtypes))
    if value.ndim == 0:
        return adapter.core_xp.broadcast_to(value, shape)
    if shape_of(value) != shape:
        raise ValueError(f"{name} has shape {tuple(value.shape)}; give it the shape {shape}")
    return value


def check_out(out: Array, adapter: Adapter, arrays: list[Array], shape: Shape, dtype: str) -> None:
    """Refuse an `out` that cannot take a result of this shape and dtype."""
    if not isinstance(out, _LITERALS):
        _accept("out", out, adapter, arrays[0])
    if isinstance(out, _LITERALS) or adapter_for(out).array_held_by(out) is not out:
        raise TypeError(f"out is a {type(out).__name__}; pass a writable array")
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
    xp = adapter.core_xp
    target = {"dtype": adapter.dtype(dtype), "device": adapter.placement(like)}
    with adapter.isolated(like):
        if values.ndim == 0:  # unlike a copy from the host, this does not wait for the device
            return xp.full((), values.astype(dtype).item(), **target)
        return xp.asarray(values.astype(dtype, copy=False), **target)


def _accept(
    name: str, value: Any, expected: Adapter | None, like: Array | None
) -> tuple[Adapter, Array]:
    try:
        adapter = adapter_for(value)
    except TypeError:
        libraries = [kind.__module__.partition(".")[0] for kind in type(value).__mro__]
        remedy = next((_REMEDIES[each] for each in libraries if each in _REMEDIES), _REMEDY)
        raise TypeError(f"{name} is a {type(value).__name__}; {remedy.format(name)}") from None
    try:
        if (held := adapter.array_held_by(value)) is not value:
            adapter = adapter_for(value := held)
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
        array = adapter.compiler_part.placed_like(array, like)
    return adapter, array


def _check_real(name: str, adapter: Adapter, array: Array) -> None:
    dtype = adapter.dtype_name(array)
    if dtype not in WORKING_DTYPE and dtype not in ("bool", "integer"):
        raise TypeError(
            f"{name} has dtype {dtype}; convert it to real numbers in {', '.join(WORKING_DTYPE)}"
        )


def _literal(name: str, value: Any, is_labels: bool = False, is_data: bool = False) -> Array:
    _check_items(name, value)
    try:
        if type(value) is int and not is_labels and not (is_data and abs(value) < 2**63):
            value = float(value)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ValueError(f"{name} does not form an array ({error}); pass an array") from None
    _check_real(name, adapter_for(array), array)
    return array.astype(int) if is_labels and array.size == 0 else array


def _check_items(name: str, value: Any) -> None:
    """Refuse a list of arrays that NumPy would strip of their derivatives or masks."""
    if not isinstance(value, list | tuple) or {*map(type, value)} <= {float, int, bool}:
        return
    for item in value:
        if hasattr(item, "shape") and type(item) is not np.ndarray and not np.isscalar(item):
            raise TypeError(f"{name} is a list with a {type(item).__name__}; stack it in one array")
        _check_items(name, item)


def _dtype_without_floats(
    given: Arguments, data: Arguments, adapter: Adapter, arrays: Arguments
) -> str:
    """The result's dtype when no data argument is an array of floats."""
    if adapter.name == "numpy" and not any(name in arrays for name in data):
        # With no array among the data, NumPy scalars and lists of them keep their dtype.
        typed = [data[name] for name in data if isinstance(given[name], np.generic)]
        lists = [data[name] for name in data if isinstance(given[name], list | tuple)]
        dtypes = {adapter.dtype_name(each) for each in lists or typed}
        if floats := dtypes & WORKING_DTYPE.keys():
            return promote(floats)
    return adapter.default_float()


def _mask(name: str, value: Array, is_literal: bool, adapter: Adapter, like: Array) -> Array:
    is_empty_list = is_literal and value.size == 0
    if adapter_for(value).dtype_name(value) != "bool" and not is_empty_list:
        raise TypeError(f"{name} has dtype {value.dtype}; pass booleans, with True to keep")
    return new_array(adapter, value, "bool", like) if is_literal else value
