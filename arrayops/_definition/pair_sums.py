"""The families of ops that give each point of x a sum over the points of y.

Their last data argument has weights for the points of y: `v`, or else `log_v`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from arrayops._base.shapes import broadcast, collapsed, padded, resized
from arrayops._base.typing import Arguments, Shape
from arrayops._definition.op import Specs
from arrayops._definition.pairwise import Pairwise, pair_views
from arrayops._program import View


@dataclass(frozen=True, eq=False, kw_only=True)
class PairSum(Pairwise):
    """A job's shape is (..., n, m, *features), and its value is summed along m.

    `v` is aligned as (..., m, k), and this family serves k = 1. `log_v` is aligned as (..., 1, m).
    """

    def check(self, specs: Specs, options: Arguments, working_dtype: str) -> None:
        name = self.data[-1]
        super().check({n: s for n, s in specs.items() if n != name}, options, working_dtype)
        if name not in specs:
            return
        shape, points = specs[name].shape, specs.get("y", specs["x"]).shape
        count = points[len(points) - options["feature_ndims"] - 1]
        wanted = f"({count},) or (..., {count}, k)" if name == "v" else f"(..., {count})"
        if not shape or shape[-2 if name == "v" and len(shape) > 1 else -1] != count:
            raise ValueError(f"{name} has shape {shape}; for {count} points, give it {wanted}")
        try:
            self._batch_shape(specs, options)
        except ValueError:
            raise ValueError(
                f"{name} has shape {shape}, whose batch axes do not broadcast with the kernel's; "
                "make their sizes equal or 1"
            ) from None

    def align(self, specs: Specs, options: Arguments) -> dict[str, Shape]:
        name = self.data[-1]
        shapes = super().align({n: s for n, s in specs.items() if n != name}, options)
        if name not in specs:
            return shapes
        own, batch_ndim = specs[name].shape, len(shapes["x"]) - options["feature_ndims"] - 1
        own = (*own[:-1], 1, own[-1]) if name == "log_v" else (*own, 1) if len(own) == 1 else own
        extra = (1,) * (len(own) - 2 - batch_ndim)
        return {n: padded(own, batch_ndim + 2) if n == name else extra + shapes[n] for n in specs}

    def delivered_shape(self, specs: Specs, options: Arguments) -> Shape | None:
        if "v" not in specs or len(specs["v"].shape) > 1:
            return None
        x = specs["x"].shape
        return (*self._batch_shape(specs, options), x[len(x) - options["feature_ndims"] - 1])

    def _batch_shape(self, specs: Specs, options: Arguments) -> Shape:
        shapes = self.align(specs, options)
        ndim = len(shapes["x"]) - options["feature_ndims"] - 1
        return broadcast({name: shape[:ndim] for name, shape in shapes.items()})

    def views(self, specs: Specs, options: Arguments) -> dict[str, View]:
        views = pair_views({n: spec.shape for n, spec in specs.items() if n != "v"}, options)
        if "v" in specs:
            *batch, count, _ = specs["v"].shape
            views["v"] = View("v", (*batch, 1, count, *[1] * options["feature_ndims"]))
        return views

    def _job_shapes(self, views: Mapping[str, View], options: Arguments) -> tuple[Shape, Shape]:
        shape = broadcast({name: view.shape for name, view in views.items()})
        return shape, collapsed(shape, (*range(-options["feature_ndims"] - 1, 0),))


@dataclass(frozen=True, eq=False, kw_only=True)
class PairSumInTiles(PairSum):
    """Its formulas compute some rows of the matrix of pairs, and then reduce those.

    The job has a further last axis, along which lie the columns of `v` and of the value.
    """

    calls_ops = True

    def views(self, specs: Specs, options: Arguments) -> dict[str, View]:
        views = {n: View(v.source, (*v.shape, 1)) for n, v in super().views(specs, options).items()}
        if "v" in specs:
            views["v"] = View("v", resized(views["v"].shape, -1, specs["v"].shape[-1]))
        return views

    def row_axes(self, options: Arguments) -> tuple[int, ...]:
        return (*range(-options["feature_ndims"] - 2, 0),)

    def result_shape(self, shape: Shape, options: Arguments) -> Shape:
        points = shape[: -options["feature_ndims"] - 2]
        return (*points, shape[-1]) if "v" in self.data else points

    def formula_options(self, specs: Specs, options: Arguments) -> Arguments:
        omitted = ("dtype", "y", "y_rest")
        return {"options": (*[item for item in options.items() if item[0] not in omitted],)}

    def _job_shapes(self, views: Mapping[str, View], options: Arguments) -> tuple[Shape, Shape]:
        ndim = options["feature_ndims"] + 1
        pairs = broadcast({name: view.shape[:-ndim] for name, view in views.items()})
        columns = views["v"].shape[-1] if "v" in views else 1
        return (*pairs, *[1] * ndim), (*pairs[:-1], *[1] * ndim, columns)
