"""Each known fault is caught by the check made for it, and a sound twin passes that check."""

import math
import re
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import arrayops as ao
from arrayops._definition import OPS
from arrayops._formula.rules import Partials
from arrayops.conformance._reference.formats import BFLOAT16
from arrayops.conformance._run.runner import run
from arrayops.conformance._run.tasks import CHECKS, Target, Task

NAME = "under-test"


class Plugin:
    """Serves one op, in the directions that it is given a function for."""

    def __init__(self, op, **directions):
        self.op, self.directions = op, directions

    @ao.hookimpl
    def arrayops_implementation(self, request):
        return self.directions.get(request.direction) if request.op == self.op else None


@contextmanager
def registered(plugin):
    ao.register_backend(plugin, name=NAME)
    try:
        yield
    finally:
        ao.unregister_backend(NAME)


def examine(plugin, check, dtype="float32", library="numpy"):
    # What the plugin declines goes to the same fallback whether or not Numba is installed.
    with registered(plugin), ao.use("portable"):
        return run(Task(Target(library, NAME), check, plugin.op, dtype))


def assert_passed(result):
    assert result.status == "passed", "\n".join(result.failures) or result.skip_reason


def assert_caught(result, cause):
    assert result.status == "failed"
    report = "\n".join(result.failures)
    assert "Traceback" not in report, report  # a crash fails too, but proves nothing
    assert re.search(cause, report), report


def portable(op, *data, **options):
    with ao.use("portable"):
        return op(*data, **options)


def portable_vjp(op, grad, *data, **options):
    with ao.use("portable"):
        return ao.vjp(op, *data, **options)[1](grad)


# A softplus whose gradient holds its input in a global registry


def softplus_with_registry(keep):
    registry = []

    def softplus(x, *, beta):
        registry.append(keep(x))
        return portable(ao.softplus, x, beta=beta)

    return Plugin("softplus", value=softplus)


def gradient_closure(x):
    return lambda grad: ao.softplus_backward(grad, x)


def view_in_a_closure(x):
    return gradient_closure(x[...])


def dropped_cycle(x):
    cycle = [x]
    cycle.append(cycle)


def stateless_gradient(x):
    return ao.softplus_backward


@pytest.mark.parametrize("keep", [gradient_closure, view_in_a_closure, dropped_cycle])
def test_a_kept_input_is_caught_by_leaks(keep, library):
    result = examine(softplus_with_registry(keep), "leaks", library=library.name)
    assert_caught(result, "after the op, still in memory: x")


def test_a_kept_copy_is_caught_by_leaks():
    assert_caught(examine(softplus_with_registry(np.copy), "leaks"), "more bytes are in use")


def test_a_cache_that_keeps_the_first_array_of_a_shape_is_caught_by_leaks():
    cache = {}
    plugin = softplus_with_registry(lambda x: cache.setdefault(x.shape, x))
    assert_caught(examine(plugin, "leaks"), "after the op, still in memory: x")


def test_a_registry_that_holds_no_array_passes_leaks(library):
    plugin = softplus_with_registry(stateless_gradient)
    assert_passed(examine(plugin, "leaks", library=library.name))


@pytest.mark.parametrize("check", ["values", "gradients", "mutation", "edges"])
def test_a_kept_input_fails_no_unrelated_check(check):
    assert_passed(examine(softplus_with_registry(gradient_closure), check))


# A Matérn kernel that is differentiated through the square root of the squared distance s


def slope_through_the_root(s):
    r = np.sqrt(s)
    return -3 * r * np.exp(-math.sqrt(3) * r) / (2 * r)  # dk/dr · dr/ds, which is 0/0 at 0


def slope_in_the_square(s):
    return -1.5 * np.exp(-np.sqrt(3 * s))


