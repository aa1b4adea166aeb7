"""References for losses, entropy and divergence. `_cases/edges` covers infinite losses."""

import math
from typing import Any

import numpy as np

from arrayops.conformance._reference import elementwise
from arrayops.conformance._reference.arithmetic import Axes, floats
from arrayops.conformance._reference.autodiff import (
    Node,
    as_node,
    difference,
    function_of,
    given,
    reciprocal,
)
from arrayops.conformance._reference.formats import Array
from arrayops.conformance._reference.rows import Axis, Rows, log_softmax
from arrayops.conformance._reference.terms import Terms, exponent_slack, may_vanish, term

_softplus = elementwise.forward(elementwise.softplus)
_sigmoid = elementwise.forward(elementwise.sigmoid)


def cross_entropy(
    logits: Node,
    target: Node | Array,
    axis: Axis = -1,
    where: Array | None = None,
    weight: Node | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Node:
    m, rows = logits.m, Rows(logits, axis, where)
    axes, weight = rows.axes, along(logits, weight or given(m, 1.0), rows.axes)
    kept = given(m, np.broadcast_to(True if where is None else where, logits.shape))
    counted, divisor = np.array(True), None
    if not isinstance(target, Node):
        labels = np.expand_dims(target, axes)
        counted = np.asarray(labels != ignore_index)
        target = given(m, (labels == np.indices(logits.shape)[axes[0]]) & counted)
        divisor = _total(target * weight)
    smoothing = given(m, label_smoothing)
    share = difference(given(m, 1.0), smoothing) * target
    share = share + smoothing * kept * reciprocal(kept.sum(axes))
    logs = log_softmax(logits, axis, where).only(rows.live & counted)
    return _reduced(-(share * weight * logs).sum(axes).squeeze(axes), reduction, divisor)


def linear_cross_entropy(
    hidden: Node, weight: Node, target: Array, bias: Node | float = 0.0, **options: Any
) -> Node:
    m, features = hidden.m, hidden.shape[-1]
    products = hidden.reshape((*hidden.shape[:-1], 1, features)) * weight
    logits = products.sum((-1,)).squeeze((-1,)) + as_node(m, bias)
    # The library's product may be off by some ULPs of its terms, in a logit and in each gradient.
    largest = float(np.max(floats(logits.terms.size), initial=0))
    slack = (4 + math.sqrt(features)) * largest + math.sqrt(logits.value.size)
    return cross_entropy(logits, target, **options) * Node(term(m, m.array(1), slack))


def binary_cross_entropy_with_logits(
    logits: Node,
    target: Node | Array | float,
    weight: Node | float = 1.0,
    pos_weight: Node | float = 1.0,
    reduction: str = "mean",
) -> Node:
    m = logits.m
    target, weight, pos_weight = (as_node(m, each) for each in (target, weight, pos_weight))
    if_no = difference(given(m, 1.0), target) * _softplus(logits)
    return _reduced(weight * (pos_weight * target * _softplus(-logits) + if_no), reduction)


def sigmoid_focal_loss(
    logits: Node,
    target: Node | Array | float,
    alpha: float | None = None,
    gamma: float = 2.0,
    reduction: str = "mean",
) -> Node:
    m, yes = logits.m, as_node(logits.m, target)
    no = difference(given(m, 1.0), yes)
    loss = yes * _softplus(-logits) + no * _softplus(logits)
    miss = yes * _sigmoid(-logits) + no * _sigmoid(logits)
    # The exponent γ·log(miss) is rounded, except for a label when γ is a power of two.
    is_exact = (floats(yes.value * no.value) == 0) & (math.frexp(gamma)[0] == 0.5)
    slack = 2 * gamma + exponent_slack(gamma * m.log(miss.value)) * np.logical_not(is_exact)
    power, factors = miss.value ** m.array(gamma), [1, gamma, gamma * (m.array(gamma) - 1)]
    powers = [m.ratio(power * factor, miss.value**n) for n, factor in enumerate(factors)]
    loss = loss * function_of(
        miss, [may_vanish(term(m, each, slack)) for each in [power, *powers[1:]]]
    )
    if alpha is not None:
        weight = given(m, alpha)
        loss = loss * (weight * yes + difference(given(m, 1.0), weight) * no)
    return _reduced(loss, reduction)


def entropy_with_logits(logits: Node, axis: Axis = -1, where: Array | None = None) -> Node:
    rows = Rows(logits, axis, where)
    p, logs = rows.shares, log_softmax(logits, axis, where).only(rows.live)
    # The gradient needs log p only up to a constant. Using x - max keeps the terms of a nearly flat
    # row small, and so keeps its error bound tight.
    gaps = difference(rows.x, given(logits.m, rows.peak)).only(rows.live)
    value = -(p * logs).sum(rows.axes)
    gradient = -_times_centred(p, gaps, rows.axes)
    return Node(value.terms, (logits, lambda g: g * gradient)).squeeze(rows.axes)


def kl_div_with_logits(
    p_logits: Node, q_logits: Node, axis: Axis = -1, where: Array | None = None
) -> Node:
    shape = np.broadcast_shapes(p_logits.shape, q_logits.shape)
    p_logits, q_logits = p_logits.broadcast_to(shape), q_logits.broadcast_to(shape)
    rows = Rows(p_logits, axis, where)
    p, q, axes = rows.shares, Rows(q_logits, axis, where).shares, rows.axes
    log_p, log_q = (log_softmax(x, axis, where).only(rows.live) for x in (p_logits, q_logits))
    # The terms cancel for nearly equal rows, which a better formula avoids. The millionth of them
    # that is left covers the error of this reference itself.
    terms = (p * (log_p - log_q)).sum(axes).terms
    size = np.minimum(terms.size, 4 * abs(terms.value) + terms.size / 10**6)
    return Node(
        Terms(terms.m, terms.value, size, terms.slack, terms.vanishing),
        (p_logits, lambda g: g * _times_centred(p, log_p - log_q, axes)),
        (q_logits, lambda g: g * (q * p.others(axes) - p * q.others(axes))),
    ).squeeze(axes)


def along(x: Node, parameter: Node, axes: Axes) -> Node:
    """A number, or an array with the shape of a row, lined up with the rows of ``x``."""
    sizes = dict(zip(sorted(axes), parameter.shape, strict=False))
    return parameter.reshape(tuple(sizes.get(axis, 1) for axis in range(len(x.shape))))


def _times_centred(p: Node, v: Node, axes: Axes) -> Node:
    """p·(v - Σ p·v)."""
    return p * (v * p.others(axes) - (p * v).others(axes))


def _total(x: Node) -> Node:
    return x.sum(tuple(range(len(x.shape)))).reshape(())


def _reduced(terms: Node, reduction: str, divisor: Node | None = None) -> Node:
    if reduction != "mean":
        return _total(terms) if reduction == "sum" else terms
    return _total(terms) * reciprocal(divisor or _total(given(terms.m, np.ones(terms.shape))))
