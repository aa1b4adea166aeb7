"""Checks values and first derivatives against the reference."""

from arrayops.conformance._checks.trial import Trial


def values(trial: Trial) -> None:
    for got, wanted in zip(trial.call().results(), trial.oracle.values, strict=True):
        trial.judge("value", 0, got, wanted)


def gradients(trial: Trial) -> None:
    """Check both modes, through `vjp` and `jvp` and through the library's own autodiff."""
    _reverse_mode(trial)
    # Each jvp varies one argument, so that a large derivative cannot hide a wrong small one.
    for name in trial.case.wrt if trial.has_forward_mode else ():
        _jvp(trial, name)
        _native_tangent(trial, name)


def values_and_gradients(trial: Trial) -> None:
    values(trial)
    if trial.case.order and trial.has_derivatives:
        gradients(trial)


def each_direction(trial: Trial) -> None:
    """Check the value, the gradients and one tangent, which suffices for numerically easy cases."""
    values(trial)
    if trial.case.order and trial.has_derivatives:
        _reverse_mode(trial)
        if trial.has_forward_mode:
            _jvp(trial, trial.case.wrt[-1])


def _reverse_mode(trial: Trial) -> None:
    oracle, call = trial.oracle, trial.call()
    cotangent = trial.wrap(oracle.cotangent)
    results, pullback = call.vjp()
    trial.judge_each(
        "gradient" if trial.op_under_test.user_function else "vjp",
        1,
        pullback(cotangent),
        oracle.gradients(),
    )
    if "reverse" in trial.library.modes:
        got = trial.library.gradients(call.function, call.primals, [cotangent])
        trial.judge_each("native gradient", 1, got, oracle.gradients())
    # This comes last, so that a small error in the value cannot hide a NaN in a gradient.
    trial.judge("value from vjp", 0, results[0], oracle.values[0])


def _jvp(trial: Trial, name: str) -> None:
    got = trial.call().jvp(name, trial.wrap(trial.oracle.tangent_of(name)))
    trial.judge(f"jvp along {name}", 1, got, trial.oracle.tangent(name))


def _native_tangent(trial: Trial, name: str) -> None:
    if "forward" in trial.library.modes:
        got = trial.call().native_tangent(name, trial.wrap(trial.oracle.tangent_of(name)))
        trial.judge(f"native tangent along {name}", 1, got, trial.oracle.tangent(name))