def matern_with_slope(slope):
    """Matérn 3/2 for two matrices of points, with the points' gradients taken from dk/ds."""

    def vjp(grad, x, y, *, wrt, **options):
        is_plain = (options["nu"], options["feature_ndims"], options["paired"]) == (1.5, 1, False)
        if not is_plain or y is None or x.ndim != 2 or options["inverse_length_scale"] is not None:
            return ao.Decline("only Matérn 3/2 of two matrices")
        if np.isinf(x).any():
            return ao.Decline("only finite points")
        found = portable_vjp(ao.matern, grad, x, y, wrt=wrt, **options)
        scale = 1.0 if options["length_scale"] is None else options["length_scale"]
        with np.errstate(all="ignore"):
            offsets = (x.astype(np.float64)[:, None] - y) / scale
            weights = 2 * slope(np.sum(offsets**2, axis=-1)) * grad * options["amplitude"] ** 2
            pairs = weights[..., None] * offsets / scale
            ours = {"x": pairs.sum(axis=1).astype(x.dtype), "y": -pairs.sum(axis=0).astype(y.dtype)}
        return tuple(ours.get(name, other) for name, other in zip(wrt, found, strict=True))

    return Plugin("matern", vjp=vjp)


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("gradients", r"equal.*: vjp in x at \[.*\]: got nan"),
        ("edges", r"equal points.*: vjp in x at \[0, 0\]: got nan, wanted 0\.0"),
    ],
    ids=["gradients", "edges"],
)
def test_a_nan_gradient_at_equal_points_is_caught(check, cause):
    assert_caught(examine(matern_with_slope(slope_through_the_root), check), cause)
    assert_passed(examine(matern_with_slope(slope_in_the_square), check))


def guard_equal_points(monkeypatch, at_equal_points):
    """Put a `where` on Matérn's rule. Second derivatives come from it, never from a backend."""
    rule = OPS["matern"].rule

    def guarded(xp, x, y, **rest):
        partials = rule.partials(xp, x=x, y=y, **rest)
        is_equal = xp.row_sum(xp.abs(x - y)) == 0.0
        return partials | {
            name: xp.where(is_equal, at_equal_points(partials[name]), partials[name])
            for name in ("x", "y")
        }

    monkeypatch.setitem(vars(OPS["matern"]), "rule", Partials(guarded))


def examine_matern_on_torch(monkeypatch, check):
    """Only the cases with equal points: the guard touches no others, and they are slow."""
    pytest.importorskip("torch")
    whole = CHECKS[check]

    def cases(task):
        return (case for case in whole.cases(task) if re.search("equal|duplicates", case.name))

    with monkeypatch.context() as patch:
        patch.setitem(CHECKS, check, replace(whole, cases=cases))
        return run(Task(Target("torch", "portable"), check, "matern", "float32"))


def test_a_second_derivative_that_is_silently_zero_is_caught(monkeypatch):
    guard_equal_points(monkeypatch, lambda slope: 0.0)
    examine_guarded = partial(examine_matern_on_torch, monkeypatch)
    assert_passed(examine_guarded("gradients"))  # which is what makes this fault silent
    assert_caught(examine_guarded("second_order"), r"reverse over reverse.*: got -?0\.0, wanted")
    assert_caught(
        examine_guarded("edges"), r"equal points.*over reverse.*got -?0\.0, wanted -27\.0"
    )


@pytest.mark.parametrize("check", ["second_order", "edges"])
def test_a_guard_that_keeps_the_curvature_passes(monkeypatch, check):
    guard_equal_points(monkeypatch, lambda slope: slope)
    assert_passed(examine_matern_on_torch(monkeypatch, check))


# A softmax, or its gradient, that works in the memory of its first argument


def softmax_with_workspace(op, direction, workspace):
    def compute(first, *others, **options):
        if direction == "value":
            answer = portable(getattr(ao, op), first, *others, **options)
        else:
            (answer,) = portable_vjp(getattr(ao, op), first, *others, **options)
        workspace(first)[...] = answer
        return answer if direction == "value" else (answer,)

    return Plugin(op, **{direction: compute})


def itself(x):
    return x


