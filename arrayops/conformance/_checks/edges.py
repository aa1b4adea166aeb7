"""Checks infinities, NaN, kinks, masks and equal points against the table of edge cases."""

from typing import Any

import numpy as np

from arrayops._backends.driver import Arrays
from arrayops.conformance._cases.edges.edge import Edge
from arrayops.conformance._checks.trial import Failure, Trial
from arrayops.conformance._reference.arithmetic import Arithmetic, floats
from arrayops.conformance._reference.terms import term


def edges(trial: Trial) -> None:
    edge, results = trial.case, trial.call().results()
    assert isinstance(edge, Edge)
    if edge.value is not None:
        _expect(trial, "value", 0, results[0], edge.value)
    if edge.sign is not None:
        _expect(trial, "sign", 0, results[1], edge.sign)
    if edge.is_symmetric:
        matrix = trial.library.driver.read(results[0])
        if matrix.tobytes() != matrix.T.tobytes():
            raise Failure(f"the result is not exactly symmetric:\n{matrix}\n{trial.describe()}")
    if trial.has_derivatives:
        _derivatives(trial, edge, tuple(results[0].shape))


def _derivatives(trial: Trial, edge: Edge, shape: tuple[int, ...]) -> None:
    call, library = trial.call(), trial.library
    cotangent = trial.wrap(edge.format.round(np.broadcast_to(edge.cotangent, shape)))
    ones = trial.wrap(np.ones_like(edge.arguments[edge.wrt[0]]))
    for name, wanted in edge.gradients.items():
        position = edge.wrt.index(name)
        _expect(trial, f"vjp in {name}", 1, call.vjp()[1](cotangent)[position], wanted)
        if "reverse" in library.modes:
            got = library.gradients(call.function, call.primals, [cotangent])[position]
            _expect(trial, f"native gradient in {name}", 1, got, wanted)
    if edge.tangent is not None and trial.has_forward_mode:
        _expect(trial, "jvp along ones", 1, call.jvp(edge.wrt[0], ones), edge.tangent)

    if edge.second is not None:

        def gradient(x: Any) -> Arrays:
            return library.gradients(call.function, [x, *call.primals[1:]], [cotangent])[:1]

        modes = {
            "reverse over reverse": library.gradients,
            "forward over reverse": library.driver.jvp,
        }
        for nesting, mode in modes.items():
            if nesting in trial.nestings:
                (got,) = mode(gradient, call.primals[:1], [ones])
                _expect(trial, nesting, 2, got, edge.second)


def _expect(trial: Trial, what: str, order: int, got: Any, stated: Any) -> None:
    """Compare with a stated answer, within the op's error bound.

    Zeros must match exactly, and so must values (but not derivatives) that are multiples of 1/64.
    """
    format = trial.case.format
    values = floats(trial.library.driver.read(got))
    wanted = floats(stated) if np.ndim(stated) else np.full(values.shape, stated, np.float64)
    trial.judge(what, order, got, term(Arithmetic(format.working.tiny), wanted))
    is_exact = (wanted == 0) | ((order == 0) & (np.abs(wanted * 64) % 1 == 0))
    if np.any(is_exact & (values != wanted)):
        raise Failure(f"{what}: got {values}, wanted exactly {wanted}\n{trial.describe()}")
