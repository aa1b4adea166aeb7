"""Checks that arrays are freed as soon as the caller drops them, with no garbage collection."""

import gc
import tracemalloc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from arrayops.conformance._checks.trial import Call, Failure, Trial
from arrayops.conformance._reference.arithmetic import PERIOD

Use = Callable[[Trial, Call], dict[str, Any]]
"""Calls the op in some way, and returns the arrays involved other than the op's arguments."""


def leaks(trial: Trial) -> None:
    uses: dict[str, Use] = {"the op": _value}
    if trial.has_derivatives:
        uses["vjp"] = _vjp
    if trial.has_forward_mode:
        uses["jvp"] = _jvp
    if "reverse" in trial.library.modes:
        uses["an unused graph"] = _graph
    if "reverse over reverse" in trial.library.nestings:
        uses["a double backward pass"] = _double_backward
    for step, use in uses.items():
        first = _use_and_drop(trial, use)
        # Compilers and lazy imports leave reference cycles behind, but only on a first call.
        if _alive(first):
            gc.collect()
        with _collector_off():
            kept = _alive(first + _use_and_drop(trial, use))
        if kept:
            raise Failure(f"after {step}, still in memory: {', '.join(kept)}")
    if trial.case.copies > 1:
        _no_copy_is_kept(trial)


def _no_copy_is_kept(trial: Trial) -> None:
    """Detect a retained copy, which weak references miss, in memory that tracemalloc can see."""
    tracemalloc.start()
    try:
        _use_and_drop(trial, _vjp if trial.has_derivatives else _value)
        growth, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    if growth > 2 * trial.case.copies * PERIOD:  # the size of the smallest large input, in 16 bits
        raise Failure(f"after a call, {growth} more bytes are in use")


def _alive(references: list[tuple[str, weakref.ref[object]]]) -> list[str]:
    return sorted({name for name, reference in references if reference() is not None})


@contextmanager
def _collector_off() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _use_and_drop(trial: Trial, use: Use) -> list[tuple[str, weakref.ref[object]]]:
    call = trial.call()
    arrays = call.arrays | use(trial, call)
    # A view keeps an array's memory alive without keeping the array, so both are watched.
    return [
        (name, weakref.ref(watched))
        for name, array in arrays.items()
        for watched in (array, trial.library.driver.memory_of(array))
        if not isinstance(watched, np.generic)  # Scalars are copies and have no weak references.
    ]


def _value(trial: Trial, call: Call) -> dict[str, Any]:
    return {"the result": call.results()[0]}


def _vjp(trial: Trial, call: Call) -> dict[str, Any]:
    cotangent = trial.wrap(trial.oracle.cotangent)
    results, pullback = call.vjp()
    gradient = pullback(cotangent)[0]
    return {"the result": results[0], "the cotangent": cotangent, "the gradient": gradient}


def _jvp(trial: Trial, call: Call) -> dict[str, Any]:
    name = trial.case.wrt[0]
    tangent = trial.wrap(trial.oracle.tangent_of(name))
    return {"the tangent": tangent, "the result's tangent": call.jvp(name, tangent)}


def _graph(trial: Trial, call: Call) -> dict[str, Any]:
    results, _ = trial.library.driver.vjp(call.function, call.primals)
    return {"the result": results[0]}


def _double_backward(trial: Trial, call: Call) -> dict[str, Any]:
    library = trial.library
    cotangent = trial.wrap(trial.oracle.cotangent)
    tangents = [trial.wrap(trial.oracle.tangent_of(name)) for name in trial.case.wrt]
    gradients, backward = library.driver.vjp(
        lambda *primals: library.gradients(call.function, primals, [cotangent]), call.primals
    )
    return {
        "the cotangent": cotangent,
        "the gradient": gradients[0],
        "the second derivative": backward(*tangents)[0],
    }
