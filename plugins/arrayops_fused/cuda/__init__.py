"""The `fused-cuda` backend: CUDA C++ compiled by NVRTC, which loads at the first call on a GPU."""

from functools import cache

from arrayops import Decline, hookimpl
from arrayops.plugin import Capabilities, Engine, Request
from arrayops_fused.cuda._failures import CudaError, decline_for

priority = -50


@hookimpl
def arrayops_implementation(request: Request) -> Engine | Decline:
    kind, _, index = request.device.partition(":")
    if kind != "cuda":
        return Decline(f"it runs on CUDA devices, not on {request.device}")
    return _engine_on(int(index or 0))


@cache
def _engine_on(index: int) -> Engine | Decline:
    from arrayops_fused.cuda._launch import CudaEngine

    try:
        from arrayops_fused.cuda._driver import Device

        return CudaEngine(Device(index))
    except ImportError as error:
        return decline_for(CudaError(f"it needs the extra `cuda` ({error})"))
    except CudaError as error:
        return decline_for(error)


def _describe() -> str | Decline:
    if isinstance(engine := _engine_on(0), Decline):
        return engine
    from arrayops_fused.cuda._driver import describe

    return describe()


capabilities = Capabilities(describe=_describe)
