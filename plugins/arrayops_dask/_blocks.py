"""What a worker runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from arrayops._backends.adapter import Adapter
from arrayops._backends.hooks import Decline, Request
from arrayops._backends.registry import adapter_for, registered
from arrayops._base.dtypes import Array
from arrayops._definition.op import OwnFormula
from arrayops._formula.primitives import Engine, Job
from arrayops._runtime import portable as _portable


@dataclass(frozen=True)
class NamedEngine:
    """A built-in backend's engine. It travels by name, since a kernel belongs to one process."""

    backend: str
    request: Request

    def __call__(self, adapter: Adapter, job: Job) -> Sequence[Array] | Decline:
        answer = next((b.offer(self.request) for b in registered() if b.name == self.backend), None)
        if not isinstance(answer, OwnFormula):
            return Decline(f"this worker cannot run {self.backend}")
        engine: Engine = answer.args[0]
        return engine(adapter, job)


@dataclass(frozen=True)
class BlockJob:
    """Runs a bare job on the blocks that it is given."""

    engine: Engine
    job: Job

    def __call__(self, *blocks: Array) -> Any:
        adapter = adapter_for(blocks[0])
        job = self.job.filled(map(adapter.accept, blocks))
        values = self.engine(adapter, job)
        if isinstance(values, Decline):
            values = _portable.engine(adapter, job)
        # A part of a formula may leave out an operand, and with it an axis.
        values = [
            x if x.shape == result.shape else adapter.namespace.broadcast_to(x, result.shape)
            for x, result in zip(values, job.results, strict=True)
        ]
        return values[0] if len(values) == 1 else tuple(values)
