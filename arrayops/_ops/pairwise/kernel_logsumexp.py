"""The logarithm of a kernel's sum, as `logsumexp` of each tile of the terms' logarithms."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from arrayops._base.typing import Arguments, Array, ArrayLike, ArrayT, Data
from arrayops._definition import Bounds, Op, PairSumInTiles, Pairwise, Specs, public
from arrayops._formula import Partials, Products
from arrayops._ops.logspace.logsumexp import LOGSUMEXP
from arrayops._ops.pairwise import radial
from arrayops._ops.pairwise.kernel_sums import (
    KernelSum,
    fields_like,
    of_pairs,
    unpadded,
    unpadded_all,
    with_kernel,
)
from arrayops._ops.pairwise.kernels import MATERN, rbf
from arrayops._ops.pairwise.profiles import CLOSED_FORMS
from arrayops._runtime.dispatch import dispatch
from arrayops._runtime.portable import Tile
from arrayops._runtime.tiles import Call


class _LogTerms(Pairwise):
    def formula_options(self, specs: Specs, options: Arguments) -> Arguments:
        given = super().formula_options(specs, options)
        # A ν with no closed form becomes an operand, since only that formula has a logarithm.
        is_operand = given.get("nu", math.inf) not in CLOSED_FORMS
        return {"order" if is_operand and name == "nu" else name: x for name, x in given.items()}


def _with_order(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda xp, order=None, nu=None, **rest: formula(
        xp, nu=nu if order is None else order, **rest
    )


_LOG_TERMS = _LogTerms(
    name="kernel_logsumexp.terms",
    value=_with_order(radial.log_kernel),
    rule=Partials(_with_order(radial.log_kernel_partials)),
    parameters=(*radial.SCALES, "nu", "log_v"),
    constants=("nu",),
)


def _log_sum(tile: Tile, terms: Call) -> Call:
    options = {"axis": (-1,), "keepdims": False, "return_sign": False, "b": None, "where": None}
    return Call(tile, LOGSUMEXP, {"x": terms.value()}, options)


def _log_sum_vjp(
    op: Pairwise, tile: Tile, grad: Array, options: Any, wrt: Sequence[str], **operands: Array
) -> dict[str, Array]:
    terms, grad = (
        of_pairs(tile, op, options, operands),
        unpadded(tile, "cotangent", grad, dict(options)),
    )
    return terms.vjp(_log_sum(tile, terms).vjp(grad[..., 0], "x")["x"], wrt)


def _log_sum_jvp(
    op: Pairwise, tile: Tile, tangents: Mapping[str, Array], options: Any, **operands: Array
) -> Array:
    terms = of_pairs(tile, op, options, operands)
    return _log_sum(tile, terms).jvp({"x": terms.jvp(unpadded_all(tile, tangents, options))})


@dataclass(frozen=True, eq=False, kw_only=True)
class _KernelLogsumexp(KernelSum, PairSumInTiles):
    terms: Pairwise


def log_sum_with(kernel: Pairwise, terms: Pairwise) -> Op:
    """The op for a kernel, given the op of log(kernel·v) for each pair."""
    return _KernelLogsumexp(
        terms=terms,
        data=("x", "y", "log_v"),
        optional=("y", "log_v", "length_scale", "inverse_length_scale"),
        value=lambda tile, options, **operands: _log_sum(
            tile, of_pairs(tile, terms, options, operands)
        ).value(),
        rule=Products(partial(_log_sum_vjp, terms), partial(_log_sum_jvp, terms)),
        bounds=Bounds(value=4, first=7, second=12, half=0.505, plus_sqrt_d=True),
        **fields_like(kernel, "kernel_logsumexp"),
    )


KERNEL_LOGSUMEXP = log_sum_with(MATERN, _LOG_TERMS)


@public(KERNEL_LOGSUMEXP)
def kernel_logsumexp(
    x: Data[ArrayT],
    y: ArrayLike | None = None,
    log_v: ArrayLike | None = None,
    /,
    *,
    kernel: Callable[..., Any] = rbf,
    **options: Any,
) -> ArrayT:
    """Compute log(kernel(x, y) @ exp(log_v)), without storing the kernel's matrix.

    It works on the kernel's logarithm, so it is finite even where every kernel value underflows.

    Parameters
    ----------
    x : array_like
        Points, of shape (..., n, *features).
    y : array_like, optional
        Points, of shape (..., m, *features). The default is `x`.
    log_v : array_like, optional
        The logarithm of each point's weight, of shape (..., m). The default is 0, and -inf drops a
        point.
    kernel : callable, default `rbf`
        `matern`, `rbf`, or a kernel from `arrayops.extend.radial_kernel`.
    **options
        The kernel's options, but for `paired`. Its arrays are differentiable here too.

    Returns
    -------
    array
        The logarithm of each point's sum, of shape (..., n).

    Examples
    --------
    >>> kernel_logsumexp(np.array([[0.0]]), np.array([[100.0], [101.0]]))
    array([-5000.])
    """
    op, options = with_kernel(KERNEL_LOGSUMEXP, kernel, options)
    return dispatch(op, x=x, y=y, log_v=log_v, **options)
