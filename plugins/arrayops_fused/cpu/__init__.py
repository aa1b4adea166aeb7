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
        return Decline(f"it runs on the device cpu, not on {request.device}")
    from arrayops_fused._engine import run
    from arrayops_fused.cpu._forks import holding_off_forks

    with holding_off_forks:
        try:
            import numba
        except ImportError as error:
            return Decline(f"it needs Numba, from the extra `fast` ({error})")
        from arrayops_fused.cpu._launch import TARGET
    if numba.config.DISABLE_JIT:
        return Decline("NUMBA_DISABLE_JIT is set")
    return implement(request, partial(run, TARGET))
