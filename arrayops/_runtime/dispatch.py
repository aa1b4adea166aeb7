"""The ways into the runtime: `dispatch`, which every op calls, and `vjp`, `jvp` and `explain`."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from arrayops._base.typing import Array
from arrayops._definition import Op
from arrayops._definition.op import Function
from arrayops._runtime import derivatives
from arrayops._runtime.calls import run
from arrayops._runtime.explain import Explanation, explanation


def _dynamo() -> Any:
    """Our module for torch.compile if that is reading this call, and otherwise None.

    torch.compile reads Python's bytecode, and cannot follow it through caches and entry points. It
    has to be diverted before the first of those, so an adapter would come too late.
    """
    if "torch._dynamo" not in sys.modules:
        return None
    if not hasattr(sys.modules.get("torch.compiler"), "is_exporting"):
        return None  # this torch is older than 2.7, so its tensors will be refused
    from arrayops._runtime import dynamo

    return dynamo if dynamo.is_reading() else None


# torch.compile cannot read `delaying_forks`, so a fork waits for that import by making it too.
if sys.platform != "win32":
    os.register_at_fork(before=_dynamo)


def _hidden_from_autograph(function: Function) -> Function:
    """Inside tf.function, AutoGraph would rewrite all the code that the function calls."""
    vars(function)["autograph_info__"] = None
    return function


@_hidden_from_autograph
def dispatch(op: Op, /, **arguments: Any) -> Any:
    if (dynamo := _dynamo()) is not None:
        return dynamo.call("op", op.key, **arguments)
    return run(op, arguments)


@_hidden_from_autograph
def vjp(
    op: Callable[..., Any], /, *args: Any, wrt: Sequence[str] | None = None, **options: Any
) -> tuple[Any, Callable[[Array], tuple[Array, ...]]]:
    """Compute an op, and return a function that gives its gradients.

    Parameters
    ----------
    op : callable
        An arrayops function, such as `arrayops.softmax`.
    *args
        The op's positional arguments.
    wrt : sequence of str, optional
        The names of the parameters to differentiate in. The default is the op's first.
    **options
        The op's keyword arguments.

    Returns
    -------
    value : array
        The result of `op(*args, **options)`.
    pullback : callable
        `pullback(grad)` takes the gradient of a loss in `value`. It returns a tuple with the
        gradient in each parameter of `wrt`, in that argument's shape and dtype. It may be called
        again. It holds the inputs without copying them, so do not change them in between.

    Examples
    --------
    >>> y, pullback = vjp(ao.softplus, np.array([0.0, -40.0]))
    >>> pullback(np.ones(2))
    (array([5.00000000e-01, 4.24835426e-18]),)
    """
    if (dynamo := _dynamo()) is not None:
        return dynamo.vjp(op, *args, wrt=wrt, **options)  # type: ignore[no-any-return]
    value, eager_pullback = derivatives.vjp(op, *args, wrt=wrt, **options)

    @_hidden_from_autograph
    def pullback(grad: Array) -> tuple[Array, ...]:
        if (dynamo := _dynamo()) is not None:
            return tuple(dynamo.outside_graph(eager_pullback, grad))
        return eager_pullback(grad)

    return value, pullback


@_hidden_from_autograph
def jvp(
    op: Callable[..., Any],
    /,
    args: Sequence[Any],
    tangents: Sequence[Array],
    wrt: Sequence[str] | None = None,
    **options: Any,
) -> tuple[Any, Array]:
    """Compute an op, and its derivative along a direction.

    Parameters
    ----------
    op : callable
        An arrayops function, such as `arrayops.softmax`.
    args : tuple
        The op's positional arguments.
    tangents : tuple of arrays
        The direction: for each name in `wrt`, an array of that argument's shape.
    wrt : sequence of str, optional
        The names of the parameters that move. The default is the op's first.
    **options
        The op's keyword arguments.

    Returns
    -------
    value : array
        The result of `op(*args, **options)`.
    tangent : array
        Its derivative along `tangents`.

    Examples
    --------
    >>> jvp(ao.sigmoid, (np.array([0.0, 40.0]),), (np.ones(2),))
    (array([0.5, 1. ]), array([2.50000000e-01, 4.24835426e-18]))
    """
    if (dynamo := _dynamo()) is not None:
        return tuple(dynamo.call("jvp", dynamo.key_of(op), args, tangents, wrt, **options))
    return derivatives.jvp(op, args, tangents, wrt, **options)


@_hidden_from_autograph
def explain(op: Callable[..., Any], /, *args: Any, **options: Any) -> Explanation:
    """Say which implementation would run a call.

    An implementation may decline a single call, so this computes the result once, and drops it.

    Parameters
    ----------
    op : callable
        An arrayops function, such as `arrayops.softmax`.
    *args
        The op's positional arguments.
    **options
        The op's keyword arguments.

    Returns
    -------
    Explanation
        It has the names `.backend` and `.library`, and prints why each other backend does not run.

    Examples
    --------
    >>> with ao.use("portable"):
    ...     explain(ao.softmax, np.zeros(3)).backend
    'portable'
    """
    if (dynamo := _dynamo()) is not None:
        return dynamo.outside_graph(explanation, True, op, *args, **options)  # type: ignore[no-any-return]
    return explanation(False, op, *args, **options)
