"""What arrayops needs to know about Dask."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from arrayops._backends.hooks import Decline, Implementation, Request
from arrayops._backends.registry import Backend, adapter_for
from arrayops._base.dtypes import Array
from arrayops._definition.op import OwnFormula, implement
from arrayops._formula.primitives import Engine, Job
from arrayops_dask._blocks import NamedEngine
from arrayops_dask._jobs import run_lazily
from arrayops_dask._namespace import NAMESPACE
from arrayops_dask._overrides import over_blocks
from arrayops_numpy import NumPyDtypes


class DaskAdapter(NumPyDtypes):
    _is_lazy = True

    def accept(self, x: Array) -> Array:
        if any(map(math.isnan, x.shape)):
            raise TypeError("of unknown size; call its compute_chunk_sizes() first")
        try:
            adapter_for(x._meta).accept(x._meta)
        except TypeError as error:
            raise TypeError(f"made of blocks that cannot be used: {error}") from None
        return x

    def device(self, x: Array) -> str:
        return adapter_for(x._meta).device(x._meta)

    def placement(self, x: Array) -> Any:
        return x._meta

    def is_writable(self, x: Array) -> bool:
        return True  # assignment gives it a new graph

    def _offer(self, backend: Backend, request: Request, like: Array) -> Implementation | Decline:
        answer = backend.offer(request)
        if isinstance(answer, OwnFormula):
            return implement(request, NamedEngine(backend.name, request))
        if isinstance(answer, Decline):
            request = replace(request, library=adapter_for(like._meta).name)
            if not isinstance(answer := backend.offer(request), Decline):
                return partial(over_blocks, request, answer)
        return answer

    def _submit(self, engine: Engine, job: Job) -> Sequence[Array]:
        return run_lazily(engine, job)


ADAPTER = DaskAdapter("dask", NAMESPACE)
