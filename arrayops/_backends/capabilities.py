"""What a backend may declare about itself, in its attribute `capabilities`."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from arrayops._base.dtypes import WORKING_DTYPE
from arrayops._base.errors import Decline


@dataclass(frozen=True, kw_only=True)
class KnownFailure:
    """Checks of the conformance kit that must fail. A field of None stands for all."""

    reason: str
    op: str | None = None
    dtype: str | None = None
    check: str | None = None


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """A backend is not asked about other ops or dtypes than these, and the kit skips those."""

    ops: Collection[str] | None = None
    """The names of its ops. None stands for all, including those of later releases."""
    dtypes: Collection[str] | None = None
    """The dtypes of the data that it takes. None stands for all."""
    flushes_subnormals: bool = False
    """Whether its float32 arithmetic takes subnormal numbers for 0."""
    known_failures: Collection[KnownFailure] = ()
    describe: Callable[[], str | Decline] | None = None
    """For `arrayops info`: its libraries' versions and its devices, or why it cannot run here."""


def require_version(library: str, found: str, least: str) -> Decline | None:
    """A `Decline` that names the version needed, if `found` is older than `least`."""
    own, needed = ([*map(int, re.findall(r"\d+", text)[:3])] for text in (found, least))
    reason = f"it needs {library} {least} or later, and {found} is installed"
    return Decline(reason) if own < needed else None


def check_capabilities(backend: str, capabilities: object, ops: Collection[str]) -> Capabilities:
    if not isinstance(capabilities, Capabilities):
        raise TypeError(
            f"backend {backend!r} has capabilities {capabilities!r}; give it an "
            "arrayops.plugin.Capabilities"
        )
    failures = capabilities.known_failures
    if not isinstance(failures, Collection) or not all(
        isinstance(f, KnownFailure) for f in failures
    ):
        raise TypeError(f"backend {backend!r} has known_failures {failures!r}; list KnownFailures")
    if not (capabilities.describe is None or callable(capabilities.describe)):
        raise TypeError(
            f"backend {backend!r} has describe {capabilities.describe!r}; give a function"
        )
    for kind, declared, known in (
        ("op", capabilities.ops, ops),
        ("dtype", capabilities.dtypes, WORKING_DTYPE),
    ):
        if isinstance(declared, str) or not isinstance(declared, Collection | None):
            raise TypeError(f"backend {backend!r} has {kind}s {declared!r}; give a list of names")
        for name in (*(declared or ()), *filter(None, (getattr(f, kind) for f in failures))):
            if not isinstance(name, str) or name not in known:
                raise ValueError(
                    f"backend {backend!r} names the unknown {kind} {name!r}; "
                    f"choose from {', '.join(sorted(known))}"
                )
    return capabilities


def undeclared(capabilities: Capabilities, op: str, dtype: str) -> Decline | None:
    for name, declared in ((op, capabilities.ops), (dtype, capabilities.dtypes)):
        if declared is not None and name not in declared:
            return Decline(f"it does not declare {name}")
    return None
