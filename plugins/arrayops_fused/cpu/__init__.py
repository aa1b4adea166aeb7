"""The `fused-cpu` backend: vectorised, threaded Numba kernels. Numba loads at the first call."""

from collections.abc import Callable
from functools import partial
from typing import Any

from arrayops import Decline, hookimpl
from arrayops._op import implement
from arrayops.plugin import Request

priority = -50


@hookimpl
def arrayops_implementation(request: Request) -> Callable[..., Any] | Decline:
    if request.device != "cpu":
        return Decline("the arrays are not on the CPU")
    try:
        from arrayops_fused.cpu._launch import prepare
    except ImportError as error:
        return Decline(f"it needs Numba, from the extra `fast` ({error})")
    from arrayops_fused._engine import run

    return implement(request, partial(run, prepare))
