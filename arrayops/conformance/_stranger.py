"""Someone's own function, called as one of our ops is."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

_ALIASES = {"axis": "dim", "keepdims": "keepdim"}


class Unsupported(Exception):
    """The function does not take what a case asks for."""


class Stranger:
    """It gets the arrays by position, and by name those options that it takes."""

    def __init__(self, function: Callable[..., Any], op: Callable[..., Any]) -> None:
        self.function = function
        self._defaults = {
            name: each.default
            for name, each in inspect.signature(op).parameters.items()
            if each.kind is not each.POSITIONAL_ONLY
        }
        self._signature: inspect.Signature | None
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # as for most functions written in C, which then get no options
            self._signature = None

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def import_line(self) -> str:
        """Python that gives it the name `function`."""
        module = getattr(self.function, "__module__", "")
        if getattr(sys.modules.get(module), self.name, None) is self.function:
            return f"from {module} import {self.name} as function"
        return "function = ...  # yours"

    def name_for(self, option: str) -> str | None:
        parameters = self._signature.parameters if self._signature else {}
        for name in (option, _ALIASES.get(option, option)):
            if name in parameters and parameters[name].kind != inspect.Parameter.POSITIONAL_ONLY:
                return name
        return None

    def __call__(self, *data: Any, **options: Any) -> Any:
        passed = self.translated(options)
        if self._signature:
            try:
                self._signature.bind(*data, **passed)
            except TypeError as error:
                raise Unsupported(f"{self.name} cannot be called so: {error}") from None
        return self.function(*data, **passed)

    def translated(self, options: dict[str, Any]) -> dict[str, Any]:
        """Our defaults are spelt out, since the function's own may differ."""
        passed = {}
        for option, default in self._defaults.items():
            value, name = options.get(option, default), self.name_for(option)
            if name is None and (hasattr(value, "shape") or value != default):
                raise Unsupported(f"{self.name} does not take {option}")
            if name is not None and (value is not None or option == "axis"):
                passed[name] = value
        return passed
