"""Values and derivatives against the reference."""

from arrayops.conformance._libraries import Autodiff, Function, Native, Natives
from arrayops.conformance._trial import Call, Trial


def values(trial: Trial) -> None:
    for got, wanted in zip(trial.call().results(), trial.oracle.values, strict=True):
        trial.judge("value", 0, got, wanted)


def gradients(trial: Trial) -> None:
    """First derivatives in both modes, by `vjp` and `jvp` and by the library's own autodiff."""
    reverse_mode(trial)
    oracle, call, autodiff = trial.oracle, trial.call(), trial.library.autodiff
    # One argument moves at a time, so that a large derivative cannot hide a wrong small one.
    for name in trial.case.wrt:
        tangent, wanted = trial.wrap(oracle.tangent_of(name)), oracle.tangent(name)
        trial.judge(f"jvp along {name}", 1, call.jvp(name, tangent), wanted)
        if autodiff:
            (got,) = autodiff.forward(_of(call, name), [call.arrays[name]], [tangent])
            trial.judge(f"native tangent along {name}", 1, got, wanted)


def reverse_mode(trial: Trial) -> None:
    oracle, call, autodiff = trial.oracle, trial.call(), trial.library.autodiff
    cotangent = trial.wrap(oracle.cotangent)
    results, pullback = call.vjp()
    trial.judge("value from vjp", 0, results[0], oracle.values[0])
    trial.judge_each("vjp", 1, pullback(cotangent), oracle.gradients())
    if autodiff:
        got = autodiff.reverse(call.function, call.primals, [cotangent])
        trial.judge_each("native gradient", 1, got, oracle.gradients())


def values_and_gradients(trial: Trial) -> None:
    values(trial)
    if trial.case.order and trial.case.wrt:
        gradients(trial)


def second_order(trial: Trial) -> None:
    """Each mode of the library's autodiff over each, for every pair of arguments."""
    assert trial.library.autodiff
    for name in trial.case.wrt:
        _second_order_along(trial, trial.library.autodiff, name)


def _second_order_along(trial: Trial, autodiff: Autodiff, name: str) -> None:
    oracle, call, wrt = trial.oracle, trial.call(), trial.case.wrt
    cotangent, tangent = trial.wrap(oracle.cotangent), trial.wrap(oracle.tangent_of(name))
    position = wrt.index(name)

    def replacing(primals: Natives, x: Native) -> Natives:
        return [*primals[:position], x, *primals[position + 1 :]]

    def gradient(*primals: Native) -> Natives:
        return [autodiff.reverse(call.function, primals, [cotangent])[position]]

    def all_gradients(x: Native) -> Natives:
        return autodiff.reverse(call.function, replacing(call.primals, x), [cotangent])

    def tangent_by(forward: Function) -> Function:
        return lambda *primals: forward(
            lambda x: call.function(*replacing(primals, x)), [primals[position]], [tangent]
        )

    wanted = oracle.hessian_products(name)
    got = autodiff.reverse(gradient, call.primals, [tangent])
    trial.judge_each(f"reverse over reverse, along {name},", 2, got, wanted)
    got = autodiff.forward(all_gradients, [call.primals[position]], [tangent])
    trial.judge_each(f"forward over reverse, along {name},", 2, got, wanted)
    got = autodiff.reverse(tangent_by(autodiff.forward), call.primals, [cotangent])
    trial.judge_each(f"reverse over forward, along {name},", 2, got, wanted)
    directions = [trial.wrap(oracle.second_tangent_of(other)) for other in wrt]
    got = autodiff.nested_forward(tangent_by(autodiff.nested_forward), call.primals, directions)
    trial.judge(f"forward over forward, along {name},", 2, got[0], oracle.second_tangent(name))


def _of(call: Call, name: str) -> Function:
    """The result as a function of one argument."""
    return lambda x: call.results(**{name: x})[:1]
