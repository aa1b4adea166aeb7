"""An example backend: float16 activations on NumPy, each a table of all 65,536 results.

It gives values alone, so derivatives stay the built-in ones. It uses public names only.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import arrayops as ao
from arrayops.plugin import Capabilities, Request

priority = 10
capabilities = Capabilities(
    ops=["sigmoid", "softplus", "silu", "mish"],
    dtypes=["float16"],
    describe=lambda: "128 kB for each op, on cpu",
)


@ao.hookimpl
def arrayops_implementation(request: Request) -> Callable[..., Any] | ao.Decline | None:
    if request.library != "numpy":
        return ao.Decline("it reads NumPy arrays only")
    return partial(_look_up, request.op) if request.direction == "value" else None


def _look_up(op: str, x: Any, *, beta: float = 1.0, **rest: Any) -> Any:
    if beta != 1:
        return ao.Decline("its table is for beta=1")
    return _table(op)[x.view(np.uint16)]


@cache
def _table(op: str) -> Any:
    """Computed in float64 and rounded once."""
    with ao.use("portable"), np.errstate(all="ignore"):
        inputs = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)
        return getattr(ao, op)(inputs).astype(np.float16)
