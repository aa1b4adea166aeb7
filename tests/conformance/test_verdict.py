"""`arrayops check` starts with a plain sentence and the worst failure."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import arrayops as ao
from arrayops.conformance import assert_conforms
from arrayops.conformance._checks.error_bins import failing_ranges


def report(function, op, **options):
    with pytest.raises(AssertionError) as caught:
        assert_conforms(function, op, **{"dtypes": ["float32"]} | options)
    return str(caught.value)


def layer_norm(x, gamma, beta, eps=1e-5):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + eps) * gamma + beta


def softplus(x):
    return np.log(1 + np.exp(x))


def test_a_nan_comes_before_a_small_error(tmp_path):
    torch = pytest.importorskip("torch")

    def torchs(x, weight=None, bias=None, eps=1e-5):
        return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, eps)

    page = tmp_path / "page.html"
    text = report(torchs, "layer_norm", backend="torch", checks=["values", "gradients"], html=page)
    sentence, _, name, _, _, failure, *_ = text.splitlines()
    assert sentence.startswith(
        "torchs failed 2 of 2 checks: at worst, in float32, it gives a value"
    )
    assert re.search(r"of nan where \S+ is right\.$", sentence)
    assert (name, "got nan" in failure) == ("--- torch-layer_norm-float32-values", True)
    html = page.read_text("utf-8")
    assert "<h1>torchs, checked by" in html
    assert html.index(sentence) < html.index("<table>") < html.index("does not take axis")


def test_a_fault_at_the_default_eps_comes_first_and_the_page_has_every_failure(tmp_path):
    def rms_norm(x, gain, eps=1e-6):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gain

    text = report(rms_norm, "rms_norm", checks=["values"], html=tmp_path / "page.html")
    assert "gives a value of -0 where -1 is right" in text.splitlines()[0]
    assert "for inputs from" not in text  # no single entry of a row is the cause
    failed = int(re.search(r"(\d+) of \d+ cases failed", text)[1])
    html = (tmp_path / "page.html").read_text("utf-8").partition("<h3>Failures")[2]
    assert html.count("against a bound") == failed > 5
    assert "with eps=0" in html


def test_a_norm_that_requires_its_weight_passes_with_an_empty_axis():
    def rms_norm(x, gain, axis=-1):
        return ao.rms_norm(x, gain, axis=axis)

    assert_conforms(rms_norm, "rms_norm", dtypes=["float32"], checks=["layouts"])


def test_a_function_for_another_library_gets_a_hint():
    text = report(lambda x: x.sigmoid(), "sigmoid", checks=["values"])
    assert text.splitlines()[0].endswith("name their library as the backend.")


def test_a_range_names_a_distant_sample_that_passed():
    inputs, errors = np.array([1, 99, 100, 200, 900.0]), np.array([0, 0, 50, 50, 0])
    assert failing_ranges(inputs, errors, 16) == ((100, 200, 50, (900,)),)


def test_a_wrong_value_is_no_mutation():
    def rough(x, out=None):
        return np.multiply(np.tanh(x), x.dtype.type(1.001), out=out)

    text = report(rough, "tanh", checks=["values", "mutation"])
    assert text.startswith(
        "rough failed 1 of 2 checks: at worst, in float32, it gives a value that"
    )
    assert "mutation" not in text


def test_a_wrong_function_that_also_corrupts_an_overlapping_out_fails_mutation():
    def rough(x, out=None):
        out = np.empty_like(x) if out is None else out
        for index in np.ndindex(x.shape):
            out[index] = 1.001 * np.tanh(x[index])
        return out

    assert "an out that starts inside x" in report(rough, "tanh", checks=["mutation"])


def test_separate_ranges_are_listed_apart():
    text = report(softplus, "softplus", checks=["values"])
    ranges = re.search(r"for inputs from (\S+) to (\S+), and from (\S+) to (\S+)\n", text)
    least, most, start, _ = map(float, ranges.groups())
    assert (least < -80, -5 < most < 0, 88 < start < 90) == (True, True, True)


@pytest.mark.parametrize("function", [layer_norm, lambda x, g, b, /: layer_norm(x, g, b)])
def test_a_norms_arrays_go_by_position_and_are_neutral_if_the_case_has_none(function):
    assert_conforms(function, "layer_norm", dtypes=["float32"], checks=["mutation"])
    text = report(function, "layer_norm", checks=["values"])
    assert "raises an error" not in text
    assert int(re.search(r"of (\d+) cases failed", text)[1]) > 5


def test_a_parameter_with_a_number_for_its_default_is_not_given_the_weight():
    def rms(x, epsilon=1e-6):
        return ao.rms_norm(x, eps=epsilon)

    assert_conforms(rms, "rms_norm", dtypes=["float32"], checks=["values"])


def test_a_value_that_is_wrong_only_under_autodiff_fails():
    pytest.importorskip("torch")
    text = report(lambda x: ao.tanh(x) + x.requires_grad, "tanh", backend="torch")
    assert "value from vjp" in text


def test_the_remedy_is_given_when_all_is_skipped():
    def mine(x, temperature):
        return x

    first = report(mine, "softmax").splitlines()[0]
    assert first.startswith("mine was not checked on numpy, since mine ")
    assert "as in mine(x, axis, where)" in first
    first = report(np.tanh, "tanh", checks=["gradients"]).splitlines()[0]
    assert first.endswith(
        "no autodiff. Choose a backend that has autodiff, such as torch, or a check of values."
    )


@pytest.mark.skipif(sys.platform == "win32", reason="it calls the C library by its POSIX name")
def test_what_a_function_writes_to_the_processs_stdout_stays_out_of_the_json(tmp_path):
    source = """
import atexit, ctypes, os, numpy as np
atexit.register(print, "at exit")
def noisy(x):
    os.write(1, b"direct ")
    ctypes.CDLL(None).printf(b"buffered ")
    return np.tanh(x)
"""
    (tmp_path / "mine.py").write_text(source)
    options = ["--as", "tanh", "--dtype", "float32", "--check", "values", "--json"]
    command = [sys.executable, "-m", "arrayops", "check", "mine:noisy", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(done.stdout)["passed"]
    assert all(word in done.stderr for word in ("direct", "buffered", "at exit"))
