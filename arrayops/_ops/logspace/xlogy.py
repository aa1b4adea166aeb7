"""x·log y and x·log(1 + y), in which an x of 0 beats an infinite logarithm."""

from __future__ import annotations

import math
from collections.abc import Mapping

from arrayops._base.typing import AnyArray, Array, ArrayLike, ArrayT, Data
from arrayops._definition import Bounds, Op, public
from arrayops._formula import Formula, Math, Products, added
from arrayops._ops.guards import is_below_normal, nan_or_zero, nan_unless
from arrayops._runtime.dispatch import dispatch


def _entrywise(products: Formula) -> Products:
    """The rule of an elementwise op, from each partial derivative's product with a vector."""

    def jvp(xp: Math, tangents: Mapping[str, Array], **operands: Array) -> Array:
        return added(products(xp, v, **operands)[name] for name, v in tangents.items())

    return Products(products, jvp)


def _ratio(xp: Math, v: Array, x: Array, y: Array) -> Array:
    """v·x / y. Where x / y is out of range, v meets x first, lifted clear of the subnormals."""
    is_out = xp.isinf(x / y) | (is_below_normal(xp, x / y) & (xp.abs(y) < 1.0) & (x != 0.0))
    lift = 2.0**50 if xp.working_dtype == "float32" else 2.0**110
    scale = xp.where(xp.abs(x) < lift, lift, 1.0)
    factor = xp.where(is_out, x * scale, x / xp.where(is_out, 1.0, y))
    return v * factor / xp.where(is_out, y * scale, 1.0)


def _ratio_products(xp: Math, u: Array, /, v: Array, x: Array, y: Array) -> dict[str, Array]:
    in_v, in_x = xp.apply(_RATIO, v=u, x=x, y=y), xp.apply(_RATIO, v=u, x=v, y=y)
    # Of these two, the one that is sure to be in range is divided by y again.
    is_small = xp.abs(y) < 2.0**-60
    partial, other = xp.where(is_small, in_v, in_x), xp.where(is_small, v, x)
    return {"v": in_v, "x": in_x, "y": -xp.apply(_RATIO, v=partial, x=other, y=y)}


_RATIO: Op = Op(name="ratio", data=("v", "x", "y"), value=_ratio, rule=_entrywise(_ratio_products))


def _times_log(name: str, log: Formula, shift: float) -> Op:
    """The op x·log(shift + y)."""

    def is_void(xp: Math, x: Array, y: Array) -> Array:
        """Where x is 0 and the logarithm is not finite, for no fault of a NaN."""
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
    return Op(name=name, data=("x", "y"), value=value, rule=_entrywise(products), bounds=bounds)


def _log1p(xp: Math, y: Array) -> Array:
    # torch's loses the last bit of a subnormal y, which a large x would bring to light.
    return xp.where(xp.abs(y) < 2.0**-60, y, xp.log1p(y))


XLOGY = _times_log("xlogy", lambda xp, y: xp.log(y), 0.0)
XLOG1PY = _times_log("xlog1py", _log1p, 1.0)


@public(XLOGY)
def xlogy(x: Data[ArrayT], y: ArrayLike, /, *, out: AnyArray | None = None) -> ArrayT:
    """x·log y, which is 0 where x is 0, unless y is NaN.

    Where both are 0, so are both derivatives. At any other x of 0, the derivative in x is log y.

    >>> xlogy(np.array([0.0, 2.0]), np.array([0.0, np.e]))
    array([0., 2.])
    """
    return dispatch(XLOGY, x=x, y=y, out=out)


@public(XLOG1PY)
def xlog1py(x: Data[ArrayT], y: ArrayLike, /, *, out: AnyArray | None = None) -> ArrayT:
    """x·log(1 + y), with the edges of `xlogy`.

    >>> xlog1py(np.array([0.0, 2.0]), np.array([-1.0, 1e-20]))
    array([0.e+00, 2.e-20])
    """
    return dispatch(XLOG1PY, x=x, y=y, out=out)
