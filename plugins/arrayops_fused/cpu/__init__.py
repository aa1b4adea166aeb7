"""The `fused-cpu` backend."""

from arrayops import Decline, hookimpl
from arrayops.plugin import Request

priority = -50


@hookimpl
def arrayops_implementation(request: Request) -> Decline:
    return Decline("has no kernels")
