"""The matrix product in log space.

Each entry of the result is shifted by its own largest term. Shifting each row of a and column of b
by its maximum would allow a fast `matmul`, but can underflow when the two maxima are at different
positions.
"""

from __future__ import annotations

import math

from arrayops._base.typing import Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, Matmul, public
from arrayops._formula import Math
from arrayops._ops.guards import masked_partials
from arrayops._ops.logspace.logsumexp import log_of_sum, log_sum_reducer
from arrayops._ops.logspace.softmax import SOFTMAX, below_peak, excess_over_one
from arrayops._runtime.dispatch import dispatch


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


LOGMATMULEXP = Matmul(
    name="logmatmulexp",
    value=lambda xp, a, b: log_of_sum(xp, *_init(xp, a, b)),
    reducer=log_sum_reducer(_init),
    rule=masked_partials(_partials),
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
        The result's dtype, if it is not to be the data's.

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
