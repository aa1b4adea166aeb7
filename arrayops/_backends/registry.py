"""Which backends there are, in what order they are asked, and what they answered."""

import inspect
import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import array_api_compat
import pluggy

from arrayops._backends import hooks
from arrayops._backends.adapter import Adapter
from arrayops._backends.capabilities import Capabilities, check_capabilities, undeclared
from arrayops._backends.driver import Driver
from arrayops._backends.hooks import Implementation, Request
from arrayops._base.errors import Decline
from arrayops._base.forks import delaying_forks
from arrayops._base.typing import Array
from arrayops._definition import OPS
from arrayops._program import Engine

PORTABLE = "portable"
NOT_OFFERED = "has no implementation for this request"
HOOK_FAILED = "its hook failed with"
_ENTRY_POINT_GROUP = "arrayops.backends"
_HOOK_PARAMETERS = {
    "arrayops_adapter": "array_type",
    "arrayops_implementation": "request",
    "arrayops_driver": "name",
}


class Backend:
    """A named plugin. Each has its own hook caller, so that one's failure stops no other."""

    def __init__(self, name: str, plugin: object, priority: float | None = None) -> None:
        manager = pluggy.PluginManager("arrayops")
        manager.add_hookspecs(hooks)
        try:
            manager.register(plugin, name)
            manager.check_pending()
        except pluggy.PluginValidationError as error:
            raise TypeError(f"backend {name!r} has a faulty hook: {error}") from None
        if isinstance(plugin, type) or not manager.get_hookcallers(plugin):
            raise TypeError(
                f"backend {name!r} has no hook; pass a module or an instance with "
                "arrayops_adapter or arrayops_implementation, marked with @arrayops.hookimpl"
            )
        for hook_name in filter(partial(hasattr, plugin), _HOOK_PARAMETERS):
            _check_hook(name, hook_name, getattr(manager.hook, hook_name).get_hookimpls())
        self.name = name
        self.priority = getattr(plugin, "priority", 0) if priority is None else priority
        if not isinstance(self.priority, int | float) or self.priority != self.priority:
            raise TypeError(f"backend {name!r} has priority {self.priority!r}; give a number")
        declared = getattr(plugin, "capabilities", Capabilities())
        self.capabilities = check_capabilities(name, declared, OPS)
        self.adapts = bool(manager.hook.arrayops_adapter.get_hookimpls())
        self.implements = bool(manager.hook.arrayops_implementation.get_hookimpls())
        self._hooks = manager.hook
        self._has_warned = False
        disabled = os.environ.get("ARRAYOPS_DISABLE", "").split(",")
        self.is_disabled = name in map(str.strip, disabled)

    def adapter(self, array_type: type) -> Adapter | None:
        try:
            with delaying_forks():  # a hook may import
                adapter = self._hooks.arrayops_adapter(array_type=array_type)
            if isinstance(adapter, Decline):
                return _Refusing(self.name, adapter.reason)
            if adapter is None or isinstance(adapter, Adapter):
                return adapter
            raise TypeError(f"arrayops_adapter returned {adapter!r}, which is no Adapter")
        except Exception as error:
            self._report(error)
            return None

    def driver(self, name: str) -> Driver | None:
        """Its errors reach the caller, who asked for this library by name."""
        driver = self._hooks.arrayops_driver(name=name)
        if isinstance(driver, Decline):
            raise ValueError(f"{name} cannot be checked: {driver.reason}")
        if driver is None or isinstance(driver, Driver):
            return driver
        raise ValueError(f"backend {self.name!r} gave {driver!r} for {name}, which is no Driver")

    @lru_cache(maxsize=4096)  # noqa: B019 (it is cleared whenever a backend comes or goes)
    def offer(self, request: Request) -> Implementation | Engine | Decline:
        if self.is_disabled:
            return Decline("turned off by ARRAYOPS_DISABLE")
        if refusal := undeclared(self.capabilities, request.op, request.dtypes[0]):
            return refusal
        try:
            with delaying_forks():
                answer: object = self._hooks.arrayops_implementation(request=request)
            if answer is None:
                return Decline(NOT_OFFERED)
            if isinstance(answer, Decline | Engine) or callable(answer):
                return answer
            raise TypeError(f"arrayops_implementation returned {answer!r}, which is not callable")
        except Exception as error:
            self._report(error)
            return Decline(f"{HOOK_FAILED} {error!r}")

    def _report(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            _warn_broken(self.name, repr(error))


class _Refusing(Adapter):
    """For a library that its backend knows and cannot serve. The default adapter would be wrong."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, None)
        self._reason = reason

    def accept(self, x: Array) -> Array:
        raise TypeError(f"an array that arrayops cannot take: {self._reason}")


def _check_hook(backend: str, name: str, found: list[pluggy.HookImpl]) -> None:
    """Refuse the mistakes in a hook that pluggy would silently ignore."""
    if not found:
        raise TypeError(f"backend {backend!r} has {name} unmarked; add @arrayops.hookimpl")
    for hook in found:
        wanted = (_HOOK_PARAMETERS[name],)
        if not tuple(inspect.signature(hook.function).parameters) == hook.argnames == wanted:
            raise TypeError(
                f"backend {backend!r} has a faulty hook: {name} has the one parameter "
                f"{wanted[0]}, which must be positional, with no default"
            )
        if inspect.iscoroutinefunction(hook.function):
            raise TypeError(f"backend {backend!r} has a faulty hook: {name} must not be async")


def _warn_broken(name: str, cause: str) -> None:
    message = f"arrayops backend {name!r} is broken and was passed over: {cause}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


# Readers use this tuple with no lock. Writers hold the lock, and replace the whole tuple.
_backends: tuple[Backend, ...] | None = None
_is_loading = False
broken: list[tuple[str, str]] = []
"""The entry points that failed to load, and why."""
on_change: list[Callable[[], None]] = []
"""Functions to call whenever a backend is added or removed."""
_lock = threading.RLock()
_preferred: ContextVar[tuple[str, ...]] = ContextVar("arrayops.use", default=())


def _recover_from_fork() -> None:
    """Make a new lock, since the thread that may have held it does not exist in a child."""
    global _backends, _is_loading, _lock
    _lock = threading.RLock()
    if _is_loading:
        _backends, _is_loading = None, False


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_recover_from_fork)


@delaying_forks()
def _publish(backends: list[Backend]) -> None:
    global _backends
    _backends = tuple(sorted(backends, key=lambda backend: (-backend.priority, backend.name)))
    registered_adapter.cache_clear()
    Backend.offer.cache_clear()
    _in_order.cache_clear()
    for function in on_change:
        function()


def registered() -> tuple[Backend, ...]:
    if _backends is None or _is_loading:
        with _lock:
            if _backends is None:
                _load_entry_points()
    assert _backends is not None
    return _backends


@delaying_forks()
def _load_entry_points() -> None:
    global _backends, _is_loading
    from importlib.metadata import entry_points

    found = entry_points(group=_ENTRY_POINT_GROUP)
    if not {PORTABLE, "numpy"} <= found.names:
        raise RuntimeError(
            "arrayops cannot find the entry points of its built-in backends; install it with pip "
            "(the distribution is stable-arrayops) in place of adding its folder to the path"
        )
    broken.clear()
    _is_loading, _backends = True, ()
    try:
        # Ours come first: a plugin may call an op or register a backend while it is imported.
        for entry in sorted(found, key=lambda entry: entry.name not in (PORTABLE, "numpy")):
            try:
                register_backend(entry.load(), name=entry.name)
            except (Exception, SystemExit) as error:
                broken.append((entry.name, repr(error)))
    except BaseException:
        _backends = None
        raise
    finally:
        _is_loading = False
    for failure in broken:
        _warn_broken(*failure)


def register_backend(plugin: object, *, name: str, priority: float | None = None) -> None:
    """Add a backend.

    Parameters
    ----------
    plugin : object
        A module or an instance that has one or more of the hooks `arrayops_adapter`,
        `arrayops_implementation` and `arrayops_driver`.
    name : str
        A name that no other backend has.
    priority : float, optional
        Backends are asked from the highest priority down, and in order of name if they tie. The
        default is the plugin's `priority` attribute, or else 0, which is above every built-in
        implementation.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"register_backend: name is {name!r}; give a non-empty string")
    backend = Backend(name, plugin, priority)
    with _lock:
        if name in backends():
            raise ValueError(f"register_backend: the name {name!r} is taken; choose another")
        _publish([*registered(), backend])


