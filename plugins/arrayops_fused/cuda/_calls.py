"""Checks calls to NVIDIA's bindings, which return a status followed by their results."""

from collections.abc import Callable
from typing import Any


class CudaError(Exception):
    """NVRTC or the driver has failed."""


def checked(function: Callable[..., tuple[Any, ...]], *args: Any) -> Any:
    """Call `function` and return its result, or a tuple of several. Raise CudaError on failure."""
    try:
        status, *results = function(*args)
    except RuntimeError as error:  # the library is not installed
        raise CudaError(f"{function.__name__} is not available: {error}") from error
    if status:
        raise CudaError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else tuple(results)
