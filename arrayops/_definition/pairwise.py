"""The family of ops that compare each point of x with each point of y.

A pair is a row: x is viewed as (..., n, 1, *features) and y as (..., 1, m, *features), and the
formula sums along the features.
"""

import math
from dataclasses import dataclass

from arrayops._base.dtypes import Arguments, Shape
from arrayops._base.shapes import broadcast, collapsed, fits_in, padded
from arrayops._definition.op import Frame, Op
from arrayops._definition.options import positive, positive_or_zero

_SCALES = ("length_scale", "inverse_length_scale")


@dataclass(frozen=True, eq=False, kw_only=True)
class Pairwise(Op):
    data: tuple[str, ...] = ("x", "y")
    optional: tuple[str, ...] = ("y", *_SCALES)

    def check(self, arguments: Arguments, dtype: str) -> None:
        _check_scales(arguments.get("length_scale"), arguments.get("inverse_length_scale"), dtype)
        shapes, feature_ndims = self.shapes_in(arguments), arguments["feature_ndims"]
        for name in self.data:
            least = feature_ndims + (not arguments["paired"])
            if name in shapes and len(shapes[name]) < least:
                raise ValueError(
                    f"{name} has shape {shapes[name]}, but feature_ndims={feature_ndims} needs "
                    f"{least} axes or more; add an axis or lower feature_ndims"
                )
        if not arguments["paired"]:
            _check_features(shapes, feature_ndims)
        try:
            self.frame(arguments)
        except ValueError:
            listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise ValueError(
                f"the shapes of {listed} do not broadcast; make the sizes of their batch axes "
                "equal or 1, and let any amplitude broadcast against the result"
            ) from None

    def align(self, arguments: Arguments) -> dict[str, Shape]:
        shapes, paired = self.shapes_in(arguments), arguments["paired"]
        own_ndims = dict.fromkeys(shapes, arguments["feature_ndims"] + (not paired))
        own_ndims["amplitude"] = 0 if paired else 2
        batch_ndims = max(len(shape) - own_ndims[name] for name, shape in shapes.items())
        return {name: padded(each, batch_ndims + own_ndims[name]) for name, each in shapes.items()}

    def frame(self, arguments: Arguments) -> Frame:
        shapes = self.align(arguments)
        options = {name: value for name, value in arguments.items() if name not in shapes}
        feature_ndims, paired = options.pop("feature_ndims"), options.pop("paired")
        options.pop("y", None)

        sources = {"x": "x", "y": "x"} | {name: name for name in shapes}
        operands = {}
        for name, source in sources.items():
            view = shapes[source]
            if name == "amplitude":
                view += (1,) * feature_ndims
            elif not paired:
                split = len(view) - feature_ndims - (name == "y")
                view = (*view[:split], 1, *view[split:])
            operands[name] = (source, view)

        shape = broadcast({name: view for name, (_, view) in operands.items()})
        axes = tuple(range(-feature_ndims, 0))
        result_shape = shape[: len(shape) - feature_ndims]
        return Frame(operands, options, shape, axes, collapsed(shape, axes), result_shape, 1, True)


def _check_scales(length_scale: object, inverse: object, dtype: str) -> None:
    if length_scale is not None and inverse is not None:
        raise ValueError("both length_scale and inverse_length_scale are given; pass only one")
    if isinstance(length_scale, float) and length_scale != math.inf:
        positive("length_scale", length_scale, dtype)
    if isinstance(inverse, float):
        positive_or_zero("inverse_length_scale", inverse, dtype)


def _check_features(shapes: dict[str, Shape], feature_ndims: int) -> None:
    def last(name: str, ndims: int) -> Shape:
        return shapes[name][max(len(shapes[name]) - ndims, 0) :]

    features = last("x", feature_ndims)
    if "y" in shapes and last("y", feature_ndims) != features:
        raise ValueError(
            f"x has features of shape {features} and y of shape {last('y', feature_ndims)}; "
            "give both the same features"
        )
    for name in _SCALES:
        if name in shapes and not fits_in(last(name, feature_ndims + 1), (1, *features)):
            raise ValueError(
                f"{name} has shape {shapes[name]}; give it one that broadcasts against "
                f"(..., {', '.join(map(str, (1, *features)))})"
            )
