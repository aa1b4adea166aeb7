"""Sums of a kernel over the points of y, which never store the matrix of pairs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from arrayops._base.forks import cached_property
from arrayops._base.shapes import is_one
from arrayops._base.typing import Arguments, Array, ArrayLike, ArrayT, Data
from arrayops._definition import Bounds, Op, PairSum, PairSumInTiles, Pairwise, Specs, public
from arrayops._definition.op import Direction
from arrayops._formula import Math, Partials, Products, added
from arrayops._ops.logspace.logsumexp import LOGSUMEXP
from arrayops._ops.pairwise import radial
from arrayops._ops.pairwise.kernels import MATERN, matern, rbf
from arrayops._ops.pairwise.profiles import CLOSED_FORMS
from arrayops._program import Program
from arrayops._runtime.dispatch import dispatch
from arrayops._runtime.portable import Tile
from arrayops._runtime.tiles import Call, accurate_product, summed_to, widened

_OPTIONS = {"length_scale": None, "inverse_length_scale": None, "amplitude": 1.0}
_OPTIONS |= {"feature_ndims": 1, "dtype": None}


def _arguments(caller: str, kernel: Any, options: Arguments) -> Arguments:
    """The kernel's options, with their defaults. `rbf` is `matern` with an infinite ν."""
    if kernel is not matern and kernel is not rbf:
        raise TypeError(f"{caller}: kernel is {kernel!r}; pass arrayops.matern or arrayops.rbf")
    defaults = {"nu": 2.5, **_OPTIONS} if kernel is matern else _OPTIONS
    for name in options:
        if name not in defaults:
            raise TypeError(
                f"{caller}: {name} is no option here; with {kernel.__name__}, pass {', '.join(defaults)}"
            )
    return {"nu": math.inf, **defaults, **options, "paired": False}


@dataclass(frozen=True, eq=False, kw_only=True)
class _KernelSum(radial.Radial, PairSum):
    def named_arguments(self, given: Arguments) -> Arguments:
        data = {name: given.pop(name) for name in self.data}
        return data | _arguments(self.name, given.pop("kernel"), given)


def _of_pairs(tile: Tile, op: Pairwise, options: Any, operands: Mapping[str, Array]) -> Call:
    """A pairwise op on a tile, whose x and y already have an axis for each other's points."""
    options = dict(options, paired=True)
    arrays = {name: _unpadded(tile, name, x, options) for name, x in operands.items()}
    return Call(tile, op.of_integers if "x_rest" in arrays else op, arrays, options)


def _unpadded(tile: Tile, name: str, x: Array, options: Arguments) -> Array:
    """An operand without the job's last axis, and without the features if it has none."""
    count = 1 + options["feature_ndims"] * (name in ("amplitude", "nu", "log_v", "cotangent"))
    return widened(tile, x[(..., *[0] * count)])


def _unpadded_all(tile: Tile, arrays: Mapping[str, Array], options: Any) -> dict[str, Array]:
    return {name: _unpadded(tile, name, x, dict(options)) for name, x in arrays.items()}


# kernel_matmul. For one column, it is the kernel's formula times v, summed along y.


def _times_vector_vjp(xp: Math, grad: Array, v: Array, **operands: Any) -> dict[str, Array]:
    return {**MATERN.rule.vjp(xp, grad * v, **operands), "v": grad * radial.kernel(xp, **operands)}


def _times_vector_jvp(xp: Math, tangents: Mapping[str, Array], v: Array, **operands: Any) -> Array:
    others = {name: tangent for name, tangent in tangents.items() if name != "v"}
    terms = [MATERN.rule.jvp(xp, others, **operands) * v] if others else []
    return added(
        terms + ([radial.kernel(xp, **operands) * tangents["v"]] if "v" in tangents else [])
    )


# For more columns, each tile of the kernel's matrix is computed once, and multiplied by all of them.


def _as_matrix(tile: Tile, x: Array, options: Any, axis: int) -> Array:
    """v or a cotangent as (..., points, k). `axis` is the one of the pair's two that it lacks."""
    ones = [0] * dict(options)["feature_ndims"]
    pair = (0, slice(None)) if axis == 0 else (slice(None), 0)
    return widened(tile, x[(..., *pair, *ones, slice(None))])


def _times_matrix(tile: Tile, v: Array, options: Any, **operands: Array) -> Array:
    matrix = _of_pairs(tile, MATERN, options, operands).value()
    return accurate_product(tile, matrix, _as_matrix(tile, v, options, 0))


def _times_matrix_vjp(
    tile: Tile, grad: Array, v: Array, options: Any, wrt: Sequence[str], **operands: Array
) -> dict[str, Array]:
    kernel, gradients = _of_pairs(tile, MATERN, options, operands), {}
    grad, v = _as_matrix(tile, grad, options, 1), _as_matrix(tile, v, options, 0)
    if "v" in wrt:
        gradients["v"] = summed_to(tile, accurate_product(tile, kernel.value().mT, grad), v.shape)
    if {*wrt} != {"v"}:
        in_matrix = accurate_product(tile, grad, v.mT)
        gradients |= kernel.vjp(summed_to(tile, in_matrix, kernel.shape), wrt)
    return gradients


