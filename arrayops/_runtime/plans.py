"""Has an engine compile a program, and runs the plan on a library's arrays."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from arrayops._backends.adapter import Adapter
from arrayops._backends.memory import Memory
from arrayops._base.errors import Decline
from arrayops._base.typing import Array
from arrayops._formula import Numbers
from arrayops._program import Engine, Layout, Plan, Program
from arrayops._runtime import cache

Runner: TypeAlias = Callable[[Adapter, Sequence[Array]], Sequence[Array] | Decline]
"""Computes the outputs from arrays of certain layouts. It holds no array."""


class PlanRunner:
    """Allocates a plan's outputs and workspace, and runs it."""

    __slots__ = ("_allocators", "_count", "_is_on_host", "_numbers", "_plan")

    def __init__(
        self, plan: Plan, numbers: list[float], adapter: Adapter, is_on_host: bool
    ) -> None:
        layouts = [*plan.outputs]
        self._plan, self._numbers, self._is_on_host = plan, numbers, is_on_host
        self._count = len(layouts)
        if plan.workspace_bytes:
            layouts.append(Layout.dense("float32", (-(-plan.workspace_bytes // 4),)))
        self._allocators = [adapter.memory_part.allocator(self._stored(x)) for x in layouts]

    def _stored(self, layout: Layout) -> Layout:
        return layout

    def resized(self, adapter: Adapter, arrays: Sequence[Array]) -> "PlanRunner | None":
        layouts: Any = [*map(adapter.memory_part.layout, arrays)]
        plan = self._plan.resized(layouts)
        return PlanRunner(plan, self._numbers, adapter, self._is_on_host) if plan else None

    def __call__(self, adapter: Adapter, arrays: Sequence[Array]) -> Sequence[Array] | Decline:
        like, fresh = arrays[0], []
        for allocate in self._allocators:
            fresh.append(allocate(like))
        addresses = [*map(adapter.memory_part.address, (*arrays, *fresh))]
        stream = adapter.memory_part if self._is_on_host else adapter.stream(like)
        # On a GPU, the allocator does not reuse the workspace until the stream is done with it.
        return self._plan.run(addresses, self._numbers, stream) or fresh[: self._count]


class _IsolatedRunner(PlanRunner):
    """For an adapter with no memory part, whose `buffer` or `stream` may depend on `isolated`."""

    def _stored(self, layout: Layout) -> Layout:
        """The library's `permute_dims` may copy, so an output is permuted only after the run."""
        return Layout.dense(layout.dtype, tuple([layout.shape[axis] for axis in layout.order]))

    def __call__(self, adapter: Adapter, arrays: Sequence[Array]) -> Sequence[Array] | Decline:
        with adapter.isolated(arrays[0]):
            if isinstance(outputs := super().__call__(adapter, arrays), Decline):
                return outputs
            orders = [layout.order for layout in self._plan.outputs]
            return [
                x
                if order == sorted(order)
                else adapter.core_xp.permute_dims(x, (*map(order.index, sorted(order)),))
                for x, order in zip(outputs, orders, strict=True)
            ]


def compiled(
    engine: Engine,
    program: Program,
    adapter: Adapter,
    arrays: Sequence[Array],
    is_kept: bool = False,
) -> Runner | Decline:
    """What runs the program on these arrays, and on any others of the same layouts.

    `is_kept` says that the caller's own entry in the cache will hold the result.
    """
    if program.calls_ops:
        return Decline("it is not one plan, but a loop over other ops")
    layouts: Any = tuple(map(adapter.memory_part.layout, arrays))
    if None in layouts:
        return Decline("a raw kernel cannot read these arrays")
    if is_kept and not program.numbers:
        plan = engine.compile(program, layouts)
    else:
        # The numbers are left out of this key, so a new value of a float option finds its plan.
        key = engine, program.inputs, tuple(program.steps), tuple(program.outputs), layouts
        if (plan := cache.lookup(key)) is None:
            cache.store(key, plan := engine.compile(program, layouts))
    if isinstance(plan, Decline):
        return plan
    numbers: Any = [
        x for n in program.numbers.values() for x in (n if type(n) is Numbers else (n,))
    ]
    if (own := adapter.memory_part.runner(plan, numbers)) is not None:
        return own
    runner = _IsolatedRunner if type(adapter.memory_part) is Memory else PlanRunner
    return runner(plan, numbers, adapter, adapter.device(arrays[0]) == "cpu")
