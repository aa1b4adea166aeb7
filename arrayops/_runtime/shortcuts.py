"""Tries an op's shortcut before its program, where the arrays' values are at hand."""

from collections.abc import Sequence
from typing import Any

from arrayops._backends.adapter import Adapter, reshape
from arrayops._base.dtypes import working_dtype
from arrayops._base.typing import Array
from arrayops._definition.op import Direction
from arrayops._program import ArraySpec
from arrayops._runtime.bound_op import BoundOp
from arrayops._runtime.plans import Runner
from arrayops._runtime.portable import Tile
from arrayops._runtime.precision import can_read


def with_shortcut(
    bound: BoundOp,
    backend: str,
    adapter: Adapter,
    arrays: Sequence[Array],
    direction: Direction,
    runner: Runner,
) -> Runner:
    """The runner, or one that first tries the shortcut. Neither holds an array."""
    op, first = bound.op, arrays[0]
    if not op.shortcut or direction != "value" or not adapter.memory_part.key(first):
        return runner
    shapes = bound.aligned or {name: x.shape for name, x in zip(bound.names, arrays, strict=True)}
    dtypes = [*map(adapter.dtype_name, arrays)]
    specs = dict(zip(shapes, map(ArraySpec, map(tuple, shapes.values()), dtypes), strict=True))
    tile = Tile(adapter, working_dtype(dtypes[0], bound.options.get("dtype", dtypes[0])), backend)
    shortcut = op.shortcut(op, specs, bound.options, tile) if can_read(adapter, first) else None
    if shortcut is None:
        return runner

    def run(adapter: Adapter, arrays: Sequence[Array]) -> Any:
        named = {n: reshape(adapter, x, specs[n].shape) for n, x in zip(specs, arrays, strict=True)}
        with adapter.isolated(arrays[0]):
            value = shortcut(**named)
        return runner(adapter, arrays) if value is None else [value]

    return run
