"""The types that a backend's author needs, beside `arrayops.hookimpl` and `arrayops.Decline`."""

from arrayops._adapter import Adapter, Buffer, Differentiable
from arrayops._capabilities import Capabilities, KnownFailure
from arrayops._hooks import Request

__all__ = ["Adapter", "Buffer", "Capabilities", "Differentiable", "KnownFailure", "Request"]
