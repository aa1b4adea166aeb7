"""What `kernel_matmul` and `kernel_logsumexp` share: a kernel's options, and its tiles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arrayops._base.typing import Arguments, Array
from arrayops._definition import Op, PairSum, Pairwise
from arrayops._definition.op import OTHER_OPS
from arrayops._ops.pairwise import radial
from arrayops._ops.pairwise.kernels import matern, rbf
from arrayops._runtime.portable import Tile
from arrayops._runtime.tiles import Call, widened

KERNEL_OPTIONS = {"length_scale": None, "inverse_length_scale": None, "amplitude": 1.0}
KERNEL_OPTIONS |= {"feature_ndims": 1}


def with_kernel(op: Op, kernel: Any, options: Arguments) -> tuple[Op, Arguments]:
    """The sum's op for this kernel, and the kernel's options with their defaults."""
    own: Any
    fixed: Arguments = {}
    if kernel is matern:
        own = {"nu": 2.5}
    elif kernel is rbf:  # it is `matern` with an infinite ν
        own, fixed = {}, {"nu": math.inf}
    elif (own := getattr(kernel, "_kernel_options", None)) is not None:
        op = OTHER_OPS[f"{kernel._arrayops_op.key}_{op.name}"]
    else:
        raise TypeError(
            f"{op.name}: kernel is {kernel!r}; pass arrayops.matern, arrayops.rbf or a kernel "
            "from arrayops.extend.radial_kernel"
        )
    defaults = {**own, **KERNEL_OPTIONS, "dtype": None}
    for name in options:
        if name not in defaults:
            raise TypeError(
                f"{op.name}: {name} is no option here; "
                f"with {kernel.__name__}, pass {', '.join(defaults)}"
            )
    for name, default in own.items():
        if default is None and name not in options:
            raise TypeError(f"{op.name}: {kernel.__name__} needs {name}; pass it by name")
    return op, {**fixed, **defaults, **options, "paired": False}


def fields_like(kernel: Op, name: str) -> Arguments:
    """The fields of a sum that takes this kernel's arguments."""
    fields = {each: getattr(kernel, each) for each in ("parameters", "options", "constants")}
    key = name if kernel.source is None else f"{kernel.key}_{name}"
    return fields | {"name": name, "key": key, "source": kernel.source}


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelSum(radial.Radial, PairSum):
    def as_called(self, given: Arguments) -> tuple[Op, Arguments]:
        data = {name: given.pop(name) for name in self.data}
        op, options = with_kernel(self, given.pop("kernel"), given)
        return op, data | options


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
