"""The `fused-cpu` backend: vectorised, threaded Numba kernels. Numba loads at the first call."""

import re
import sys
from functools import cache

import numpy as np

from arrayops import Decline, explain, hookimpl, softmax, use
from arrayops.plugin import Capabilities, Engine, Request, require_version
from arrayops_fused._failures import decline_for
from arrayops_fused._worker import load_in_worker

priority = -50


@hookimpl
def arrayops_implementation(request: Request) -> Engine | Decline:
    if request.device != "cpu":
        return Decline(f"it runs on the device cpu, not on {request.device}")
    return _engine()


@cache
def _engine() -> Engine | Decline:
    return load_in_worker(_load_engine)


def _load_engine() -> Engine | Decline:
    try:
        import numba

        if refusal := require_version("Numba", numba.__version__, "0.62"):
            return decline_for("fused-cpu", refusal.reason)
        if numba.config.DISABLE_JIT:
            return Decline("NUMBA_DISABLE_JIT is set")
        from arrayops_fused.cpu._launch import ENGINE
    except Exception as error:
        if isinstance(error, ImportError) and "numba.core.types" not in sys.modules:
            return Decline(f"it needs Numba, from the extra `fast` ({error})")
        # The program's own import of Numba may have been cut short, and no later one repairs that.
        advice = "if an import of it was interrupted, restart Python"
        raise RuntimeError(f"Numba did not load ({error!r}); {advice}") from error
    return ENGINE


def _describe() -> str | Decline:
    if isinstance(engine := _engine(), Decline):
        return engine
    with use("fused-cpu"):  # only a compilation shows whether Numba works
        if failure := re.search(r"not fused-cpu: (.*)", str(explain(softmax, np.zeros(2)))):
            return Decline(failure[1])
    from arrayops_fused.cpu._threads import default_thread_count

    return f"Numba {sys.modules['numba'].__version__} on cpu; threads: {default_thread_count()}"


capabilities = Capabilities(describe=_describe)
