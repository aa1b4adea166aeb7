"""The family of ops that compare each point of x with each point of y.

x is viewed as (..., n, 1, *features) and y as (..., 1, m, *features). So each pair of points is a
row, and the formula sums along the features.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from arrayops._base.forks import cached_property
from arrayops._base.shapes import broadcast, fits_in, padded
from arrayops._base.typing import Arguments, Shape
from arrayops._definition.op import Op, Specs, shapes_of
from arrayops._definition.options import positive, positive_or_zero
from arrayops._formula import Formula, Math
from arrayops._program import View

_SCALES = ("length_scale", "inverse_length_scale")
_RESTS = ("x_rest", "y_rest")
_BY_PAIR = ("amplitude", "nu", "log_v")  # the arrays that have no feature axes


@dataclass(frozen=True, eq=False, kw_only=True)
class Pairwise(Op):
    data: tuple[str, ...] = ("x", "y")
    optional: tuple[str, ...] = ("y", *_SCALES)
    reduces: bool = True

    is_pairwise = True
    shape_options = ("feature_ndims", "paired", "y", "y_rest")

    @cached_property
    def of_integers(self) -> "Pairwise":
        """The op for integers too large for a float. They come as x + x_rest and y + y_rest."""
        op = replace(self, key=f"{self.key}.of_integers", parameters=(*self.parameters, *_RESTS))
        if self.calls_ops:
            return op
        formulas = {name: partial(_of_offset, each) for name, each in vars(self.rule).items()}
        return replace(op, value=partial(_of_offset, self.value), rule=type(self.rule)(**formulas))

    @property
    def undifferentiated(self) -> tuple[str, ...]:
        return (*self.masks, *_RESTS)

    def depends_on_offsets(self, given: Arguments) -> bool:
        """Whether the points matter only through x - y."""
        return not (isinstance(given.get("metric"), str) and given["metric"] == "cosine")

    def check(self, specs: Specs, options: Arguments, working_dtype: str) -> None:
        scale, inverse = (specs.get(name, options.get(name)) for name in _SCALES)
        _check_scales(scale, inverse, working_dtype)
        # A rest has the shape of its points, so an error need not name it.
        specs = {name: spec for name, spec in specs.items() if not name.endswith("_rest")}
        shapes, feature_ndims = shapes_of(specs), options["feature_ndims"]
        if shapes.get("nu"):
            raise ValueError(
                f"nu has shape {shapes['nu']}; pass a number, or an array with no axes"
            )
        for name in ("x", "y"):
            least = feature_ndims + (not options["paired"])
            if name in shapes and len(shapes[name]) < least:
                raise ValueError(
                    f"{name} has shape {shapes[name]}, but feature_ndims={feature_ndims} needs "
                    f"{least} axes or more; add an axis or lower feature_ndims"
                )
        if not options["paired"]:
            _check_features(shapes, feature_ndims)
        views = pair_views(Pairwise.align(self, specs, options), options)
        try:
            broadcast({name: view.shape for name, view in views.items()})
        except ValueError:
            listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise ValueError(
                f"the shapes of {listed} do not broadcast; make the sizes of their batch axes "
                "equal or 1, and let any amplitude broadcast against the result"
            ) from None

    def align(self, specs: Specs, options: Arguments) -> dict[str, Shape]:
        shapes, paired = shapes_of(specs), options["paired"]
        own_ndims = dict.fromkeys(shapes, options["feature_ndims"] + (not paired))
        own_ndims |= dict.fromkeys(_BY_PAIR, 0 if paired else 2)
        batch_ndims = max(len(shape) - own_ndims[name] for name, shape in shapes.items())
        return {name: padded(each, batch_ndims + own_ndims[name]) for name, each in shapes.items()}

    def views(self, specs: Specs, options: Arguments) -> dict[str, View]:
        return pair_views(shapes_of(specs), options)

    def row_axes(self, options: Arguments) -> tuple[int, ...]:
        return tuple(range(-options["feature_ndims"], 0))

    def result_shape(self, shape: Shape, options: Arguments) -> Shape:
        return shape[: len(shape) - options["feature_ndims"]]


def _of_offset(formula: Formula, xp: Math, /, *directions: Any, **operands: Any) -> Any:
    x, y, x_rest, y_rest = map(operands.pop, ("x", "y", *_RESTS))
    return formula(xp, *directions, x=(x - y) + (x_rest - y_rest), y=0.0, **operands)


def pair_views(shapes: dict[str, Shape], options: Arguments) -> dict[str, View]:
    views, feature_ndims = {}, options["feature_ndims"]
    sources = {"x": "x", "y": "x"} | ({"y_rest": "x_rest"} if "x_rest" in shapes else {})
    for name, source in (sources | {name: name for name in shapes}).items():
        shape = shapes[source]
        if name in _BY_PAIR:
            shape += (1,) * feature_ndims
        elif not options["paired"]:
            split = len(shape) - feature_ndims - (name in ("y", "y_rest"))
            shape = (*shape[:split], 1, *shape[split:])
        views[name] = View(source, shape)
    return views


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
