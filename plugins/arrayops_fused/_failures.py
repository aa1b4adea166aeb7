"""An engine's first failure warns. Each call that fails goes on to the next implementation."""

import warnings

from arrayops import Decline

_warned: set[str] = set()


def decline_for(backend: str, error: Exception | str) -> Decline:
    reason = str(error).strip().partition("\n")[0] or repr(error)
    if backend not in _warned:
        _warned.add(backend)
        message = f"arrayops cannot use {backend}, and runs the portable formulas: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return Decline(reason)
