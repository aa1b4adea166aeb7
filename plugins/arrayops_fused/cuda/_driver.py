"""Loads and launches kernels. Only this module needs a GPU, and it never waits for the device."""

from array import array
from typing import Any

from cuda.bindings import driver, nvrtc

from arrayops_fused.cuda._calls import checked
from arrayops_fused.cuda._nvrtc import cubin

# CuPy and torch call this stream 0, but the bindings can be set to read 0 as the per-thread stream.
_LEGACY_STREAM = 1


def describe() -> str:
    _, major, minor = nvrtc.nvrtcVersion()
    gpus = [f"cuda:{index}" for index in range(checked(driver.cuDeviceGetCount))]
    return f"NVRTC {major}.{minor} on {', '.join(gpus)}"


class Device:
    """A GPU, through its primary context, which is the one that CuPy and torch use."""

    def __init__(self, index: int) -> None:
        checked(driver.cuInit, 0)
        device = checked(driver.cuDeviceGet, index)
        attributes = driver.CUdevice_attribute
        major, minor = (
            checked(driver.cuDeviceGetAttribute, attribute, device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self._architecture = f"sm_{major}{minor}"
        self._context = checked(driver.cuDevicePrimaryCtxRetain, device)
        # Kernels are never unloaded, because a captured CUDA graph may still refer to one.
        self._functions: dict[str, Any] = {}

    def load(self, source: str) -> Any:
        if source not in self._functions:
            code = cubin(source, self._architecture)
            module = self._in_context(driver.cuModuleLoadData, code)
            self._functions[source] = self._in_context(
                driver.cuModuleGetFunction, module, b"kernel"
            )
        return self._functions[source]

    def launch(
        self, function: Any, grid: tuple[int, int], threads: int, argument: bytes, stream: int
    ) -> None:
        value = array("B", argument)  # the driver copies it before it returns
        pointers = array("Q", [value.buffer_info()[0]])
        shape, stream = (*grid, 1, threads, 1, 1), stream or _LEGACY_STREAM
        self._in_context(driver.cuLaunchKernel, function, *shape, 0, stream, pointers, 0)

    def _in_context(self, function: Any, *args: Any) -> Any:
        checked(driver.cuCtxPushCurrent, self._context)
        try:
            return checked(function, *args)
        finally:
            driver.cuCtxPopCurrent()
