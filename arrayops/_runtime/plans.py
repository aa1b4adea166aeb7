"""Has an engine compile a program, and runs the plan on a library's arrays."""

from collections.abc import Sequence
from typing import Any

from arrayops._backends.adapter import Adapter
from arrayops._base.errors import Decline
from arrayops._base.typing import Array
from arrayops._formula import Numbers
from arrayops._program import Engine, Layout, Plan, Program
from arrayops._runtime import cache


class PlanRunner:
    """Allocates a plan's outputs and workspace, and runs it."""

    __slots__ = ("_allocators", "_count", "_numbers", "_plan", "_threads")

    def __init__(self, plan: Plan, program: Program, adapter: Adapter, device: str) -> None:
        layouts = [*plan.outputs]
        self._plan, self._count = plan, len(layouts)
        if plan.workspace_bytes:
            layouts.append(Layout.dense("float32", (-(-plan.workspace_bytes // 4),)))
        self._allocators = [*map(adapter.memory.allocator, layouts)]
        self._threads = adapter.memory if device == "cpu" else None
        self._numbers: list[float] = []
        for number in program.numbers.values():
            self._numbers += number if isinstance(number, Numbers) else (number,)

    def __call__(self, adapter: Adapter, arrays: Sequence[Array]) -> Sequence[Array] | Decline:
        like = arrays[0]
        fresh = [allocate(like) for allocate in self._allocators]
        addresses = [*map(adapter.memory.address, (*arrays, *fresh))]
        stream: Any = self._threads or adapter.stream(like)
        # On a GPU, the allocator does not reuse the workspace until the stream is done with it.
        return self._plan.run(addresses, self._numbers, stream) or fresh[: self._count]


def compiled(
    engine: Engine, program: Program, adapter: Adapter, arrays: Sequence[Array]
) -> PlanRunner | Decline:
    """What runs the program on these arrays, and on any others of the same layouts."""
    layouts: Any = tuple(map(adapter.memory.layout, arrays))
    if None in layouts:
        return Decline("a raw kernel cannot read these arrays")
    # The numbers are left out of this key, so a new value of a float option finds its plan.
    key = engine, program.inputs, tuple(program.steps), tuple(program.outputs), layouts
    if (plan := cache.lookup(key)) is None:
        cache.store(key, plan := engine.compile(program, layouts))
    if isinstance(plan, Decline):
        return plan
    return PlanRunner(plan, program, adapter, adapter.device(arrays[0]))
