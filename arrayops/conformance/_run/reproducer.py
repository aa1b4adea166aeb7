"""Writes a few lines of Python that reproduce a failed call."""

import textwrap
from typing import Any

import numpy as np

from arrayops._definition import OPS
from arrayops._definition.losses import Loss
from arrayops._definition.op import Op
from arrayops._definition.rowwise import Rowwise
from arrayops.conformance._cases.edges.edge import Edge
from arrayops.conformance._checks.trial import Failure, Trial
from arrayops.conformance._reference.arithmetic import floats
from arrayops.conformance._reference.formats import is_float_array
from arrayops.conformance._run.tasks import Task

_MOST_ENTRIES = 200


def lines_to_paste(task: Task, trial: Trial, failure: Failure) -> str:
    """Code that reproduces a wrong value or gradient, or "" unless the case is small and plain."""
    kind, _, name = failure.what.rpartition(" in ")
    is_gradient = kind in ("vjp", "gradient", "native gradient")
    is_plain = trial.case.copies == 1 and trial.case.layout is np.copy and task.check != "mutation"
    if (
        not is_plain
        or trial.case.is_autocast
        or not (is_gradient or failure.what.startswith("value"))
    ):
        return ""
    case, arguments = trial.case, dict(trial.case.arguments)
    if task.op_under_test.user_function and "x" in arguments:
        arguments |= task.op_under_test.user_function.stand_ins(arguments)
    if is_gradient:
        cotangent = trial.oracle.cotangent if not isinstance(case, Edge) else case.cotangent
        shape = tuple(trial.call().results()[0].shape)
        arguments["cotangent"] = case.format.round(np.broadcast_to(cotangent, shape))
    arrays = {k: v for k, v in arguments.items() if isinstance(v, np.ndarray)}
    if failure.index and _is_batched(OPS[task.op], arguments, arrays):
        arrays = {key: array[failure.index[0]][None] for key, array in arrays.items()}
    if sum(array.size for array in arrays.values()) > _MOST_ENTRIES:
        return ""

    driver, user_function = task.library.driver, task.op_under_test.user_function
    module = getattr(driver.namespace, "__name__", None)
    lines = [f"import {module}", "from math import inf, nan"]
    lines.append(user_function.import_line() if user_function else "import arrayops as ao")
    for key, array in arrays.items():
        entries = (floats(array) if is_float_array(array) else array).tolist()
        expression = driver.source(repr(entries), array.dtype.name)
        if expression is None:
            return ""
        if "ml_dtypes" in expression:
            lines[0] = f"import ml_dtypes, {module}"
        lines.append(f"{key} = {expression}" + ("" if array.size else f".reshape({array.shape})"))

    given = {k: _Name(k) if k in arrays else v for k, v in arguments.items() if k != "cotangent"}
    data = [given.pop(key) for key in task.op_under_test.positional_names if key in given]
    options = user_function.translated(given) if user_function else given
    call = ", ".join([*map(repr, data), *(f"{key}={value!r}" for key, value in options.items())])
    whole = f"function({call})" if user_function else f"ao.{task.op}({call})"
    if not is_gradient:
        steps = [f"result = {whole}"]
    elif kind == "vjp" and not user_function:
        steps = [f"result = ao.vjp(ao.{task.op}, {call}, wrt=({name!r},))[1](cotangent)[0]"]
    elif not (steps := driver.gradient_source(whole, name) or []):
        return ""
    if task.target.implementation:
        steps = [f"with ao.use({task.target.implementation!r}):", *(f"    {s}" for s in steps)]
    lines += steps
    return "\nTo repeat it:\n" + textwrap.indent("\n".join([*lines, "print(result)"]), "    ")


class _Name(str):
    def __repr__(self) -> str:
        return str(self)


def _is_batched(op: Op, arguments: dict[str, Any], arrays: dict[str, Any]) -> bool:
    """Whether the op treats each index of the first axis independently of the others."""
    first = next(iter(arrays.values()))
    lengths = {array.shape[:1] for array in arrays.values()}
    if lengths != {first.shape[:1]} or arguments.get("reduction", "none") != "none":
        return False
    if isinstance(op, Rowwise):
        is_by_row = arguments.get("axis") == -1 and first.ndim == 2
        return is_by_row and not any(name in arrays for name in op.by_entry)
    is_entrywise = type(op) in (Op, Loss) or bool(arguments.get("paired"))
    return is_entrywise and all(
        arrays[name].ndim == first.ndim for name in arrays.keys() - {"cotangent"}
    )
