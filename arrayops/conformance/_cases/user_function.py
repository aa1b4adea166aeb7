"""Adapts a user's function so that it can be called like one of our ops."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_ALIASES = {"axis": "dim", "keepdims": "keepdim"}
_NEUTRAL = {"weight": 1, "bias": 0}
"""For each of a norm's optional arrays, the entry that changes nothing."""


class Unsupported(Exception):
    """The function or backend under test does not support this case, so the case is skipped."""


class UserFunction:
    """Calls a user's function with the arrays by position, and the options it accepts by name."""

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
        except ValueError:  # as for most functions written in C
            self._signature = None
        self._is_open = self._signature is None or any(
            each.kind is each.VAR_KEYWORD for each in self._signature.parameters.values()
        )
        """Whether the signature is unknown or has **kwargs, so any option might be accepted."""
        self._op_signature = inspect.signature(op)
        pairs = zip(_positional(self._op_signature), _positional(self._signature), strict=False)
        self._by_position = {
            ours: theirs
            for ours, theirs in pairs
            if ours in _NEUTRAL.keys() & self._defaults.keys() and self._may_be_array(theirs)
        }
        """Its own name for each optional array that it takes at the same position as the op."""

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def import_line(self) -> str:
        """Python source that binds the user's function to the name `function`."""
        module = getattr(self.function, "__module__", "")
        if getattr(sys.modules.get(module), self.name, None) is self.function:
            return f"from {module} import {self.name} as function"
        return "function = ...  # yours"

    def name_for(self, option: str) -> str | None:
        name = next(filter(self._has, (option, _ALIASES.get(option, option))), None)
        return name or self._by_position.get(option)

    @property
    def expected_call(self) -> str:
        """How the function would have to be defined, to be given every case."""
        parameters = self._op_signature.parameters.values()
        names = [each.name for each in parameters if each.name not in ("dtype", "out")]
        return f"{self.name}({', '.join(names)})"

    def has_default_options(self, arguments: dict[str, Any]) -> bool:
        """Whether each float option, such as `eps`, has the value that most callers use."""
        floats = {name: x for name, x in self._defaults.items() if isinstance(x, float)}
        return all(np.array_equal(arguments.get(name, x), x) for name, x in floats.items())

    def stand_ins(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Ones and zeros for a norm's weight and bias, if the function needs what a case lacks."""
        found = {}
        for option in _NEUTRAL.keys() & {*_positional(self._op_signature)} & self._defaults.keys():
            name, x = self.name_for(option), arguments["x"]
            if arguments.get(option) is None and name and self._requires(name) and x.ndim:
                axis = arguments.get("axis", -1)
                axes = range(x.ndim) if axis is None else np.ravel(axis)
                shape = [x.shape[each] for each in sorted(each % x.ndim for each in axes)]
                found[option] = np.full(shape, _NEUTRAL[option], x.dtype)
        return found

    def _has(self, name: str) -> bool:
        parameter = self._signature.parameters.get(name) if self._signature else None
        return parameter is not None and parameter.kind != parameter.POSITIONAL_ONLY

    def _may_be_array(self, name: str) -> bool:
        """Whether a parameter is none of the op's, and has no default but None."""
        assert self._signature
        is_ours = name in (*self._defaults, *_ALIASES.values())
        default = self._signature.parameters[name].default
        return not is_ours and (default is None or self._requires(name))

    def _requires(self, name: str) -> bool:
        assert self._signature
        return self._signature.parameters[name].default is inspect.Parameter.empty

    def __call__(self, *data: Any, **options: Any) -> Any:
        passed = self.translated(options)
        if self._signature:
            while name := self._next_positional_only(len(data), passed):
                data = (*data, passed.pop(name))
            try:
                self._signature.bind(*data, **passed)
            except TypeError as error:
                raise Unsupported(f"{self.name} cannot be called so: {error}") from None
        try:
            return self.function(*data, **passed)
        except TypeError as error:
            if self._is_open and (guessed := [n for n in passed if not self._has(n)]):
                raise Unsupported(
                    f"{self.name} does not take this {' or '.join(guessed)}"
                ) from error
            raise

    def _next_positional_only(self, count: int, passed: dict[str, Any]) -> str | None:
        name = next(iter(_positional(self._signature)[count:]), None)
        return name if name in passed and not self._has(name) else None

    def translated(self, options: dict[str, Any]) -> dict[str, Any]:
        """The options to pass. Our defaults are included, because the function's may differ."""
        passed = {}
        for option, default in self._defaults.items():
            value, name = options.get(option, default), self.name_for(option)
            is_default = not hasattr(value, "shape") and value == default
            if name is not None:
                if value is not None or option == "axis" or self._requires(name):
                    passed[name] = value
            elif self._is_open and (option == "axis" or not is_default):
                passed[option] = value
            elif not is_default:
                raise Unsupported(f"{self.name} does not take {option}")
        return passed


def _positional(signature: inspect.Signature | None) -> list[str]:
    parameters = signature.parameters.values() if signature else ()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