def _times_matrix_jvp(
    tile: Tile, tangents: Mapping[str, Array], v: Array, options: Any, **operands: Array
) -> Array:
    kernel, factors = _of_pairs(tile, MATERN, options, operands), []
    if others := {name: tangent for name, tangent in tangents.items() if name != "v"}:
        factors.append((kernel.jvp(_unpadded_all(tile, others, options)), v))
    if "v" in tangents:
        factors.append((kernel.value(), tangents["v"]))
    return added(accurate_product(tile, a, _as_matrix(tile, b, options, 0)) for a, b in factors)


@dataclass(frozen=True, eq=False, kw_only=True)
class _KernelMatmul(_KernelSum):
    @cached_property
    def of_columns(self) -> Op:
        shared = {each.name: getattr(self, each.name) for each in fields(self)}
        rule = Products(_times_matrix_vjp, _times_matrix_jvp)
        own = {"name": f"{self.name}.of_columns", "value": _times_matrix, "rule": rule}
        return PairSumInTiles(**shared | own)

    def lower(
        self,
        specs: Specs,
        options: Arguments,
        direction: Direction = "value",
        wrt: tuple[str, ...] = (),
    ) -> Program:
        if is_one(specs["v"].shape[-1]):
            return super().lower(specs, options, direction, wrt)
        return self.of_columns.lower(specs, options, direction, wrt)


KERNEL_MATMUL = _KernelMatmul(
    name="kernel_matmul",
    data=("x", "y", "v"),
    value=lambda xp, v, **operands: radial.kernel(xp, **operands) * v,
    rule=Products(_times_vector_vjp, _times_vector_jvp),
    bounds=radial.KERNEL_BOUNDS,
    **radial.WITH_ORDER,
)


@public(KERNEL_MATMUL)
def kernel_matmul(
    x: Data[ArrayT],
    y: ArrayLike | None,
    v: ArrayLike,
    /,
    *,
    kernel: Callable[..., Any] = matern,
    **options: Any,
) -> ArrayT:
    """Multiply a kernel's matrix by a vector or matrix, without storing it: kernel(x, y) @ v.

    Parameters
    ----------
    x : array_like
        Points, of shape (..., n, *features).
    y : array_like or None
        Points, of shape (..., m, *features). None means `x`.
    v : array_like
        A vector of shape (m,), or matrices of shape (..., m, k).
    kernel : callable, default `matern`
        `matern` or `rbf`.
    **options
        The kernel's options, but for `paired`. Its arrays are differentiable here too.

    Returns
    -------
    array
        The product, of shape (..., n) for a vector and else (..., n, k).

    Examples
    --------
    >>> kernel_matmul(np.array([[0.0], [1.0]]), None, np.array([1.0, 2.0]), nu=0.5)
    array([1.73575888, 2.36787944])
    """
    return dispatch(KERNEL_MATMUL, x=x, y=y, v=v, **_arguments("kernel_matmul", kernel, options))


# kernel_logsumexp is `logsumexp` of each tile of the terms' logarithms.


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
    **radial.WITH_ORDER | {"parameters": (*radial.SCALES, "nu", "log_v")},
)


def _log_sum(tile: Tile, terms: Call) -> Call:
    options = {"axis": (-1,), "keepdims": False, "return_sign": False, "b": None, "where": None}
    return Call(tile, LOGSUMEXP, {"x": terms.value()}, options)


def _log_sum_vjp(
    tile: Tile, grad: Array, options: Any, wrt: Sequence[str], **operands: Array
) -> dict[str, Array]:
    terms, grad = (
        _of_pairs(tile, _LOG_TERMS, options, operands),
        _unpadded(tile, "cotangent", grad, dict(options)),
    )
    return terms.vjp(_log_sum(tile, terms).vjp(grad[..., 0], "x")["x"], wrt)


def _log_sum_jvp(
    tile: Tile, tangents: Mapping[str, Array], options: Any, **operands: Array
) -> Array:
    terms = _of_pairs(tile, _LOG_TERMS, options, operands)
    return _log_sum(tile, terms).jvp({"x": terms.jvp(_unpadded_all(tile, tangents, options))})


@dataclass(frozen=True, eq=False, kw_only=True)
class _KernelLogsumexp(_KernelSum, PairSumInTiles):
    terms = _LOG_TERMS


KERNEL_LOGSUMEXP = _KernelLogsumexp(
    name="kernel_logsumexp",
    data=("x", "y", "log_v"),
    optional=("y", "log_v", "length_scale", "inverse_length_scale"),
    value=lambda tile, options, **operands: _log_sum(
        tile, _of_pairs(tile, _LOG_TERMS, options, operands)
    ).value(),
    rule=Products(_log_sum_vjp, _log_sum_jvp),
    bounds=Bounds(value=4, first=7, second=12, half=0.505, plus_sqrt_d=True),
    **radial.WITH_ORDER,
)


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
        `matern` or `rbf`.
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
    arguments = _arguments("kernel_logsumexp", kernel, options)
    return dispatch(KERNEL_LOGSUMEXP, x=x, y=y, log_v=log_v, **arguments)