def unregister_backend(name: str) -> None:
    """Remove a backend.

    Parameters
    ----------
    name : str
        One of the names that `backends` lists.
    """
    with _lock:
        if name not in backends():
            raise ValueError(f"unregister_backend: no backend is named {name!r}; see {backends()}")
        _publish([backend for backend in registered() if backend.name != name])


def backends() -> tuple[str, ...]:
    """List the backends.

    Returns
    -------
    tuple of str
        Their names, from the highest priority down.
    """
    return tuple(backend.name for backend in registered())


def use(name: str) -> AbstractContextManager[None]:
    """Prefer an implementation inside a `with` block, in this thread or task alone.

    Parameters
    ----------
    name : str
        The backend to ask first, such as "portable". Calls that it declines go on to the others.

    Returns
    -------
    context manager
        The preference holds while it is entered.
    """
    names = [backend.name for backend in registered() if backend.implements]
    if name not in names:
        raise ValueError(f"use: no implementation is named {name!r}; choose from {names}")
    return _Preference(name)


@dataclass(frozen=True)
class _Preference:
    """A `contextmanager` could be used as a decorator, which would do nothing on a coroutine."""

    name: str

    def __enter__(self) -> None:
        _preferred.set((*_preferred.get(), self.name))

    def __exit__(self, *exception: object) -> None:
        _preferred.set(_preferred.get()[:-1])


def candidates() -> tuple[Backend, ...]:
    """The backends to ask for an implementation here and now, in order."""
    return _in_order(registered(), _preferred.get())


@lru_cache(maxsize=64)
def _in_order(every: tuple[Backend, ...], preferred: tuple[str, ...]) -> tuple[Backend, ...]:
    ordered = [backend for backend in every if backend.implements]
    for name in preferred:
        ordered.sort(key=lambda backend: backend.name != name)
    return tuple(ordered)


@lru_cache(maxsize=256)
def registered_adapter(array_type: type) -> Adapter | None:
    for backend in registered():
        if adapter := backend.adapter(array_type):
            return adapter
    return None


class _DefaultAdapter(Adapter):
    def is_traced(self, arrays: Sequence[Array]) -> bool:
        return any([None in x.shape or array_api_compat.is_ndonnx_array(x) for x in arrays])


@lru_cache(maxsize=64)
def _default_adapter(namespace: Any) -> Adapter:
    name = getattr(namespace, "__name__", type(namespace).__name__)
    return _DefaultAdapter(name.removeprefix("array_api_compat.").partition(".")[0], namespace)


def adapter_for(x: object) -> Adapter:
    """The adapter of this array's library. Raises TypeError if it is no array."""
    array_type: type = type(x)
    return registered_adapter(array_type) or _default_adapter(array_api_compat.array_namespace(x))
