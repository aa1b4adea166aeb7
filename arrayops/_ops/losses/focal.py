"""The focal loss of Lin et al. (2017), "Focal loss for dense object detection".

It is the binary cross-entropy times miss^γ, where `miss` is the probability of a wrong answer.
Everything is written in z = |logit| and e = e^-z, so that no probability is subtracted from 1.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from arrayops._base.typing import Arguments, Array, ArrayLike, ArrayT, Data, DType
from arrayops._definition import Bounds, Loss, Op, Specs, elementwise, public
from arrayops._definition.options import between, one_of, positive_or_zero
from arrayops._formula import Math, Numbers, Partials
from arrayops._ops.guards import at_most, product, weighted
from arrayops._ops.losses.cross_entropy import Reduction
from arrayops._runtime.dispatch import dispatch

# Up to this z, autodiff can divide by the square of e^-z.
_LARGEST_EXPONENT = {"float32": 40.0, "float64": 300.0}


class _Sides(NamedTuple):
    sign: Array
    z: Array
    e: Array
    """e^-z. Where `wrong` is 0 it is kept in range, since only ratios of it are needed there."""
    wrong: Array
    """The target's share on the other side of 0 from the logit."""
    right: Array
    scaled_miss: Array
    """miss · (1 + e)."""


def _sides(xp: Math, logits: Array, target: Array) -> _Sides:
    is_positive, z = logits > 0.0, -xp.minus_abs(logits)
    wrong = xp.where(is_positive, 1.0 - target, target)
    right = xp.where(is_positive, target, 1.0 - target)
    near = xp.where(wrong == 0.0, at_most(xp, z, _LARGEST_EXPONENT[xp.working_dtype]), z)
    e = xp.exp(xp.nonpositive(-near))
    return _Sides(xp.where(is_positive, 1.0, -1.0), z, e, wrong, right, wrong + right * e)


def _focus(xp: Math, logits: Array, target: Array, gamma: Array) -> Array:
    """miss^γ. For a right label, its exponent has the term -γz, which is kept from rounding."""
    s = _sides(xp, logits, target)
    is_right = s.wrong == 0.0
    rest = -gamma * xp.log(xp.where(is_right, 1.0, s.scaled_miss) / (1.0 + s.e))
    return xp.exp_below(xp.where(is_right, -weighted(xp, gamma, s.z), 0.0), rest)


def _log_miss_slope(s: _Sides) -> Array:
    """The derivative of log(miss) in z."""
    return (s.wrong - s.right) * (s.e / s.scaled_miss) / (1.0 + s.e)


def _focus_partials(xp: Math, logits: Array, target: Array, gamma: Array) -> dict[str, Array]:
    s = _sides(xp, logits, target)
    scale = s.sign * gamma * xp.apply(_FOCUS, logits=logits, target=target, gamma=gamma)
    return {
        "logits": scale * _log_miss_slope(s),
        "target": scale * (xp.expm1(xp.nonpositive(-s.z)) / s.scaled_miss),
    }


_FOCUS: Op = Op(
    name="focus",
    data=("logits", "target"),
    options={"gamma": positive_or_zero},
    value=_focus,
    rule=Partials(_focus_partials),
)


def _cross_entropy(xp: Math, s: _Sides) -> Array:
    return weighted(xp, s.wrong, s.z) + xp.log1p(xp.exp(xp.nonpositive(-s.z)))


def _slope_times_loss(xp: Math, logits: Array, target: Array) -> Array:
    s = _sides(xp, logits, target)
    return product(xp, _log_miss_slope(s), _cross_entropy(xp, s))


# This product has its own rule, since autodiff's steps would underflow for a tiny cotangent.
_SLOPE_TIMES_LOSS = elementwise(_slope_times_loss)


def _balance(target: Array, alpha: Numbers | None) -> Array:
    return 1.0 if alpha is None else alpha[0] * target + alpha[1] * (1.0 - target)


