"""Write a formula once, and get an op for every library, with fused kernels and derivatives.

A formula's first parameter is `xp`, which has the Array API's real elementwise functions. It may
also call arrayops' elementwise and row ops, and other ops from here. It is read once, when it is
decorated, so the op keeps the numbers that it closed over then.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from arrayops._extend.claims import claims_of
from arrayops._extend.definition import DEFAULT_ULPS, Family, define
from arrayops._extend.user_op import UserOp

__all__ = ["elementwise", "radial_kernel", "rowwise"]

_Function = Callable[..., Any]
_Domain = Mapping[str, tuple[float, float]] | None
_Ulps = float | tuple[float, float]


def elementwise(
    formula: _Function | None = None,
    /,
    *,
    derivative: _Function | None = None,
    domain: _Domain = None,
    ulps: _Ulps = DEFAULT_ULPS,
    reference: _Function | None = None,
) -> _Function:
    """Make an op that works on each entry of some arrays, which broadcast together.

    The op takes the formula's parameters after `xp`, and then `dtype` and `out`.

    Parameters
    ----------
    formula : callable
        The function to decorate. Its keyword-only parameters are numbers.
    derivative : callable, optional
        The exact derivative, as a formula with the same parameters. For several arrays, it returns
        a tuple of partial derivatives. By default it is derived from the formula.
    domain : dict, optional
        For the conformance kit: the interval `(least, most)` of each parameter that has one.
    ulps : float or pair of floats, default 16
        For the conformance kit: the bound on the error, or one for the value and one for the
        derivative.
    reference : callable, optional
        For the conformance kit: the exact function, in place of the formula. It takes the
        formula's parameters after `xp`, as mpmath numbers.

    Returns
    -------
    callable
        The op.

    Examples
    --------
    >>> @elementwise
    ... def student_t(xp, x, df, *, scale=1.0):
    ...     return -(df + 1) / 2 * xp.log1p((x / scale) ** 2 / df)
    >>> student_t(np.array([0.0, 2.0]), 3.0, scale=2.0)
    array([-0.        , -0.57536414])
    """
    decorate = partial(_decorate, "elementwise", derivative, domain, ulps, reference)
    return decorate if formula is None else decorate(formula)


def rowwise(
    formula: _Function | None = None,
    /,
    *,
    vjp: _Function | None = None,
    domain: _Domain = None,
    ulps: _Ulps = DEFAULT_ULPS,
    reference: _Function | None = None,
) -> _Function:
    """Make an op that works along an axis. `xp.sum`, `mean`, `max` and `min` run along it.

    The op takes the formula's arrays, `axis=-1`, its options and `dtype`. If the formula gives one
    value for each row, the op takes `keepdims`, and otherwise `out`.

    Parameters
    ----------
    formula : callable
        The function to decorate. Its keyword-only parameters are numbers.
    vjp : callable, optional
        The exact gradient, as a formula of `xp`, the result's cotangent and the same parameters.
        For several arrays, it returns a tuple. By default it is derived from the formula.
    domain : dict, optional
        For the conformance kit: the interval `(least, most)` of each parameter that has one.
    ulps : float or pair of floats, default 16
        For the conformance kit: the bound on the error, or one for the value and one for the
        derivative.
    reference : callable, optional
        For the conformance kit: the exact function, in place of the formula. It takes the
        formula's parameters after `xp`, with each row as a list of mpmath numbers.

    Returns
    -------
    callable
        The op.

    Examples
    --------
    >>> @rowwise
    ... def spread(xp, x):
    ...     return xp.mean((x - xp.mean(x)) ** 2)
    >>> spread(np.array([[1.0, 3.0], [2.0, 2.0]]))
    array([1., 0.])
    """
    decorate = partial(_decorate, "rowwise", vjp, domain, ulps, reference)
    return decorate if formula is None else decorate(formula)


def radial_kernel(
    formula: _Function | None = None,
    /,
    *,
    derivative: _Function | None = None,
    domain: _Domain = None,
    ulps: _Ulps = DEFAULT_ULPS,
    reference: _Function | None = None,
) -> _Function:
    """Make a kernel from a function of the scaled squared distance between two points.

    The op takes the arguments of `arrayops.rbf`, and the formula's options. It also serves as the
    `kernel` of `kernel_matmul` and `kernel_logsumexp`.

    Parameters
    ----------
    formula : callable
        The function to decorate. Its keyword-only parameters are numbers.
    derivative : callable, optional
        The exact derivative in the squared distance, as a formula with the same parameters. By
        default it is derived from the formula.
    domain : dict, optional
        For the conformance kit: the interval `(least, most)` of each parameter that has one.
    ulps : float or pair of floats, default 16
        For the conformance kit: the bound on the error, or one for the value and one for the
        derivative.
    reference : callable, optional
        For the conformance kit: the exact function, in place of the formula. It takes the
        formula's parameters after `xp`, as mpmath numbers.

    Returns
    -------
    callable
        The op.

    Examples
    --------
    >>> @radial_kernel
    ... def cauchy(xp, s):
    ...     return 1 / (1 + s)
    >>> cauchy(np.array([[0.0], [2.0]]), length_scale=2.0)
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    decorate = partial(_decorate, "radial_kernel", derivative, domain, ulps, reference)
    return decorate if formula is None else decorate(formula)


def _decorate(
    family: Family,
    rule: _Function | None,
    domain: _Domain,
    ulps: _Ulps,
    reference: _Function | None,
    formula: _Function,
) -> _Function:
    op = UserOp(definition := define(family, formula, rule), formula.__doc__)
    op.__module__, op._claims = (
        getattr(formula, "__module__", ""),
        claims_of(definition, domain, ulps, reference),
    )
    return op
