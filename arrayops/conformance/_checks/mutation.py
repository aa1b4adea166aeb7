"""Checks that inputs are never written or aliased by a result, and that ``out=`` is honoured."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from arrayops._backends.driver import Arrays
from arrayops.conformance._cases.case import Case
from arrayops.conformance._checks import accuracy
from arrayops.conformance._checks.layouts import read_only
from arrayops.conformance._checks.trial import Call, Failure, Trial
from arrayops.conformance._library import Library


def mutation(trial: Trial) -> None:
    call = trial.call()
    cotangent = trial.wrap(trial.oracle.cotangent)
    watch = _Watch(trial.library, call.arrays | {"the cotangent": cotangent})

    watch.after("the op", call.results())
    if trial.has_derivatives:
        _derivatives(trial, call, watch, cotangent)

    if "read-only" in trial.library.driver.layouts:
        frozen = replace(trial.case, layout=read_only)
        with _unless_wrong_anyway(trial, accuracy.each_direction):
            accuracy.each_direction(_afresh(trial, frozen))
    if trial.op_under_test.takes_out and trial.library.driver.takes_out:
        _out_apart(trial)
        _out_overlapping(trial)


def _afresh(trial: Trial, case: Case) -> Trial:
    return Trial(trial.library, trial.op_under_test, case, False, trial.is_strict)


@contextmanager
def _unless_wrong_anyway(trial: Trial, check: Callable[[Trial], None]) -> Iterator[None]:
    """Pass over a wrong result if a plain call is as wrong. That is another check's business."""
    try:
        yield
    except Failure as failure:
        try:
            check(_afresh(trial, trial.case))
        except Failure as plain:
            if failure.harm.rank <= plain.harm.rank:
                return
        raise


class _Watch:
    """Arrays that must not be written or aliased. Results are added, as the caller holds them."""

    def __init__(self, library: Library, arrays: dict[str, Any]) -> None:
        self._library = library
        self._watched: list[tuple[str, Any, bytes]] = []
        for name, array in arrays.items():
            self.add(name, array)

    def add(self, name: str, array: Any) -> None:
        self._watched.append((name, array, self._bytes(array)))

    def after(self, step: str, results: Arrays) -> None:
        for name, array, before in self._watched:
            if self._bytes(array) != before:
                values = self._library.driver.read(array)
                was = np.frombuffer(before, values.dtype).reshape(values.shape)
                raise Failure(f"{step} wrote to {name}, which was\n{was}\nand is now\n{values}")
        for result in results:
            for name, array, _ in self._watched:
                if self._library.driver.shares_memory(result, array):
                    raise Failure(f"a result of {step} shares memory with {name}")
            self.add(f"a result of {step}", result)

    def after_both_calls(self, step: str, function: Callable[[], Arrays]) -> None:
        """Call `function` twice. The second call shows whether the first corrupted saved state."""
        self.after(step, first := function())
        self.after(f"{step}, called again,", second := function())
        if list(map(self._bytes, first)) != list(map(self._bytes, second)):
            raise Failure(f"{step} gave {first}, and then {second}")

    def _bytes(self, array: Any) -> bytes:
        return bytes(self._library.driver.read(array).tobytes())


def _derivatives(trial: Trial, call: Call, watch: _Watch, cotangent: Any) -> None:
    results, pullback = call.vjp()
    watch.after("vjp", results)
    watch.after_both_calls("the pullback", lambda: pullback(cotangent))
    for name in trial.case.wrt if trial.has_forward_mode else ():
        tangent = trial.wrap(trial.oracle.tangent_of(name))
        watch.add(f"the tangent of {name}", tangent)
        watch.after(f"jvp along {name}", [call.jvp(name, tangent)])
    if "reverse" in trial.library.modes:
        results, backward = trial.library.driver.vjp(call.function, call.primals)
        watch.after("the recorded op", results)
        watch.after_both_calls("the backward pass", lambda: backward(cotangent))


def _out_apart(trial: Trial) -> None:
    """Check an `out` that does not overlap the input. A strided one must keep its gaps intact."""
    call, x = trial.call(), trial.case.in_memory(_first_argument(trial))
    buffer = trial.library.driver.wrap(np.full((*x.shape, 2), 7, x.dtype))
    watch = _Watch(trial.library, call.arrays | {"the gaps in out": buffer[..., 1]})
    _write(trial, "a strided out", call.primals[0], buffer[..., 0])
    watch.after("the op", [])
    _write(trial, "out", call.primals[0], trial.library.driver.wrap(np.zeros_like(x)))
    watch.after("the op", [])


def _out_overlapping(trial: Trial) -> None:
    x, library = trial.case.in_memory(_first_argument(trial)), trial.library
    same = trial.wrap(_first_argument(trial))
    _write(trial, "out=x", same, same)
    # A forward loop corrupts the first of these overlaps, and a backward loop the second.
    buffer = library.driver.wrap(np.concatenate([x, x[:1]]))
    _write(trial, "an out that starts inside x", buffer[:-1, ...], buffer[1:, ...])
    buffer = library.driver.wrap(np.concatenate([x[:1], x]))
    _write(trial, "an out that ends inside x", buffer[1:, ...], buffer[:-1, ...])


def _first_argument(trial: Trial) -> Any:
    return trial.case.arguments[trial.case.wrt[0]]


def _write(trial: Trial, what: str, x: Any, out: Any) -> None:
    (result,) = trial.call().results(**{trial.case.wrt[0]: x}, out=out)
    if result is not out:
        raise Failure(f"with {what}, the result is not out itself")
    with _unless_wrong_anyway(trial, accuracy.values):
        trial.judge(f"value in {what}", 0, out, trial.oracle.values[0])
