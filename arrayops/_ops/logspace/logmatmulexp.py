"""The matrix product in log space.

Each result has its own peak. Shifting whole rows and columns, for the sake of a fast `matmul`,
underflows wherever their peaks do not meet.
"""

from __future__ import annotations

import math

from arrayops._base.typing import Array, ArrayLike, ArrayT, Data
from arrayops._definition import Bounds, Matmul, public
from arrayops._formula import Math
from arrayops._ops.guards import masked_partials
from arrayops._ops.logspace.logsumexp import log_sum_exp, log_sum_reducer, peak_and_excess
from arrayops._ops.logspace.softmax import SOFTMAX
from arrayops._runtime.dispatch import dispatch


def _log_products(xp: Math, a: Array, b: Array) -> Array:
    """a + b, in which a factor of 0 beats an infinite one."""
    return xp.where(xp.isinf(a) & (b == -a), -math.inf, a + b)


def _init(xp: Math, a: Array, b: Array) -> tuple[Array, Array]:
    return peak_and_excess(xp, _log_products(xp, a, b))


def _partials(xp: Math, a: Array, b: Array) -> dict[str, tuple[Array, Array]]:
    x = _log_products(xp, a, b)
    return dict.fromkeys("ab", (xp.apply(SOFTMAX, x=x, where=None), x == -math.inf))


LOGMATMULEXP = Matmul(
    name="logmatmulexp",
    value=lambda xp, a, b: log_sum_exp(xp, _log_products(xp, a, b)),
    reducer=log_sum_reducer(_init),
    rule=masked_partials(_partials),
    bounds=Bounds(value=4, first=7, second=10, half=0.502),
)


@public(LOGMATMULEXP)
def logmatmulexp(a: Data[ArrayT], b: ArrayLike, /) -> ArrayT:
    """log(exp(a) @ exp(b)), with the shapes of `matmul`: vectors, matrices or batches of them.

    A term with a factor of -inf adds nothing and has gradient 0, as in an impossible transition.

    >>> logmatmulexp(np.array([[0.0, -1000.0]]), np.array([[-1000.0], [0.0]]))
    array([[-999.30685282]])
    """
    return dispatch(LOGMATMULEXP, a=a, b=b)
