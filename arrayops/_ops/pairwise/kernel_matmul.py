"""A kernel's matrix times a vector or matrix, without storing the kernel's matrix."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from arrayops._base.forks import cached_property
from arrayops._base.shapes import is_one
from arrayops._base.typing import Arguments, Array, ArrayLike, ArrayT, Data
from arrayops._definition import Op, PairSum, PairSumInTiles, Pairwise, Specs, public
from arrayops._definition.op import Direction
from arrayops._formula import Math, Products, added
from arrayops._ops.pairwise import radial
from arrayops._ops.pairwise.kernel_sums import (
    KernelSum,
    fields_like,
    of_pairs,
    unpadded_all,
    with_kernel,
)
from arrayops._ops.pairwise.kernels import MATERN, matern
from arrayops._program import Program, Step, View
from arrayops._runtime.dispatch import dispatch
from arrayops._runtime.portable import Tile
from arrayops._runtime.tiles import Call, accurate_product, summed_to, transposed, widened

# For one column, it is the kernel's formula times v, summed along y.


def _times_vector_vjp(
    kernel: Pairwise, xp: Math, grad: Array, /, v: Array, **operands: Any
) -> dict[str, Array]:
    return {**kernel.rule.vjp(xp, grad * v, **operands), "v": grad * kernel.value(xp, **operands)}


def _times_vector_jvp(
    kernel: Pairwise, xp: Math, tangents: Mapping[str, Array], /, v: Array, **operands: Any
) -> Array:
    others = {name: tangent for name, tangent in tangents.items() if name != "v"}
    terms = [kernel.rule.jvp(xp, others, **operands) * v] if others else []
    return added(
        terms + ([kernel.value(xp, **operands) * tangents["v"]] if "v" in tangents else [])
    )


# For more columns, each tile of the kernel's matrix is computed once and multiplied by them all.


def _as_matrix(tile: Tile, x: Array, options: Any, axis: int) -> Array:
    """v or a cotangent as (..., points, k). `axis` is the one of the pair's two that it lacks."""
    ones = [0] * dict(options)["feature_ndims"]
    pair = (0, slice(None)) if axis == 0 else (slice(None), 0)
    return widened(tile, x[(..., *pair, *ones, slice(None))])


def _times_matrix(kernel: Pairwise, tile: Tile, v: Array, options: Any, **operands: Array) -> Array:
    matrix = of_pairs(tile, kernel, options, operands).value()
    return accurate_product(tile, matrix, _as_matrix(tile, v, options, 0))


def _times_matrix_vjp(
    kernel: Pairwise,
    tile: Tile,
    grad: Array,
    v: Array,
    options: Any,
    wrt: Sequence[str],
    **operands: Array,
) -> dict[str, Array]:
    matrix, gradients = of_pairs(tile, kernel, options, operands), {}
    grad, v = _as_matrix(tile, grad, options, 1), _as_matrix(tile, v, options, 0)
    if "v" in wrt:
        gradients["v"] = summed_to(
            tile, accurate_product(tile, transposed(tile, matrix.value()), grad), v.shape
        )
    if {*wrt} != {"v"}:
        in_matrix = accurate_product(tile, grad, transposed(tile, v))
        gradients |= matrix.vjp(summed_to(tile, in_matrix, matrix.shape), wrt)
    return gradients


def _times_matrix_jvp(
    kernel: Pairwise,
    tile: Tile,
    tangents: Mapping[str, Array],
    v: Array,
    options: Any,
    **operands: Array,
) -> Array:
    matrix, factors = of_pairs(tile, kernel, options, operands), []
    if others := {name: tangent for name, tangent in tangents.items() if name != "v"}:
        factors.append((matrix.jvp(unpadded_all(tile, others, options)), v))
    if "v" in tangents:
        factors.append((matrix.value(), tangents["v"]))
    return added(accurate_product(tile, a, _as_matrix(tile, b, options, 0)) for a, b in factors)


# On the CPU, a kernel that has a sum for each of a few columns beats the library's product.

_COLUMNS = [f"column{index}" for index in range(16)]


def _times_columns(kernel: Pairwise, xp: Math, /, **operands: Any) -> tuple[Array, ...]:
    columns = [operands.pop(name) for name in _COLUMNS if name in operands]
    return tuple(kernel.value(xp, **operands) * column for column in columns)


class _TimesColumns(radial.Radial, PairSum):
    def views(self, specs: Specs, options: Arguments) -> dict[str, View]:
        views = super().views({n: s for n, s in specs.items() if n not in _COLUMNS}, options)
        ones = (1,) * options["feature_ndims"]
        return views | {n: View(n, s.shape + ones) for n, s in specs.items() if n in _COLUMNS}

    def _values(self, program: Program, step: Step, options: Arguments) -> list[View]:
        results = step.job.results * len({*step.job.names} & {*_COLUMNS})
        return program.add(step.varied(step.job.formula, results, {}))


def _shortcut(
    times_columns: Op, op: Op, specs: Specs, options: Arguments, tile: Tile
) -> Callable[..., Array] | None:
    count, xp = specs["v"].shape[-1], tile.adapter.core_xp
    if tile.backend == "portable" or "x_rest" in specs or not 1 < count <= 4 * len(_COLUMNS):
        return None

    def by_columns(v: Array, **arrays: Array) -> Array:
        results: list[Array] = []
        for start in range(0, count, len(_COLUMNS)):
            columns = {
                n: v[..., None, :, i] for n, i in zip(_COLUMNS, range(start, count), strict=False)
            }
            results += Call(tile, times_columns, arrays | columns, options).values()
        return xp.concat(results, axis=-1)

    return by_columns


@dataclass(frozen=True, eq=False, kw_only=True)
class _KernelMatmul(KernelSum):
    kernel: Pairwise

    @cached_property
    def of_columns(self) -> Op:
        shared = {each.name: getattr(self, each.name) for each in fields(PairSumInTiles)}
        value, *rule = (
            partial(each, self.kernel)
            for each in (_times_matrix, _times_matrix_vjp, _times_matrix_jvp)
        )
        own: Arguments = {"key": f"{self.key}.of_columns", "value": value, "rule": Products(*rule)}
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


def product_with(kernel: Pairwise) -> Op:
    shared = fields_like(kernel, "kernel_matmul")
    columns = _TimesColumns(value=partial(_times_columns, kernel), rule=kernel.rule, **shared)
    return _KernelMatmul(
        kernel=kernel,
        data=("x", "y", "v"),
        value=lambda xp, v, **operands: kernel.value(xp, **operands) * v,
        rule=Products(partial(_times_vector_vjp, kernel), partial(_times_vector_jvp, kernel)),
        bounds=radial.KERNEL_BOUNDS,
        shortcut=partial(_shortcut, columns),
        **shared,
    )


KERNEL_MATMUL = product_with(MATERN)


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
        `matern`, `rbf`, or a kernel from `arrayops.extend.radial_kernel`.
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
    op, options = with_kernel(KERNEL_MATMUL, kernel, options)
    return dispatch(op, x=x, y=y, v=v, **options)
