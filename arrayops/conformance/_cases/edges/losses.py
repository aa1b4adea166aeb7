"""Edge cases of losses, entropy and divergence."""

from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np

from arrayops.conformance._cases.case import seeded
from arrayops.conformance._cases.edges.edge import LOG2, Edge, MakeEdge, Table
from arrayops.conformance._reference.formats import Format


def _flat(*names: str) -> dict[str, Any]:
    return {"gradients": dict.fromkeys(names, 0), "tangent": 0, "second": 0}


def _cross_entropy(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    def labelled(logits: list[Any], labels: Any, **options: Any) -> dict[str, Any]:
        return {"logits": logits, "target": np.array(labels)} | options

    smooth, flat = {"label_smoothing": 0.5}, _flat("logits")
    ignored = labelled([[nan, inf], [1, 2]], [0, 0], ignore_index=0, weight=[1, nan])
    yield edge("every label ignored", ignored | smooth, value=0, **_flat("logits", "weight"))
    yield edge(
        "an ignored row",
        labelled([[nan, 1], [2, 2]], [-1, 1], ignore_index=-1, reduction="none"),
        value=[0, LOG2],
        cotangent=[nan, 2],
        gradients={"logits": [[0, 0], [1, -1]]},
    )
    unused = labelled([[2, 2], [1, 2]], [0, 1], ignore_index=1, weight=[3, nan])
    pulls = {"logits": [[-0.5, 0.5], [0, 0]]}
    yield edge("the weight of an ignored class", unused, value=LOG2, gradients=pulls)
    for name, arguments in {
        "a label on -inf": labelled([1, -inf, 2], 1),
        "a label on a masked class": labelled([1, nan, 2], 1, where=[True, False, True]) | smooth,
        "a label in a dead row": labelled([-inf, -inf], 0),
        "probability on -inf": {"logits": [1, -inf], "target": [0.5, 0.5]},
    }.items():
        yield edge(name, arguments, value=inf, **flat)
    yield edge("weight 0 on -inf", labelled([1, -inf], 1, weight=[1, 0]), value=0, **flat)
    for name, size in {"huge": format.largest, "tiny": format.tiny, "infinite": inf}.items():
        heavy = labelled([[2, 2], [2, 2]], [0, 0], weight=[size, 1])
        yield edge(f"{name} weights", heavy, value=LOG2, gradients={"logits": [[-0.25, 0.25]] * 2})
    summed = labelled([[1, 2], [0, -inf]], [1, 0], weight=[inf, inf], reduction="none")
    yield edge("an infinite weight on the peak", summed, value=[inf, 0])
    masked = {"where": [True, False, True], "weight": [1, nan, 1]} | smooth
    halves = {"logits": [-0.25, 0, 0.25]}
    yield edge("smoothing", labelled([2, nan, 2], 0) | masked, value=LOG2, gradients=halves)
    soft = {"logits": [2, inf, 2], "target": [1, nan, 0]} | masked
    gradients = halves | {"target": [LOG2 / 2, 0, LOG2 / 2], "weight": [0.75 * LOG2, 0, LOG2 / 4]}
    yield edge("masked probabilities", soft, value=LOG2, gradients=gradients)
    rows = labelled([[inf, 0], [inf, 0], [nan, 0], [nan, -inf]], [0, 1, 1, 1], reduction="none")
    slopes = {"logits": [[0, 0], [1, -1], [nan, nan], [nan, 0]]}
    yield edge("+inf and NaN", rows, value=[0, inf, nan, nan], gradients=slopes)


def _binary_cross_entropy(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    table: list[list[float]] = [  # logit, target, value, and the first two derivatives in the logit
        [-inf, 0, 0, 0, 0],
        [inf, 1, 0, 0, 0],
        [inf, 0.25, inf, 0.75, 0],
        [-inf, 1, inf, -1, 0],
        [0, 0.25, LOG2, 0.25, 0.25],
        [-0.0, 1, LOG2, -0.5, 0.25],
        [nan, 0, nan, nan, nan],
        [inf, nan, nan, nan, nan],
    ]
    logits, target, value, first, second = map(list, zip(*table, strict=True))
    arguments = {"logits": logits, "target": target, "reduction": "none"}
    yield edge("limits", arguments, value=value, gradients={"logits": first}, second=second)
    wrong = {"logits": [-inf, -inf], "target": [1, 1]}
    yield edge("weights of 0", wrong | {"weight": [0, 1], "pos_weight": [1, 0]}, value=0, tangent=0)
    for name, weights, loss, slope in [
        ("no positives", {"target": [0], "pos_weight": [inf]}, LOG2, 0.5),
        ("weight 0 on inf", {"target": [1], "pos_weight": [inf], "weight": [0]}, 0, 0),
        ("inf on pos_weight 0", {"target": [1], "pos_weight": [0], "weight": [inf]}, 0, 0),
        ("an infinite weight", {"target": [0], "weight": [inf]}, inf, inf),
    ]:
        yield edge(name, {"logits": [0]} | weights, value=loss, gradients={"logits": slope})
    sure = {"logits": [2000, inf, -inf], "target": [1, 1, 1], "reduction": "none"}
    yield edge("an infinite pos_weight", sure | {"pos_weight": [inf]}, value=[inf, 0, inf])
    small = {"logits": [2.0**-12], "target": [0.25]}
    yield edge("a small logit", small, gradients={"target": -(2.0**-12)})


def _entropy(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    flat = _flat("logits")
    for name, arguments, value in [
        ("all -inf", {"logits": [-inf, -inf]}, 0),
        ("all masked", {"logits": [nan, inf], "where": [False, False]}, 0),
        ("empty", {"logits": []}, 0),
        ("masked slots", {"logits": [3, nan, 3, -inf], "where": [True, False, True, True]}, LOG2),
        ("+inf", {"logits": [inf, 5, inf]}, LOG2),
    ]:
        yield edge(name, arguments, value=value, **flat)
    gradients = {"logits": [[nan, nan, 0], [0, 0, 0]]}
    rows = {"logits": [[nan, 1, -inf], [2, 2, -inf]]}
    yield edge("NaN stays in its row", rows, value=[nan, LOG2], gradients=gradients)


def _kl_div(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    def pair(p: list[Any], q: list[Any]) -> dict[str, Any]:
        return {"p_logits": p, "q_logits": q}

    for name, arguments, value in [
        ("p has no entries", pair([-inf, -inf], [1, 2]), 0),
        ("neither has", pair([-inf, -inf], [-inf, -inf]), 0),
        ("all masked", pair([nan, 1], [1, nan]) | {"where": [False, False]}, 0),
        ("empty", pair([], []), 0),
        ("q lacks an entry", pair([0, -2000], [1, -inf]), inf),
        ("q has +inf", pair([0, 0], [inf, 0]), inf),
        ("both lack an entry", pair([1, -inf, 1], [2, -inf, 2]), 0),
    ]:
        yield edge(name, arguments, value=value, **_flat("p_logits", "q_logits"))
    masked = pair([inf, 0, nan], [1, 1, nan]) | {"where": [True, True, False]}
    gradients: dict[str, Any] = {"p_logits": 0, "q_logits": [-0.5, 0.5, 0]}
    yield edge("p has +inf", masked, value=LOG2, gradients=gradients)
    gradients = dict.fromkeys(gradients, [[nan, nan], [nan, nan], [0, 0]])  # noqa: RUF024
    rows = pair([[nan, 1], [1, 1], [1, 1]], [[1, 1], [1, nan], [1, 1]])
    yield edge("NaN stays in its row", rows, value=[nan, nan, 0], gradients=gradients)
    x = (3 * seeded("equal").standard_normal((20, 7))).tolist()
    yield edge("equal logits", pair(x, x), value=0)


def _linear(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    layer = {"hidden": [[0, 0], [nan, 1]], "weight": [[1, 0], [0, 1]], "ignore_index": -1}
    gradients = {"hidden": [[-0.5, 0.5], [0, 0]], "weight": 0}
    for reduction, value in (("mean", LOG2), ("none", [LOG2, 0])):
        arguments = layer | {"target": np.array([0, -1]), "reduction": reduction}
        yield edge("NaN in an ignored token", arguments, value=value, gradients=gradients)
    nothing = {"value": 0, "cotangent": inf, "gradients": {"hidden": 0, "weight": 0}}
    yield edge("all ignored", layer | {"target": np.array([-1, -1])}, **nothing)
    masked = layer | {"target": np.array([0, -1]), "bias": [0, -inf]}
    yield edge("a class with a bias of -inf", masked, value=0, gradients={"hidden": 0, "bias": 0})


def _focal(edge: MakeEdge, format: Format) -> Iterator[Edge]:
    logits, target = [inf, -inf, inf, -inf, 4096, -4096, nan, 1], [1, 0, 0, 1, 1, 1, 1, nan]
    answers = {
        "value": [0, 0, inf, inf, 0, 4096, nan, nan],
        "gradients": {"logits": [0, 0, 1, -1, 0, -1, nan, nan]},
    }
    for gamma in (0.0, 0.5, 2.0):
        arguments = {"logits": logits, "target": target, "gamma": gamma, "reduction": "none"}
        yield edge(f"limits, γ={gamma}", arguments, **answers)
    off = {"logits": [inf], "target": [0], "alpha": 1.0}
    yield edge("a weight of 0", off, value=0, gradients={"logits": 0})
    yield edge("far", {"logits": [4096, -4096], "target": [1, 1], "gamma": 0.5}, second=0)


TABLE: Table = {
    "sigmoid_focal_loss": _focal,
    "linear_cross_entropy": _linear,
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy_with_logits": _binary_cross_entropy,
    "entropy_with_logits": _entropy,
    "kl_div_with_logits": _kl_div,
}
