"""x·log y and x·log(1 + y), which are 0 where x is 0, even if the logarithm is infinite."""

from __future__ import annotations

import math
from collections.abc import Mapping

from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, Op, elementwise, public
from arrayops._formula import Formula, Math, Products, added
from arrayops._ops.guards import is_below_normal, nan_or_zero, nan_unless
from arrayops._runtime.dispatch import dispatch


def _entrywise(products: Formula) -> Products:
    """Make an elementwise op's rule from `products`, which gives each partial times a vector."""

    def jvp(xp: Math, tangents: Mapping[str, Array], **operands: Array) -> Array:
        return added(products(xp, v, **operands)[name] for name, v in tangents.items())

    return Products(products, jvp)


def _ratio(xp: Math, v: Array, x: Array, y: Array) -> Array:
    """v·x / y, even where x / y alone would overflow or underflow.

    There, v is multiplied by x before the division. Unless x is large, x and y are first scaled up
    by a power of two, so that v·x does not become subnormal.
    """
    is_out = xp.isinf(x / y) | (is_below_normal(xp, x / y) & (xp.abs(y) < 1.0) & (x != 0.0))
    boost = 2.0**50 if xp.working_dtype == "float32" else 2.0**110
    scale = xp.where(xp.abs(x) < boost, boost, 1.0)
    factor = xp.where(is_out, x * scale, x / xp.where(is_out, 1.0, y))
    return v * factor / xp.where(is_out, y * scale, 1.0)


def _ratio_products(xp: Math, u: Array, /, v: Array, x: Array, y: Array) -> dict[str, Array]:
    in_v, in_x = xp.apply(_RATIO, v=u, x=x, y=y), xp.apply(_RATIO, v=u, x=v, y=y)
    # The product for y is -u·v·x / y². It is built from `in_v` if y is tiny and from `in_x` if not,
    # so that the intermediate value stays in range.
    is_small = xp.abs(y) < 2.0**-60
    partial, other = xp.where(is_small, in_v, in_x), xp.where(is_small, v, x)
    return {"v": in_v, "x": in_x, "y": -xp.apply(_RATIO, v=partial, x=other, y=y)}


_RATIO: Op = Op(name="ratio", data=("v", "x", "y"), value=_ratio, rule=_entrywise(_ratio_products))


def _times_log(name: str, log: Formula, shift: float) -> Op:
    """The op x·log(shift + y)."""

    def is_void(xp: Math, x: Array, y: Array) -> Array:
        """Where x is 0 and the logarithm is not finite, although y is not NaN."""
        return (x == 0.0) & ~xp.isnan(y) & ~((y > -shift) & (y < math.inf))

    def value(xp: Math, x: Array, y: Array) -> Array:
        return x * log(xp, xp.where(is_void(xp, x, y), 1.0 - shift, y))

    def products(xp: Math, v: Array, /, x: Array, y: Array) -> dict[str, Array]:
        void = is_void(xp, x, y)
        in_x = log(xp, xp.where(void & (y == -shift), 1.0 - shift, y)) + nan_or_zero(xp, x)
        base = xp.where(void, math.inf, shift + y)
        in_y = xp.apply(_RATIO, v=v, x=x, y=base * nan_unless(xp, ~(base < 0.0)))
        return {"x": v * in_x, "y": in_y}

    bounds = Bounds(value=6, first=6, second=10, half=0.501)
    return elementwise(value, name=name, rule=_entrywise(products), bounds=bounds)


def _log1p(xp: Math, y: Array) -> Array:
    # torch's log1p loses the last bit of a subnormal y, and a large x would magnify that error.
    return xp.where(xp.abs(y) < 2.0**-60, y, xp.log1p(y))


XLOGY = _times_log("xlogy", lambda xp, y: xp.log(y), 0.0)
XLOG1PY = _times_log("xlog1py", _log1p, 1.0)


@public(XLOGY)
def xlogy(
    x: Data[ArrayT], y: ArrayLike, /, *, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Compute x·log y, with the result 0 where x is 0, unless y is NaN.

    Where x and y are both 0, both derivatives are 0. Where only x is 0, the derivative in x is log
    y.

    Parameters
    ----------
    x, y : array_like
        The inputs. They broadcast together.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.
    out : array, optional
        An array to write the result into. It must have the result's shape and dtype.

    Returns
    -------
    array
        The values, in the broadcast shape.

    Examples
    --------
    >>> xlogy(np.array([0.0, 2.0]), np.array([0.0, np.e]))
    array([0., 2.])
    """
    return dispatch(XLOGY, x=x, y=y, dtype=dtype, out=out)


@public(XLOG1PY)
def xlog1py(
    x: Data[ArrayT], y: ArrayLike, /, *, dtype: DType = None, out: AnyArray | None = None
) -> ArrayT:
    """Compute x·log(1 + y), with the result 0 where x is 0, unless y is NaN.

    The edge cases are those of `xlogy`, with 1 + y in place of y.

    Parameters
    ----------
    x, y : array_like
        The inputs. They broadcast together.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.
    out : array, optional
        An array to write the result into. It must have the result's shape and dtype.

    Returns
    -------
    array
        The values, in the broadcast shape.

    Examples
    --------
    >>> xlog1py(np.array([0.0, 2.0]), np.array([-1.0, 1e-20]))
    array([0.e+00, 2.e-20])
    """
    return dispatch(XLOG1PY, x=x, y=y, dtype=dtype, out=out)
