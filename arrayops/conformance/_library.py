"""An array library as the checks see it: its driver, and what that driver can do."""

import importlib
from collections.abc import Collection
from contextlib import ExitStack

import numpy as np

from arrayops._backends.adapter import Adapter
from arrayops._backends.driver import Arrays, Driver, Function
from arrayops._backends.registry import adapter_for, registered
from arrayops.conformance._cases.case import Case
from arrayops.conformance._reference.formats import FORMATS, is_float_array


class Library:
    def __init__(self, name: str) -> None:
        self.driver = driver = _driver_named(name)
        for field, known in {
            "dtypes": FORMATS,
            "flushed_dtypes": ("float32", "float64"),
            "layouts": (*Driver.layouts, "big-endian"),
            "nestings": Driver.nestings,
        }.items():
            _check_names(f"the driver of {name} has {field}", getattr(driver, field), known)
        self.formats = tuple(each for each in FORMATS.values() if each.name in driver.dtypes)
        self.flushed_formats = tuple(FORMATS[each] for each in driver.flushed_dtypes)
        adapter = adapter_for(driver.wrap(np.zeros(1, np.float32)))
        self.default_format = FORMATS[adapter.default_float()]

        self.has_autocast = _overrides(driver, Driver, "autocast")
        modes = {"reverse": "vjp", "forward": "jvp"}
        self.modes = [mode for mode, method in modes.items() if _overrides(driver, Driver, method)]
        """The modes of the library's own autodiff that the driver gives."""
        self.nestings = [n for n in driver.nestings if {*n.split(" over ")} <= {*self.modes}]
        self.hides_autodiff = not self.modes and _overrides(adapter, Adapter, "differentiate")
        """Whether the adapter has derivatives that the kit has no way to check."""
        self.may_have_autodiff = bool(self.modes) or self.hides_autodiff or type(driver) is _Plain

    def set_up_for(self, case: Case) -> ExitStack:
        arrays = filter(is_float_array, case.arguments.values())
        with ExitStack() as stack:
            stack.enter_context(
                self.driver.context({case.format.name, *(x.dtype.name for x in arrays)})
            )
            if case.is_autocast:
                stack.enter_context(self.driver.autocast())
            return stack.pop_all()

    def gradients(self, function: Function, primals: Arrays, cotangents: Arrays) -> Arrays:
        return self.driver.vjp(function, primals)[1](*cotangents)


class _Plain(Driver):
    """For a library that no backend has a driver for."""


def _driver_named(name: str) -> Driver:
    if driver := _registered_driver(name):
        return driver
    if not all(map(str.isidentifier, name.split("."))):
        raise ValueError(f"{name!r} is no module's name; name an array library")
    module = importlib.import_module(name)
    if driver := _registered_driver(name):  # the import may have registered a backend
        return driver
    if not hasattr(module, "asarray"):
        raise ValueError(f"{name!r} is no array namespace; name the module that has asarray")
    return _Plain(module)


def _registered_driver(name: str) -> Driver | None:
    return next(filter(None, (backend.driver(name) for backend in registered())), None)


def _overrides(instance: object, base: type, method: str) -> bool:
    return getattr(getattr(instance, method), "__func__", None) is not getattr(base, method)


def _check_names(owner: str, names: Collection[str], known: Collection[str]) -> None:
    if isinstance(names, str) or not {*names} <= {*known}:
        raise ValueError(f"{owner} {names!r}; list some of {', '.join(known)}")
