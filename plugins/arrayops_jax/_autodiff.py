"""Registers an op's own derivative rules with JAX, for forward and reverse mode.

JAX derives reverse mode by transposing the jvp rule, which requires every step to be linear. Our
rules have nonlinear guards against 0·inf, and each mode orders its operations differently to avoid
cancellation. So the jvp is wrapped in a JAX primitive whose transpose is the op's vjp.
"""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import jax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from arrayops.plugin import Array, Differentiable
from arrayops_jax._custom_call import as_arrays, with_batch_first
from arrayops_jax._sharding import sharded_like, varying_alike


def apply_op(op: Differentiable, arrays: Sequence[Array]) -> Any:
    return _value(op, None, *varying_alike(arrays))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(op: Differentiable, known: Any, *arrays: Array) -> Any:
    """The op's value, with the op's rule. `known` is that value, if it has been computed."""
    return op.value(as_arrays(arrays)) if known is None else known


@partial(_value.defjvp, symbolic_zeros=True)
def _value_and_tangent(op: Differentiable, primals: Sequence[Any], dots: Sequence[Any]) -> Any:
    (value, *arrays), (_, *tangents) = primals, dots
    statistics: Sequence[Array] = ()
    moving = {i: each for i, each in enumerate(tangents) if not isinstance(each, SymbolicZero)}
    if value is None:
        value, statistics = op.forward(as_arrays(arrays), [i in moving for i in range(len(arrays))])
    # A higher derivative uses the rule again. Inside a scan, JAX differentiates `value` instead.
    value = _value(op, value, *arrays)
    first, *others = value if isinstance(value, tuple) else (value,)
    if moving:
        rule = _Rule(op, tuple(moving), len(statistics))
        tangent = _TANGENT.bind(*arrays, *statistics, *moving.values(), rule=rule)
    else:
        tangent = zero_from_primal(first, symbolic_zeros=True)
    zeros = [zero_from_primal(each, symbolic_zeros=True) for each in others]
    return value, (tangent, *zeros) if others else tangent


class _Rule(NamedTuple):
    """The primitive's parameter. `moving` holds the indices of the arrays that have a tangent.

    The primitive's operands are the op's arrays, then its statistics, and then those tangents.
    """

    op: Differentiable
    moving: tuple[int, ...]
    statistic_count: int = 0

    def __repr__(self) -> str:
        return f"along {self.moving}"

    def split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The arrays and the tangents."""
        return operands[: -len(self.moving) - self.statistic_count], operands[-len(self.moving) :]


def _tangent(*operands: Array, rule: _Rule) -> Array:
    arrays, tangents = rule.split(as_arrays(operands))
    by_index = dict(zip(rule.moving, tangents, strict=True))
    return rule.op.jvp(arrays, [by_index.get(index) for index in range(len(arrays))])


def _type_of_tangent(*operands: Any, rule: _Rule) -> Any:
    return jax.make_jaxpr(partial(_tangent, rule=rule))(*operands).out_avals[0]


def _transpose(grad: Any, *operands: Any, rule: _Rule) -> list[Any]:
    if type(grad) is ad.Zero:
        return [None] * len(operands)
    arrays, tangents = rule.split(operands)
    statistics = as_arrays(operands[len(arrays) : -len(tangents)])
    grad, *arrays = as_arrays([grad, *arrays])
    linear = [i for i, v in zip(rule.moving, tangents, strict=True) if ad.is_undefined_primal(v)]
    wanted = [index in linear for index in range(len(arrays))]
    gradients = rule.op.vjp(arrays, grad, wanted, statistics if linear == [*rule.moving] else ())
    return [None] * (len(arrays) + len(statistics)) + [
        sharded_like(gradients[i], arrays[i]) if i in linear else None for i in rule.moving
    ]


def _second_tangent(operands: Sequence[Array], dots: Sequence[Any], *, rule: _Rule) -> Any:
    """The primitive's own jvp, for second derivatives.

    It is linear in the input tangents, so their term reuses the primitive. The term for the op's
    arrays comes from differentiating the jvp formula.
    """
    (arrays, _), (array_dots, direction_dots) = rule.split(operands), rule.split(dots)
    terms = []
    pairs = zip(rule.moving, direction_dots, strict=True)
    if turning := {index: dot for index, dot in pairs if type(dot) is not ad.Zero}:
        terms.append(_TANGENT.bind(*arrays, *turning.values(), rule=_Rule(rule.op, (*turning,))))
    if moving := {index: dot for index, dot in enumerate(array_dots) if type(dot) is not ad.Zero}:

        def at(moved: dict[int, Array]) -> Array:
            return _tangent(*[moved.get(i, x) for i, x in enumerate(operands)], rule=rule)

        terms.append(jax.jvp(at, ({index: arrays[index] for index in moving},), (moving,))[1])
    return _TANGENT.bind(*operands, rule=rule), reduce(add, terms)


def _mapped(operands: Sequence[Array], axes: Sequence[int | None], *, rule: _Rule) -> Any:
    """The vmap rule. The batch axis goes first, and unbatched operands get one of length 1.

    The first array, the statistics, and each tangent and its array need the full batch size.
    """
    whole = {0, *rule.moving, *range(len(rule.split(operands)[0]), len(operands))}
    return _TANGENT.bind(*with_batch_first(operands, axes, whole), rule=rule), 0


_TANGENT = Primitive("arrayops_tangent")
_TANGENT.def_impl(_tangent)
_TANGENT.def_abstract_eval(_type_of_tangent)
mlir.register_lowering(_TANGENT, mlir.lower_fun(_tangent, multiple_results=False))
ad.primitive_transposes[_TANGENT] = _transpose
ad.primitive_jvps[_TANGENT] = _second_tangent
batching.primitive_batchers[_TANGENT] = _mapped
