"""The kit checks the autodiff of anyone's adapter, and says what it could not check."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import arrayops as ao
from arrayops.__main__ import main
from arrayops.plugin import Adapter, Driver, KnownFailure

mx = pytest.importorskip("mlx.core")


class Mine(Adapter):
    """An adapter for MLX as a user would write it, whose gradients are multiplied by a factor."""

    factor, inaccurate_functions = 1.0, ("exp",)

    def is_recording(self, arrays):
        return True

    def differentiate(self, op, arrays):
        function = mx.custom_function(lambda arrays: op.value(arrays))

        @function.vjp
        def vjp(arrays, grad, value):
            pairs = zip(arrays, op.vjp(arrays, grad, op.has_derivative), strict=True)
            return [mx.zeros_like(x) if g is None else self.factor * g for x, g in pairs]

        return function([*arrays])


class Reverse(Driver):
    dtypes, layouts, takes_out = ["float32"], [], False

    def read(self, x):
        return np.array(x)

    def vjp(self, function, primals):
        return function(*primals), lambda *grads: mx.vjp(function, primals, grads)[1]


@pytest.fixture
def conform(capsys, monkeypatch):
    """Runs the command on that adapter. Returns the exit status and what it printed."""

    def run(factor, driver, *options, backend="mine"):
        adapter = Mine("mine", mx)
        adapter.factor = factor
        plugin = SimpleNamespace(
            arrayops_adapter=ao.hookimpl(
                lambda array_type: adapter if array_type is mx.array else None
            ),
            arrayops_driver=ao.hookimpl(lambda name: driver if name == "mine" else None),
        )
        ao.register_backend(plugin, name="mine", priority=1)
        chosen = [
            "--op",
            "softplus",
            "--dtype",
            "float32",
            "--check",
            "gradients",
            "--check",
            "second_order",
        ]
        monkeypatch.setattr(
            sys, "argv", ["arrayops", "conform", "--backend", backend, *chosen, *options]
        )
        try:
            status = main()
        except SystemExit as error:
            status = error.code
        finally:
            ao.unregister_backend("mine")
        return status, "".join(capsys.readouterr())

    return run


def test_a_right_adapter_passes_and_its_missing_mode_is_named(conform):
    status, text = conform(1.0, Reverse(mx))
    assert status == 0
    assert text.splitlines()[-1] == (
        "Passed (passed: 2). Not checked: forward over forward; forward over reverse; "
        "native forward mode; reverse over forward."
    )


def test_a_wrong_gradient_fails_both_checks(conform):
    status, text = conform(-999.0, Reverse(mx), "--json")
    first, second = json.loads(text)["results"]
    assert (status, first["status"], second["status"]) == (1, "failed", "failed")
    assert "native gradient in x" in first["failures"][0]
    assert "reverse over reverse" in second["failures"][0]


def test_without_a_driver_an_adapters_gradients_cannot_pass(conform):
    status, text = conform(-999.0, None, backend="mlx.core")
    assert status == 1
    assert "not checked: native derivatives, since no driver gives the kit any autodiff" in text
    assert "FAILED, since nothing passed" in text


def test_other_checks_pass_without_a_driver_and_the_verdict_names_the_gap(conform):
    status, text = conform(-999.0, None, "--check", "values", backend="mlx.core")
    assert status == 0
    assert "skipped: 2). Not checked: native derivatives" in text
    assert text.endswith("second derivatives.\n")


def test_a_driver_declares_known_failures(conform):
    driver = Reverse(mx)
    driver.known_failures = [KnownFailure(reason="it is wrong", check="second_order")]
    assert "1 known to fail: it is wrong" in conform(-999.0, driver)[1]
    status, text = conform(1.0, driver)
    assert (status, "unexpected pass: 1" in text) == (1, True)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("dtypes", ["float8"], "has dtypes ['float8']; list some of float64"),
        ("layouts", "sliced", "has layouts 'sliced'; list some of"),
        ("known_failures", [KnownFailure(reason="", op="relu7")], "unknown op 'relu7'"),
    ],
)
def test_a_faulty_driver_is_refused(conform, field, value, message):
    driver = Reverse(mx)
    setattr(driver, field, value)
    status, text = conform(1.0, driver)
    assert (status, message in text) == (2, True)


def test_a_driver_that_declines_gives_its_reason(conform):
    status, text = conform(1.0, ao.Decline("it is too old"))
    assert (status, "mine cannot be checked: it is too old" in text) == (2, True)


def test_a_check_that_was_asked_for_is_not_dropped_in_silence(conform):
    status, text = conform(1.0, None, backend="numpy")
    assert (status, "1 skipped: numpy has no autodiff" in text) == (0, True)
    assert text.endswith("Not checked: second derivatives.\n")
