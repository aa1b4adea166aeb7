"""The object that a user calls."""

from inspect import Parameter, Signature
from typing import Any

from arrayops._base.errors import prefix_errors
from arrayops._definition import Op
from arrayops._definition.op import USER_FUNCTIONS
from arrayops._extend.claims import Claims
from arrayops._extend.definition import Definition
from arrayops._ops.pairwise.kernel_sums import KERNEL_OPTIONS
from arrayops._runtime.dispatch import dispatch


class UserOp:
    """An op from `arrayops.extend`. It is no plain function, since those pickle by name alone."""

    def __init__(self, definition: Definition, doc: str | None = None) -> None:
        self._definition, self._op, self._claims = definition, definition.register(), Claims()
        self.__name__ = self.__qualname__ = definition.name
        self.__doc__ = doc
        self.__signature__ = _signature(definition)
        parameters = self.__signature__.parameters.values()
        self._positional = tuple(each.name for each in parameters if each.kind != each.KEYWORD_ONLY)
        self._keywords = tuple(
            each.name for each in parameters if each.kind != each.POSITIONAL_ONLY
        )
        self._required = tuple(each.name for each in parameters if each.default is each.empty)
        self._defaults = {
            each.name: None if each.default is each.empty else each.default for each in parameters
        }
        is_kernel = definition.family == "radial_kernel"
        own = {name: self._defaults[name] for name in definition.options}
        self._kernel_options = own if is_kernel else None
        USER_FUNCTIONS.setdefault(definition.key, self)

    @property
    def _arrayops_op(self) -> Op:
        """As a property, it is not copied to a wrapper by `functools.wraps`."""
        return self._op

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        # torch.compile reads this, so the usual case is plain Python.
        given = dict(zip(self._positional, args, strict=False))
        if (
            len(args) > len(given)
            or any([name in given or name not in self._keywords for name in options])
            or any([name not in given and name not in options for name in self._required])
        ):
            with prefix_errors(self.__name__):
                self.__signature__.bind(*args, **options)
        return dispatch(self._op, **{**self._defaults, **given, **options})

    def __reduce__(self) -> tuple[Any, ...]:
        claims = self._claims._replace(reference=None)
        return UserOp, (self._definition, self.__doc__), {"_claims": claims}

    def __repr__(self) -> str:
        return f"<{self._definition.family} op {self.__name__}{self.__signature__}>"


def _signature(definition: Definition) -> Signature:
    count, added = len(definition.arrays), dict[str, Any]()
    arrays, options = definition.parameters[:count], definition.parameters[count:]
    if definition.family == "radial_kernel":
        kind = Parameter.POSITIONAL_ONLY
        arrays = Parameter("x", kind), Parameter("y", kind, default=None)
        added = {**KERNEL_OPTIONS, "paired": False, "dtype": None}
    else:
        added = {"keepdims": False} if definition.reduces else {}
        added |= {"dtype": None} if definition.reduces else {"dtype": None, "out": None}
    if definition.family == "rowwise":
        arrays += (Parameter("axis", Parameter.POSITIONAL_OR_KEYWORD, default=-1),)
    keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=x) for name, x in added.items()]
    return Signature([*arrays, *options, *keywords])
