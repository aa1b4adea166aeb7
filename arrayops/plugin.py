"""The types that a backend's author needs, beside `arrayops.hookimpl` and `arrayops.Decline`."""

from arrayops._backends.adapter import Adapter, Buffer, Differentiable
from arrayops._backends.capabilities import Capabilities, KnownFailure
from arrayops._backends.hooks import Request

__all__ = ["Adapter", "Buffer", "Capabilities", "Differentiable", "KnownFailure", "Request"]
