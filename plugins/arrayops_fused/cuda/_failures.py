"""Handles CUDA failures: the first one warns, and the call goes to the next implementation."""

import warnings

from arrayops import Decline


class CudaError(Exception):
    """NVRTC or the driver is missing, or has failed."""


_has_warned = False


def decline_for(error: Exception) -> Decline:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        message = f"arrayops cannot use fused-cuda, and runs the portable formulas: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return Decline(str(error))
