"""Stands in for the part of CuPy that arrayops and its kit use, with memory on the host.

It keeps those habits of CuPy that NumPy lacks: float32 arithmetic flushes subnormal numbers, work
happens on the current device and stream, and arrays do not mix with the host's.
"""

import contextlib
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np

__version__ = "14.0.0"
POISON = 0x55  # fills new memory, so that an entry that is never written is far off
state = SimpleNamespace(device=0, streams={}, flushes=True)


class Device:
    def __init__(self, device=None):
        self.id = state.device if device is None else getattr(device, "id", device)

    def __enter__(self):
        self._previous, state.device = state.device, self.id

    def __exit__(self, *exception):
        state.device = self._previous


@contextlib.contextmanager
def Stream(ptr):
    device = state.device
    state.streams[device] = ptr
    try:
        yield
    finally:
        del state.streams[device]


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    get_current_stream=lambda device: SimpleNamespace(ptr=state.streams.get(device, 0)),
    runtime=SimpleNamespace(is_hip=False),
)


class MemoryPointer:
    def __init__(self, mem, ptr):
        self.mem, self.ptr = mem, ptr

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr + offset)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    base = None

    def __init__(self, shape, dtype, memptr, strides):
        memory = memptr.mem.reshape(-1).view(np.uint8)
        offset = memptr.ptr - memory.ctypes.data
        self.host, self._device = np.ndarray(shape, dtype, memory, offset, strides), state.device

    @property
    def data(self):
        owner = self.host
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        return MemoryPointer(owner, self.host.ctypes.data)

    @property
    def device(self):
        return Device(self._device)

    def __getattr__(self, name):
        if name not in ("shape", "strides", "ndim", "size", "dtype"):
            raise AttributeError(name)
        return getattr(self.host, name)

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        result = _compute(ufunc, *inputs)
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __getitem__(self, index):
        return _view(lambda host: np.asarray(host[index]), self)

    def __setitem__(self, index, values):
        _on_device(self)[index] = _on_device(values)

    def astype(self, dtype, copy=True):
        return _compute(partial(np.ndarray.astype, dtype=dtype), self)

    def get(self):
        return self.host.copy()

    def _refuse(self, *args, **options):
        raise TypeError("this would wait for the device, or copy from it")

    __array__ = __bool__ = __float__ = __int__ = __iter__ = _refuse


def _wrap(values, device=None):
    if __version__ < "14" and np.asarray(values).dtype.name == "bfloat16":
        raise ValueError("Unsupported dtype bfloat16")
    array = object.__new__(ndarray)
    array.host, array._device = np.asarray(values), state.device if device is None else device
    return array


def _on_device(x):
    if isinstance(x, np.ndarray):
        raise TypeError("Unsupported type numpy.ndarray")
    if not isinstance(x, ndarray):
        return x
    if x._device != state.device:
        raise ValueError("The device where the array resides is different from the current device")
    return x.host


def _flushed(x):
    if not state.flushes or getattr(x, "dtype", None) != np.float32:
        return x
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), x), x)


@np.errstate(all="ignore")
def _compute(function, *inputs, **options):
    return _wrap(_flushed(function(*(_flushed(_on_device(x)) for x in inputs), **options)))


def _view(function, x, *args, **options):
    result = function(x.host, *args, **options)
    array = _wrap(result, x._device)
    if np.may_share_memory(result, x.host):
        array.base = x if x.base is None else x.base
    elif result.size and result.ndim:
        _on_device(x)  # it was copied
    return array


def empty(shape, dtype):
    array = _wrap(np.empty(shape, dtype))
    if POISON:
        array.host.reshape(-1).view(np.uint8)[:] = POISON
    return array


def asarray(values, dtype=None):
    return _wrap(np.array(values, dtype))


def full(shape, value, dtype):
    return _wrap(np.full(shape, value, dtype))


def zeros(shape, dtype):
    return full(shape, 0, dtype)


def where(*arrays):
    return _wrap(np.where(*map(_on_device, arrays)))


def concatenate(arrays, axis):
    return _wrap(np.concatenate([*map(_on_device, arrays)], axis))


def stack(arrays, axis):
    return _wrap(np.stack([*map(_on_device, arrays)], axis))


def arange(start, stop=None, step=1, dtype=None):
    return _wrap(np.arange(start, stop, step, dtype))


def full_like(x, value, dtype=None):
    return full(x.shape, value, dtype or x.dtype)


def is_available():
    return True


_VIEWS = ["broadcast_to", "flip", "moveaxis", "reshape", "swapaxes", "transpose"]
_ARITHMETIC = "abs add exp expm1 isfinite isinf isnan log log1p max round sqrt sum tanh".split()  # noqa: SIM905
_ARITHMETIC += ["atan", "cos", "pow", "remainder", "sin"]
_ARITHMETIC += ["matmul", "ones_like", "zeros_like"]
globals().update({name: partial(_view, getattr(np, name)) for name in _VIEWS})
globals().update({name: partial(_compute, getattr(np, name)) for name in _ARITHMETIC})
__all__ = ["ndarray", "stack", "where", *_VIEWS, *_ARITHMETIC]


def install():
    sys.modules.update(dict.fromkeys(["cupy", "cupy.cuda.device"], sys.modules[__name__]))
    sys.modules.update({"cupy.linalg": np.linalg, "cupy.fft": np.fft})


def __getattr__(name):
    """array-api-compat looks up many more names as it is imported, and wraps some."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(np, name, None)
