"""What `kernel_matmul` and `kernel_logsumexp` share: a kernel's options, and its tiles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arrayops._base.typing import Arguments, Array
from arrayops._definition import PairSum, Pairwise
from arrayops._ops.pairwise import radial
from arrayops._ops.pairwise.kernels import matern, rbf
from arrayops._runtime.portable import Tile
from arrayops._runtime.tiles import Call, widened

_OPTIONS = {"length_scale": None, "inverse_length_scale": None, "amplitude": 1.0}
_OPTIONS |= {"feature_ndims": 1, "dtype": None}


def kernel_arguments(caller: str, kernel: Any, options: Arguments) -> Arguments:
    """The kernel's options, with their defaults. `rbf` is `matern` with an infinite ν."""
    if kernel is not matern and kernel is not rbf:
        raise TypeError(f"{caller}: kernel is {kernel!r}; pass arrayops.matern or arrayops.rbf")
    defaults = {"nu": 2.5, **_OPTIONS} if kernel is matern else _OPTIONS
    for name in options:
        if name not in defaults:
            raise TypeError(
                f"{caller}: {name} is no option here; "
                f"with {kernel.__name__}, pass {', '.join(defaults)}"
            )
    return {"nu": math.inf, **defaults, **options, "paired": False}


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelSum(radial.Radial, PairSum):
    def named_arguments(self, given: Arguments) -> Arguments:
        data = {name: given.pop(name) for name in self.data}
        return data | kernel_arguments(self.name, given.pop("kernel"), given)


def of_pairs(tile: Tile, op: Pairwise, options: Any, operands: Mapping[str, Array]) -> Call:
    """A pairwise op on a tile, whose x and y already have an axis for each other's points."""
    options = dict(options, paired=True)
    arrays = {name: unpadded(tile, name, x, options) for name, x in operands.items()}
    return Call(tile, op.of_integers if "x_rest" in arrays else op, arrays, options)


def unpadded(tile: Tile, name: str, x: Array, options: Arguments) -> Array:
    """An operand without the job's last axis, and without the features if it has none."""
    count = 1 + options["feature_ndims"] * (name in ("amplitude", "nu", "log_v", "cotangent"))
    return widened(tile, x[(..., *[0] * count)])


def unpadded_all(tile: Tile, arrays: Mapping[str, Array], options: Any) -> dict[str, Array]:
    return {name: unpadded(tile, name, x, dict(options)) for name, x in arrays.items()}
