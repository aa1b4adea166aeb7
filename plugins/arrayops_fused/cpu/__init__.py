"""The `fused-cpu` backend: vectorised, threaded Numba kernels. Numba loads at the first call."""

import sys

from arrayops import Decline, hookimpl
from arrayops.plugin import Capabilities, Engine, Request

priority = -50


@hookimpl
def arrayops_implementation(request: Request) -> Engine | Decline:
    if request.device != "cpu":
        return Decline(f"it runs on the device cpu, not on {request.device}")
    return _engine()


def _engine() -> Engine | Decline:
    from arrayops_fused.cpu._forks import holding_off_forks

    with holding_off_forks:
        try:
            import numba
        except ImportError as error:
            return Decline(f"it needs Numba, from the extra `fast` ({error})")
        from arrayops_fused.cpu._launch import ENGINE
    if numba.config.DISABLE_JIT:
        return Decline("NUMBA_DISABLE_JIT is set")
    return ENGINE


def _describe() -> str | Decline:
    if isinstance(engine := _engine(), Decline):
        return engine
    from arrayops_fused.cpu._threads import default_thread_count

    return f"Numba {sys.modules['numba'].__version__} on cpu; threads: {default_thread_count()}"


capabilities = Capabilities(describe=_describe)