@pytest.mark.parametrize(
    ("op", "direction", "cause"),
    [
        ("softmax", "value", "the op wrote to x"),
        ("log_softmax", "value", "the op wrote to x"),
        ("softmax", "vjp", "the pullback wrote to the cotangent"),
        ("softmax_backward", "value", "the op wrote to grad"),
    ],
)
def test_an_overwritten_argument_is_caught_by_mutation(op, direction, cause):
    assert_caught(examine(softmax_with_workspace(op, direction, itself), "mutation"), cause)
    assert_passed(examine(softmax_with_workspace(op, direction, np.copy), "mutation"))


@pytest.mark.parametrize(
    "is_spoiled", [lambda x: x.size > 10_000, lambda x: not x.flags.forc], ids=["large", "strided"]
)
def test_an_argument_overwritten_on_one_path_is_caught_by_mutation(is_spoiled):
    plugin = softmax_with_workspace("softmax", "value", lambda x: x if is_spoiled(x) else x.copy())
    assert_caught(examine(plugin, "mutation"), "the op wrote to x")


def test_a_backend_that_writes_and_then_declines_is_caught_by_mutation():
    def sigmoid(x):
        x[...] = 0
        return ao.Decline("too late")

    assert_caught(examine(Plugin("sigmoid", value=sigmoid), "mutation"), "the op wrote to x")


@pytest.mark.parametrize("check", ["values", "leaks"])
def test_an_overwritten_argument_fails_no_unrelated_check(check):
    assert_passed(examine(softmax_with_workspace("softmax", "value", itself), check))


# A selu that is computed in bfloat16, and its gradient from the rounded result

SCALE, DEPTH = 1.0507009873554805, 1.7580993408473768


@np.errstate(all="ignore")
def selu_in_bfloat16(x):
    scale, depth = BFLOAT16.round([SCALE, DEPTH])
    return np.where(x > 0, scale * x, depth * np.expm1(x))


@np.errstate(all="ignore")
def selu_vjp_in_bfloat16(grad, x, *, wrt):
    scale, depth = BFLOAT16.round([SCALE, DEPTH])
    y = portable(ao.selu, x)
    return (grad * np.where(y > 0, scale, y + depth),)


@np.errstate(all="ignore")
def selu_rounded_once(x):
    x = x.astype(np.float64)
    return BFLOAT16.round(np.where(x > 0, SCALE * x, DEPTH * np.expm1(x)))


@np.errstate(all="ignore")
def selu_vjp_rounded_once(grad, x, *, wrt):
    grad, x = grad.astype(np.float64), x.astype(np.float64)
    return (BFLOAT16.round(grad * np.where(x > 0, SCALE, DEPTH * np.exp(x))),)


@pytest.mark.parametrize(
    ("value", "vjp", "cause"),
    [
        (selu_in_bfloat16, selu_vjp_rounded_once, r"every value: value at .* ULPs against"),
        (selu_rounded_once, selu_vjp_in_bfloat16, r"every value: vjp in x at .* ULPs against"),
    ],
    ids=["value", "gradient"],
)
def test_arithmetic_in_bfloat16_is_caught_by_half_precision(value, vjp, cause):
    plugin = Plugin("selu", value=value, vjp=vjp)
    assert_caught(examine(plugin, "half_precision", "bfloat16"), cause)
    assert_passed(examine(plugin, "leaks", "bfloat16"))


def test_a_selu_that_rounds_once_passes_half_precision():
    plugin = Plugin("selu", value=selu_rounded_once, vjp=selu_vjp_rounded_once)
    result = examine(plugin, "half_precision", "bfloat16")
    assert_passed(result)
    assert result.ran == {f"value: {NAME}", f"vjp: {NAME}"}


# Aliases


def leaky_relu_with_shortcut(shortcut):
    def leaky_relu(x, **options):
        return shortcut(x) if np.all(x > 0) else portable(ao.leaky_relu, x, **options)

    return Plugin("leaky_relu", value=leaky_relu)