def _focal(xp: Math, logits: Array, target: Array, alpha: Numbers | None, gamma: Array) -> Array:
    loss = _cross_entropy(xp, _sides(xp, logits, target))
    return weighted(xp, _balance(target, alpha) * _focus(xp, logits, target, gamma), loss)


def _partials(
    xp: Math, logits: Array, target: Array, alpha: Numbers | None, gamma: Array
) -> dict[str, Array]:
    s = _sides(xp, logits, target)
    focus = xp.apply(_FOCUS, logits=logits, target=target, gamma=gamma)
    loss, e = _cross_entropy(xp, s), xp.exp(xp.nonpositive(-s.z))
    from_focus = product(xp, gamma, xp.apply(_SLOPE_TIMES_LOSS, logits=logits, target=target))
    in_z = (s.wrong - s.right * e) / (1.0 + e) + from_focus
    # With `s.e`, this ratio of the loss to the miss stays near 1 where both underflow.
    ratio = (weighted(xp, s.wrong, s.z) + xp.log1p(s.e)) / s.scaled_miss
    in_wrong = s.z + weighted(xp, -gamma * xp.expm1(xp.nonpositive(-s.z)), ratio)
    scale = s.sign * _balance(target, alpha) * focus
    in_target = -weighted(xp, scale, in_wrong)
    if alpha is not None:
        in_target = in_target + weighted(xp, (alpha[0] - alpha[1]) * focus, loss)
    return {"logits": scale * in_z, "target": in_target}


def _alpha(name: str, value: Any, dtype: str) -> float | None:
    return None if value is None else between(0, 1)(name, value, dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Balanced(Loss):
    def formula_options(self, specs: Specs, options: Arguments) -> Arguments:
        # 1 - α is computed before α is rounded to the working dtype.
        alpha = (
            None if options["alpha"] is None else Numbers((options["alpha"], 1 - options["alpha"]))
        )
        return super().formula_options(specs, options) | {"alpha": alpha}


SIGMOID_FOCAL_LOSS = _Balanced(
    name="sigmoid_focal_loss",
    parameters=("target",),
    options={
        "alpha": _alpha,
        "gamma": positive_or_zero,
        "reduction": one_of("mean", "sum", "none"),
    },
    value=_focal,
    rule=Partials(_partials),
    bounds=Bounds(value=12, first=16, second=64, half=0.503),
)


@public(SIGMOID_FOCAL_LOSS)
def sigmoid_focal_loss(
    logits: Data[ArrayT],
    target: ArrayLike,
    /,
    *,
    alpha: float | None = None,
    gamma: float = 2.0,
    reduction: Reduction = "mean",
    dtype: DType = None,
) -> ArrayT:
    """Compute the focal loss from logits: the binary cross-entropy, with easy examples damped.

    Each term is the cross-entropy times miss^gamma, where miss is the probability of a wrong
    answer: target·σ(-logits) + (1 - target)·σ(logits). Its gradient is finite for every gamma.

    Parameters
    ----------
    logits : array_like
        The log-odds. An infinite logit gives 0 if the target agrees with it, and inf if not.
    target : array_like
        The probability of the positive class. It broadcasts to the shape of `logits`.
    alpha : float, optional
        From 0 to 1, the weight of the positives. The negatives get 1 - alpha. By default, both
        get 1.
    gamma : float, default 2.0
        The exponent, from 0 up.
    reduction : {"mean", "sum", "none"}, default "mean"
        How to combine the terms. The mean of no terms is 0.
    dtype : dtype or str, optional
        The dtype of the result. By default it is the dtype of the data.

    Returns
    -------
    array
        The mean or sum, or with "none" the loss of each logit.

    Examples
    --------
    >>> sigmoid_focal_loss([0.0, 50.0], [1, 1], reduction="none")
    array([1.73286795e-01, 7.17509597e-66])
    """
    return dispatch(
        SIGMOID_FOCAL_LOSS,
        logits=logits,
        target=target,
        alpha=alpha,
        gamma=gamma,
        reduction=reduction,
        dtype=dtype,
    )
