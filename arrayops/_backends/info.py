"""The text of `arrayops info`."""

import platform
import warnings
from importlib.metadata import version

from arrayops._backends.registry import Backend, broken, registered
from arrayops._base.errors import Decline


def info() -> str:
    with warnings.catch_warnings(action="ignore"):  # each cause is in the table
        rows = [
            (each.name, _role(each), f"{each.priority:g}", _state(each)) for each in registered()
        ]
    rows += [(name, "-", "-", f"unavailable: it failed to load ({why})") for name, why in broken]
    rows.insert(0, ("backend", "gives", "priority", "state"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading = f"arrayops {version('stable-arrayops')} on Python {platform.python_version()}"
    return "\n".join([heading, "", *("  ".join(map(str.ljust, r, widths)).rstrip() for r in rows)])


def _role(backend: Backend) -> str:
    roles = {"adapter": backend.adapts, "ops": backend.implements}
    return ", ".join(role for role, has_it in roles.items() if has_it)


def _state(backend: Backend) -> str:
    if backend.is_disabled and backend.implements:
        return "unavailable: turned off by ARRAYOPS_DISABLE"
    describe = backend.capabilities.describe
    try:
        state = "available" if describe is None else describe()
    except Exception as error:
        state = Decline(str(error))
    text = f"unavailable: {state.reason}" if isinstance(state, Decline) else str(state)
    return " ".join(text.split())
