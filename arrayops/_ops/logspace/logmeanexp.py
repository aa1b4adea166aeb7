"""The logarithm of a mean of exponentials."""

from __future__ import annotations

import math

from arrayops._base.typing import Array, ArrayLike, ArrayT, Axis, Data, DType
from arrayops._definition import Bounds, public, rowwise
from arrayops._definition.options import flag
from arrayops._formula import Math
from arrayops._ops.guards import masked, masked_partials
from arrayops._ops.logspace.softmax import SOFTMAX, below_peak, is_dropped, kept_count
from arrayops._runtime.dispatch import dispatch


def _logmeanexp(xp: Math, x: Array, where: Array | None) -> Array:
    # If a row's entries are nearly equal, logsumexp - log n would cancel. The mean of e^(x - peak)
    # is then just below 1, so its distance from 1 is summed with expm1 and passed to log1p.
    x, count = masked(xp, x, where, -math.inf), kept_count(xp, where)
    peak, divisor = xp.row_max(x), xp.where(count == 0.0, 1.0, count)
    t = below_peak(xp, x, peak)
    mean = xp.row_sum(xp.exp(t)) / divisor
    shortfall = xp.row_sum(masked(xp, xp.expm1(t), where, 0.0)) / divisor
    is_flat = mean > 0.5
    near = xp.log1p(xp.where(is_flat, shortfall, 0.0))
    far = xp.log(xp.where(mean == 0.0, 1.0, mean))
    return xp.where(count == 0.0, math.nan, peak + xp.where(is_flat, near, far))


LOGMEANEXP = rowwise(
    _logmeanexp,
    reduces=True,
    masks=("where",),
    optional=("where",),
    options={"keepdims": flag},
    rule=masked_partials(
        lambda xp, x, where: {"x": (xp.apply(SOFTMAX, x=x, where=where), is_dropped(xp, x, where))}
    ),
    bounds=Bounds(value=6, first=7, second=10, half=0.502),
)


@public(LOGMEANEXP)
def logmeanexp(
    x: Data[ArrayT],
    /,
    axis: Axis = None,
    *,
    where: ArrayLike | None = None,
    keepdims: bool = False,
    dtype: DType = None,
) -> ArrayT:
    """Compute the logarithm of the mean of e^x.

    The mean counts every entry that `where` keeps, including -inf. The mean of no entries is NaN.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int, tuple of int or None, default None
        The axes to reduce. None means all.
    where : array_like of bool, optional
        True keeps an entry. It broadcasts to the shape of `x`.
    keepdims : bool, default False
        Whether the reduced axes stay, with size 1.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        One value for each row along `axis`.

    Examples
    --------
    >>> logmeanexp(np.array([0.0, 4e-20]))
    np.float64(2e-20)
    """
    return dispatch(LOGMEANEXP, x=x, axis=axis, where=where, keepdims=keepdims, dtype=dtype)
