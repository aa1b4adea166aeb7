"""Inputs for the ops that sum over pairs: two of kernels, and a linear layer's cross-entropy."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import arrayops as ao
from arrayops.conformance._cases.case import Case, seeded
from arrayops.conformance._cases.family import LARGE_COPIES
from arrayops.conformance._reference.arithmetic import PERIOD, floats
from arrayops.conformance._reference.formats import FLOAT64, Format

Shape = tuple[int, ...]


def _drawn(label: str, format: Format, shapes: dict[str, Shape | None], **options: Any) -> Case:
    random, arrays = seeded(label), dict[str, Any]()
    for name, shape in shapes.items():
        is_positive = name in ("length_scale", "inverse_length_scale", "amplitude")
        values = random.uniform(0.5, 2, shape) if is_positive else random.standard_normal(shape)
        arrays[name] = None if shape is None else format.round(values)
    features = (shapes.get("x") or (1,))[-1]
    return Case(label, format, arrays | options, features=features)


class KernelProducts:
    weights = "v"

    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        n, m = (2, 3) if format == FLOAT64 else (19, 131)
        plain = self._case("plain", format, (n, 3), (m, 3), (m,), length_scale=())
        for nu in (0.5, 1.5, 2.5, math.inf, 1.7):
            yield plain.varied(f"ν={nu}", kernel=ao.matern, nu=nu)
        yield self._case("without y", format, (3, 2), None, (3,), inverse_length_scale=(2,))
        learned = self._case("learned", format, (2, 2), (3, 2), (3,))
        yield replace(learned.varied("ν", kernel=ao.matern, nu=format.round(1.5)), order=1)
        yield self._case("scalar points", format, (2,), (3,), (3,)).varied("", feature_ndims=0)

        x, y = (floats(plain.arguments[name]) for name in "xy")
        offset = 1 / (16 * format.epsilon)
        yield plain.varied("offset", x=format.round(x + offset), y=format.round(y + offset))
        yield plain.varied("equal points", y=format.round(np.resize(x, y.shape)))
        yield from self._own_cases(plain, format)
        # With positive weights and every y on one side, a long sum does not cancel.
        many = self._case("many points", format, (2, 2), (PERIOD, 2), (PERIOD,))
        positive = {name: abs(many.arguments[name]) for name in ("y", self.weights)}
        yield replace(many.with_options(positive), copies=40_000 if full else 1_500, order=1)

    def _own_cases(self, plain: Case, format: Format) -> Iterator[Case]:
        n, m = (2, 3) if format == FLOAT64 else (19, 131)
        yield self._case("columns", format, (n, 2), (m, 2), (m, 2), length_scale=(2,))
        yield self._case("batches", format, (2, 1, 2, 2), (3, 2), (2, 3, 2), amplitude=(2, 3))
        yield self._case("a batch of vectors", format, (2, 2), (3, 2), (2, 3, 1))
        many = self._case("many points and columns", format, (2, 2), (PERIOD, 2), (PERIOD, 2))
        yield replace(many.with_options({"v": abs(many.arguments["v"])}), copies=1_500, order=1)

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        x = floats(format.every_value())
        x = x[(x == 0) | ((x * x >= format.working.tiny) & (x * x <= 2.0**100))]
        # The others are integers, so they have no gradient, which would be a sum over every value.
        others = {"y": np.zeros(1, np.int8), self.weights: np.ones(1, np.int8), "feature_ndims": 0}
        yield Case("every distance", format, {"x": format.round(x)} | others)

    def samples(self, format: Format) -> Iterator[Case]:
        scales = {"length_scale": (2,), "amplitude": (2, 1, 1)}
        yield self._case("sample", format, (2, 3, 2), (4, 2), (4,), **scales)
        yield self._case("second sample", format, (3, 2), None, (3, 3))
        yield replace(self._case("large", format, (PERIOD, 2), (2, 2), (2,)), copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        for n, m, d in [(0, 3, 2), (3, 0, 2), (2, 3, 0), (1, 1, 1)]:
            for weights in [(m,), (m, 2) if self.weights == "v" else (2, m)]:
                yield self._case(f"sizes {n, m, d}, {weights}", format, (n, d), (m, d), weights)

    def _case(
        self, name: str, format: Format, x: Shape, y: Shape | None, weights: Shape, **scales: Shape
    ) -> Case:
        return _drawn(name, format, {"x": x, "y": y, self.weights: weights, **scales})


class KernelLogSums(KernelProducts):
    weights = "log_v"

    def _own_cases(self, plain: Case, format: Format) -> Iterator[Case]:
        y, log_v = (floats(plain.arguments[name]) for name in ("y", "log_v"))
        yield plain.varied("every term underflows", y=format.round(y + 45))
        far = plain.varied("far", y=format.round(y + 2000), kernel=ao.matern)
        yield from (far.varied(f"ν={nu}", nu=nu) for nu in (0.5, 2.5))
        yield plain.varied(
            "dropped points", log_v=format.round(np.where(log_v < 0, -np.inf, log_v))
        )
        yield plain.varied("large weights", log_v=format.round(300 * log_v))
        yield self._case("batches", format, (2, 1, 2, 2), (3, 2), (2, 3), amplitude=(2, 3))
        yield _drawn("no weights", format, {"x": (3, 2)})


class LinearLayers:
    def hard_cases(self, format: Format, full: bool) -> Iterator[Case]:
        tokens, features, classes = (2, 2, 3) if format == FLOAT64 else (9, 33, 131)
        case = _layer("plain", format, (2, tokens), features, classes)
        for reduction in ("mean", "sum", "none"):
            yield case.varied(reduction, reduction=reduction)
        labels = case.arguments["target"]
        yield case.varied("ignored", ignore_index=int(labels[0, 0]), label_smoothing=0.1)
        yield case.varied("all ignored", target=labels * 0 - 100, ignore_index=-100)
        yield case.varied("with a number for bias", bias=0.5)

        weight = np.eye(3, 4) * 6 + floats(case.arguments["weight"])[:3, :1] / 8
        confident = {"hidden": format.round(weight), "weight": format.round(weight)}
        yield Case("confident", format, confident | {"target": np.arange(3), "reduction": "none"})

    def exhaustive_cases(self, format: Format) -> Iterator[Case]:
        x = floats(format.every_value())
        x = x[abs(x) < 64]
        # The weight holds integers, so it has no gradient, which would be a sum over every value.
        others = {
            "weight": np.array([[1], [0]], np.int8),
            "target": np.zeros(len(x), int),
            "reduction": "none",
        }
        yield Case("every logit", format, {"hidden": format.round(x[:, None])} | others)

    def samples(self, format: Format) -> Iterator[Case]:
        yield _layer("sample", format, (2, 3), 4, 5)
        yield _layer("second sample", format, (3,), 2, 4).varied("", reduction="none")
        yield replace(_layer("large sample", format, (PERIOD,), 2, 3), copies=LARGE_COPIES)

    def odd_shapes(self, format: Format) -> Iterator[Case]:
        for tokens, features, classes in [((), 2, 3), ((0,), 2, 3), ((2,), 0, 3), ((1,), 1, 1)]:
            yield _layer(f"sizes {tokens, features, classes}", format, tokens, features, classes)


def _layer(name: str, format: Format, tokens: Shape, features: int, classes: int) -> Case:
    shapes = {"hidden": (*tokens, features), "weight": (classes, features), "bias": (classes,)}
    target = np.asarray(seeded(name).randint(classes, size=tokens), np.int64)
    case = _drawn(name, format, {**shapes}, target=target)
    return case.with_options({"weight": format.round(floats(case.arguments["weight"]) / 4)})