@pytest.mark.parametrize("alias", [itself, np.ndarray.view])
def test_a_result_that_aliases_its_input_is_caught_by_mutation(alias):
    result = examine(leaky_relu_with_shortcut(alias), "mutation")
    assert_caught(result, "a result of the op shares memory with x")


def test_a_shortcut_that_copies_passes_mutation():
    assert_passed(examine(leaky_relu_with_shortcut(np.copy), "mutation"))


# Errors on either side of the declared bound


def sigmoid_off_by(direction, steps):
    def nudged(exact):
        """Rounded to float32, and moved up where that keeps it in its binade."""
        rounded = exact.astype(np.float32)
        is_inside = (np.abs(rounded) > 0.55) & (np.abs(rounded) < 0.95)
        return np.where(is_inside, rounded + np.float32(steps * 2.0**-24), rounded)

    @np.errstate(all="ignore")
    def value(x):
        return nudged(1 / (1 + np.exp(-x.astype(np.float64))))

    @np.errstate(all="ignore")
    def vjp(grad, x, *, wrt):
        return (nudged(grad / (2 * np.cosh(x.astype(np.float64) / 2)) ** 2),)

    return Plugin("sigmoid", **{direction: {"value": value, "vjp": vjp}[direction]})


@pytest.mark.parametrize(
    ("direction", "check", "field"), [("value", "values", "value"), ("vjp", "gradients", "first")]
)
def test_the_declared_bound_is_the_one_that_is_held(direction, check, field):
    bound = getattr(OPS["sigmoid"].bounds, field)
    # Rounding adds up to half a ULP, either way.
    within, beyond = math.floor(bound - 0.5), math.ceil(bound + 0.5)
    assert_passed(examine(sigmoid_off_by(direction, within), check))
    result = examine(sigmoid_off_by(direction, beyond), check)
    assert_caught(result, f"{direction}.* ULPs against a bound of {bound:.4g},")


# A fallback never passes in a backend's name


class DecliningPlugin:
    op = "sigmoid"

    def __init__(self, answer):
        self.answer = answer

    @ao.hookimpl
    def arrayops_implementation(self, request):
        return self.answer


@pytest.mark.parametrize("check", [check for check in CHECKS if check != "second_order"])
@pytest.mark.parametrize(
    "answer",
    [None, ao.Decline("never"), lambda *data, **rest: ao.Decline("not this call")],
    ids=["no answer", "declines the request", "declines each call"],
)
def test_a_backend_that_declines_everything_is_skipped(answer, check):
    result = examine(DecliningPlugin(answer), check, "float16")
    assert (result.status, result.checked, result.ran) == ("skipped", 0, set())
    assert result.skip_reason.startswith(f"portable ran instead of {NAME}: ")


def test_declined_cases_are_counted_apart():
    def softmax(x, **options):
        return portable(ao.softmax, x, **options) if x.ndim == 3 else ao.Decline("3-d only")

    result = examine(Plugin("softmax", value=softmax), "leaks")
    assert_passed(result)
    assert (result.checked, result.declined) == (1, 3)
    assert result.ran == {f"value: {NAME}", "value: portable", "vjp: portable"}  # it delegates


def test_a_backend_is_credited_only_with_the_calls_that_it_answered():
    def vjp(cotangent, grad, x, *, wrt, beta):
        return (x * 0 + 123,) if wrt == ("grad",) else ao.Decline("only in grad")

    assert examine(Plugin("softplus_backward", vjp=vjp), "gradients").status == "skipped"


def test_a_backend_that_gives_only_gradients_is_skipped_by_values():
    assert examine(sigmoid_off_by("vjp", 0), "values").status == "skipped"


def test_a_backend_that_raises_fails_with_its_traceback():
    def sigmoid(x):
        raise RuntimeError("the kernel crashed")

    result = examine(Plugin("sigmoid", value=sigmoid), "values")
    assert result.status == "failed"
    assert "RuntimeError: the kernel crashed" in result.failures[0]
