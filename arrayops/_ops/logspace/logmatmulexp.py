"""The matrix product in log space.

The formula shifts each entry of the result by its own largest term. Shifting each row of a and
column of b by its maximum allows a fast `matmul`, but can underflow when the two maxima are at
different positions. So a large call takes that way only for entries that are sure to be right.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from arrayops._backends.adapter import cast
from arrayops._base.typing import Arguments, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, Matmul, Op, Specs, public
from arrayops._formula import Math
from arrayops._ops.guards import masked_partials
from arrayops._ops.logspace.logsumexp import log_of_sum, log_sum_reducer
from arrayops._ops.logspace.softmax import SOFTMAX, below_peak, excess_over_one
from arrayops._runtime.dispatch import dispatch
from arrayops._runtime.portable import Tile
from arrayops._runtime.tiles import Call

_LEAST_SIDE, _LEAST_TERMS = 32, 2**20  # for a product that is worth the shortcut
_LONGEST_SIDE, _MOST_ENTRIES = 2**14, 2**24  # of b, which is copied whole in float64
_MOST_AT_ONCE = 2**19  # entries of the result, or terms of the entries that the formula computes


def _log_products(xp: Math, a: Array, b: Array) -> Array:
    """a + b, the logarithm of a product. -inf + inf gives -inf, so that 0 · inf is 0."""
    return xp.where(xp.isinf(a) & (b == -a), -math.inf, a + b)


def _init(xp: Math, a: Array, b: Array) -> tuple[Array, Array]:
    x = _log_products(xp, a, b)  # it is rounded already, so `xp.exp_below` would gain nothing
    peak = xp.row_max(x)
    return peak, excess_over_one(xp, xp.exp(below_peak(xp, x, peak)))


def _partials(xp: Math, a: Array, b: Array) -> dict[str, tuple[Array, Array]]:
    x = _log_products(xp, a, b)
    return dict.fromkeys("ab", (xp.apply(SOFTMAX, x=x, where=None), x == -math.inf))


def _shortcut(op: Op, specs: Specs, options: Arguments, tile: Tile) -> Callable[..., Array] | None:
    sides = (*specs["a"].shape[-2:], specs["b"].shape[-1])
    if tile.dtype != "float32" or min(sides) < _LEAST_SIDE or math.prod(sides) < _LEAST_TERMS:
        return None
    if max(sides[1:]) > _LONGEST_SIDE or math.prod(specs["b"].shape) > _MOST_ENTRIES:
        return None
    return partial(_by_product, tile, options.get("dtype", specs["a"].dtype))


def _by_product(tile: Tile, dtype: str, a: Array, b: Array) -> Array | None:
    """The library's product of the shifted exponentials. float64 hides its rounding errors."""
    adapter, xp = tile.adapter, tile.adapter.core_xp

    def shifted(x: Array, axis: int) -> tuple[Array, Array]:
        wide = cast(adapter, x, "float64")
        peak = xp.max(wide, axis=axis, keepdims=True)
        wide -= peak
        return peak, xp.exp(wide)

    batch = xp.broadcast_arrays(a[..., :1, :1], b[..., :1, :1])[0].shape[:-2]
    result = xp.empty(
        (*batch, a.shape[-2], b.shape[-1]), dtype=adapter.dtype(dtype), device=adapter.placement(a)
    )
    column_peaks, right = shifted(b, -2)
    step = max(_MOST_AT_ONCE // max(math.prod(batch) * max(b.shape[-2:]), 1), 1)
    for start in range(0, a.shape[-2], step):
        rows = a[..., start : start + step, :]
        row_peaks, left = shifted(rows, -1)
        log = xp.log(xp.matmul(left, right))
        value = log + row_peaks + column_peaks
        # A sum this large lost no term that matters, and a value this large did not cancel.
        error = 2.0**-22 * (xp.abs(row_peaks) + 600.0) + 2.0**-22 * xp.abs(column_peaks)
        is_unsure = ~((log > -600.0) & (xp.abs(value) > error))
        value = cast(adapter, value, "float32")
        if count := int(xp.count_nonzero(is_unsure)):
            if count * a.shape[-1] > 4 * _MOST_AT_ONCE:
                return None
            shape = (*is_unsure.shape, a.shape[-1])
            first = xp.broadcast_to(rows[..., :, None, :], shape)[is_unsure][:, None, :]
            second = xp.broadcast_to(b.mT[..., None, :, :], shape)[is_unsure][:, :, None]
            exact = Call(tile, LOGMATMULEXP, {"a": first, "b": second}, {"dtype": "float32"})
            value[is_unsure] = exact.value()[:, 0, 0]
        result[..., start : start + step, :] = value
    return result


LOGMATMULEXP: Op = Matmul(
    name="logmatmulexp",
    value=lambda xp, a, b: log_of_sum(xp, *_init(xp, a, b)),
    reducer=log_sum_reducer(_init),
    rule=masked_partials(_partials),
    shortcut=_shortcut,
    bounds=Bounds(value=4, first=7, second=10, half=0.502),
)


@public(LOGMATMULEXP)
def logmatmulexp(a: Data[ArrayT], b: ArrayLike, /, *, dtype: DType = None) -> ArrayT:
    """Multiply matrices in log space: log(exp(a) @ exp(b)).

    A term with a factor of -inf, such as an impossible transition, adds nothing and has gradient 0.

    Parameters
    ----------
    a, b : array_like
        Vectors, matrices or batches of matrices, with shapes that `matmul` accepts.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The logarithm of the product, in the shape that `matmul` gives.

    Examples
    --------
    >>> logmatmulexp(np.array([[0.0, -1000.0]]), np.array([[-1000.0], [0.0]]))
    array([[-999.30685282]])
    """
    return dispatch(LOGMATMULEXP, a=a, b=b, dtype=dtype)
