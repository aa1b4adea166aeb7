"""The `fused-cuda` backend: CUDA C++ compiled by NVRTC, which loads at the first call on a GPU."""

import os
from functools import cache

from arrayops import Decline, hookimpl
from arrayops.plugin import Capabilities, Engine, Request
from arrayops_fused._failures import decline_for

# These kernels have never run on a GPU. So they come after the portable formula, which serves
# every call, unless the user asks for them here or with `arrayops.use`.
_IS_ASKED_FOR = os.environ.get("ARRAYOPS_FUSED_CUDA") == "1"
priority = -50 if _IS_ASKED_FOR else -150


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
        return decline_for("fused-cuda", f"it needs the extra `cuda` ({error})")
    except Exception as error:
        return decline_for("fused-cuda", error)


def _describe() -> str | Decline:
    if isinstance(engine := _engine_on(0), Decline):
        return engine
    from arrayops_fused.cuda._driver import describe

    advice = '; it runs only under use("fused-cuda") or with ARRAYOPS_FUSED_CUDA=1'
    return describe() + ("" if _IS_ASKED_FOR else advice)


capabilities = Capabilities(describe=_describe)
