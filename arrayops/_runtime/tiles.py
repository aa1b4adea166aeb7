"""What a formula that calls ops can do with a tile: other ops, and the library's matrix product."""

import math
from collections.abc import Sequence
from typing import Any

from arrayops._backends.adapter import cast, reshape
from arrayops._backends.registry import PORTABLE, adapter_for, registered
from arrayops._base.sizes import shape_of
from arrayops._base.typing import Arguments, Array, Shape
from arrayops._definition import Op
from arrayops._runtime import cache
from arrayops._runtime.choice import DispatchedOp
from arrayops._runtime.portable import Tile

_RUN = 32  # terms that a matrix product may add one after another
_MOST_PARTIAL_SUMS = 2**20


class Call:
    """An op on aligned arrays, which are not checked again. Autodiff sees the op's own rule."""

    def __init__(self, tile: Tile, op: Op, arrays: dict[str, Array], options: Arguments) -> None:
        self._adapter = adapter = adapter_for(next(iter(arrays.values())))
        self._arrays, self._statistics = [*arrays.values()], tuple[Array, ...]()
        keys = [*map(adapter.memory_part.key, self._arrays)]
        key = None if None in keys else (op, tile.backend, *arrays, repr(options), *keys)
        bound = cache.lookup(key)
        if bound is None:
            named = {each.name: each for each in registered()}
            backends = [named[name] for name in {tile.backend: 0, PORTABLE: 0} if name in named]
            bound = DispatchedOp(op, (*arrays,), options, False, backends, {})
            shapes = {name: shape_of(x) for name, x in arrays.items()}
            bound.saves_statistics = op.saves_statistics(shapes, options)
            if key:
                cache.store(key, bound)
        self._bound: DispatchedOp = bound

    @property
    def shape(self) -> Shape:
        """The shape of its value."""
        return self._bound.lower(self._adapter, self._arrays, "value", ()).outputs[0].shape

    def value(self, is_differentiated: bool = False) -> Array:
        if not is_differentiated or self._adapter.is_recording(self._arrays):
            return self._adapter.differentiate(self._bound, self._arrays)
        value, statistics = self._bound.forward(self._arrays, ())
        self._statistics = tuple(statistics)
        return value

    def values(self) -> Sequence[Array]:
        """The results of an op that has several, and no derivative."""
        return self._bound.run(self._arrays, "value", ())

    def vjp(self, grad: Array, wrt: Sequence[str]) -> dict[str, Array]:
        names = self._bound.names
        wanted = [name in wrt for name in names]
        gradients = self._bound.vjp(self._arrays, grad, wanted, self._statistics)
        return {name: x for name, x in zip(names, gradients, strict=True) if name in wrt}

    def jvp(self, tangents: Any) -> Array:
        return self._bound.jvp(self._arrays, [*map(tangents.get, self._bound.names)])


def widened(tile: Tile, x: Array) -> Array:
    return cast(tile.adapter, x, tile.dtype)


def transposed(tile: Tile, x: Array, axis: int = -1) -> Array:
    """x with `axis` and the one before it swapped. torch's older vmap can batch only `permute`."""
    order = [*range(x.ndim)]
    order[axis - 1], order[axis] = order[axis], order[axis - 1]
    return tile.adapter.core_xp.permute_dims(x, tuple(order))


def summed_to(tile: Tile, x: Array, shape: Shape) -> Array:
    """The gradient of an array that was broadcast. It has as many axes as `shape`."""
    for axis in range(-x.ndim, 0):
        if shape[axis] == 1 and x.shape[axis] != 1:
            x = tile.adapter.execution_part.sum(x, axis, False)
    return x


def accurate_product(tile: Tile, a: Array, b: Array) -> Array:
    """a @ b, as a tree of short products. The library's own error grows with the inner size."""
    adapter, xp, size = tile.adapter, tile.adapter.core_xp, a.shape[-1]
    if not all(type(n) is int for n in (*a.shape, *b.shape)) or size <= _RUN:
        return xp.matmul(a, b)
    runs, outputs = size // _RUN, math.prod(a.shape[:-1]) * b.shape[-1]
    is_large = runs > 1 and runs * outputs > _MOST_PARTIAL_SUMS and not adapter.is_traced([a, b])
    if size % _RUN or is_large:
        cut = _RUN * (runs // 2 if is_large else runs)
        first = accurate_product(tile, a[..., :cut], b[..., :cut, :])
        return first + accurate_product(tile, a[..., cut:], b[..., cut:, :])
    a = reshape(adapter, a, (*a.shape[:-1], runs, _RUN))
    b = reshape(adapter, b, (*b.shape[:-2], runs, _RUN, b.shape[-1]))
    products = xp.matmul(transposed(tile, a, -2), b)
    return adapter.execution_part.sum(products, -3, False)[..., 0, :, :]
