"""The kit holds a user's op to its formula in exact arithmetic, and says where it loses digits."""

import json
import re
import subprocess
import sys
from math import inf

import pytest

import arrayops as ao
from arrayops._formula.primitives import FUNCTIONS, OPERATORS
from arrayops.conformance import assert_conforms
from arrayops.extend import elementwise, radial_kernel, rowwise

mpmath = pytest.importorskip("mpmath")


def losses(op, dtype="float32", **options):
    """By what is wrong and what is swept, the ranges that the report lists."""
    with pytest.raises(AssertionError) as caught:
        assert_conforms(op, dtypes=[dtype], **options)
    found = {}
    pattern = rf"{dtype} (\w+), for (.*) from (\S+) to (\S+):"
    for what, label, *ends in re.findall(pattern, str(caught.value)):
        found.setdefault((what, label), []).append(tuple(map(float, ends)))
    return found


def naive(xp, x):
    return xp.log(1 + xp.exp(x))


@pytest.mark.parametrize(("dtype", "overflow"), [("float32", 88.7), ("float64", 709.8)])
def test_each_range_of_a_naive_softplus_is_found(dtype, overflow):
    found = losses(elementwise(naive), dtype)
    (least, most), (start, end) = found["value", "x"]
    assert -overflow < least < 3 - overflow  # below that the result is subnormal, and may be 0
    assert -7 < most < -3
    assert overflow < start < overflow + 1
    assert end > 1e30  # at the largest float itself, infinity is only one ULP off
    assert found["derivative", "x"][-1][1] > 1e38


def test_the_mended_formula_passes_in_every_dtype(implementation):
    def mended(xp, x):
        return xp.where(x > 0, x + naive_below_zero(xp, -x), naive_below_zero(xp, x))

    def naive_below_zero(xp, x):
        return xp.log1p(xp.exp(x))

    assert_conforms(elementwise(mended), backend=f"numpy:{implementation}")


def test_a_domain_and_a_bound_are_respected():
    assert_conforms(elementwise(naive, domain={"x": (-1, 50)}), dtypes=["float32"])
    assert losses(elementwise(naive, domain={"x": (-9, 50)})).keys() == {("value", "x")}
    assert_conforms(elementwise(naive, domain={"x": (-9, 50)}, ulps=(2000, 16)), dtypes=["float32"])


def test_a_derivative_that_cancels_is_found_and_an_exact_rule_mends_it():
    def formula(xp, x):
        return x / (1 + abs(x))

    assert losses(elementwise(formula)).keys() == {("derivative", "x")}
    exact = elementwise(formula, derivative=lambda xp, x: (1 / (1 + abs(x))) ** 2)
    assert_conforms(exact, dtypes=["float32"])
    wrong = elementwise(formula, derivative=lambda xp, x: 1 / (1 + abs(x)))
    assert losses(wrong).keys() == {("derivative", "x")}


def test_only_a_reference_finds_a_wrong_formula():
    def reference(x):
        return mpmath.log1p(mpmath.exp(x))

    options = {"dtypes": ["float32"]}
    assert_conforms(elementwise(lambda xp, x: ao.softplus(x), reference=reference), **options)
    assert_conforms(elementwise(lambda xp, x: ao.silu(x)), **options)
    assert ("value", "x") in losses(elementwise(lambda xp, x: ao.silu(x), reference=reference))
    with pytest.raises(AssertionError, match="compute with mpmath"):
        assert_conforms(elementwise(naive, reference=lambda x: 0.5), **options)


def test_each_array_is_swept_and_options_take_values_from_their_domain():
    def student_t(xp, x, df, *, scale):
        return -(df + 1) / 2 * xp.log1p((x / scale) ** 2 / df)

    with pytest.raises(ValueError, match="give it a default, or declare domain"):
        assert_conforms(elementwise(student_t))
    domain = {"df": (1e-3, 1e3), "scale": (0.5, 2)}
    found = losses(elementwise(student_t, domain=domain), checks=["values"])
    assert len(found) == 2
    for (_, label), ranges in found.items():
        assert label.startswith("x (with scale=")
        assert [1e18 < min(map(abs, each)) < 1e23 for each in ranges] == [True, True]


def test_a_composition_of_stable_ops_is_found_unstable():
    found = losses(rowwise(lambda xp, x: ao.log1mexp(ao.log_softmax(x))), checks=["values"])
    assert 80 < found["value", "one entry of the row x"][-1][0] < 120
    assert_conforms(
        rowwise(lambda xp, x: ao.log1m_softmax(x)), dtypes=["float32"], checks=["values"]
    )


@pytest.mark.parametrize("has_reference", [False, True])
def test_a_row_formula(has_reference):
    options = {"reference": lambda x: mpmath.log(sum(map(mpmath.exp, x)))} if has_reference else {}
    stable = rowwise(lambda xp, x: ao.logsumexp(x), domain={"x": (-1e4, 1e4)}, **options)
    assert_conforms(stable, dtypes=["float32"])
    found = losses(rowwise(lambda xp, x: xp.log(xp.sum(xp.exp(x))), **options), checks=["values"])
    assert len(found["value", "an offset of the row x"]) == 2


def test_a_row_formula_with_a_value_for_each_entry():
    op = rowwise(lambda xp, x: ao.logcumsumexp(x, reverse=True) + xp.mean(x), domain={"x": (0, 9)})
    assert_conforms(op, dtypes=["float32"])


def test_a_kernel_is_checked_as_a_function_of_its_squared_distance():
    assert_conforms(radial_kernel(lambda xp, s: 1 / (1 + s)), dtypes=["float32"])
    found = losses(radial_kernel(lambda xp, s: (1 - xp.exp(-s)) / s), checks=["values"])
    ((least, most),) = found["value", "s"]
    assert 0 < least < 1e-38 < 1e-3 < most < 0.1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", "sinh cosh asinh acosh atanh asin acos atan".split())  # noqa: SIM905
def test_xps_own_functions_are_accurate(name, dtype):
    reference = getattr(mpmath, name) if dtype == "float32" else None
    domain = {"x": (-800, 800)} if name.endswith(("sinh", "cosh")) and name[0] != "a" else None
    op = elementwise(lambda xp, x: getattr(xp, name)(x), reference=reference, ulps=4, domain=domain)
    assert_conforms(op, backend="numpy:portable", dtypes=[dtype])


def test_a_formula_with_no_finite_value_does_not_pass():
    with pytest.raises(AssertionError, match="nothing passed"):
        assert_conforms(
            elementwise(lambda xp, x: xp.log(x), domain={"x": (-inf, -1)}), checks=["values"]
        )


def test_exact_arithmetic_has_every_primitive():
    from arrayops.conformance._cases.exact_math import _FUNCTIONS

    along_row = {"row_size", "position", "row_sum", "row_max", "spread", "max_before", "sum_before"}
    assert {*_FUNCTIONS} | along_row == {*OPERATORS, *FUNCTIONS}


def test_a_plain_function_still_needs_an_op():
    with pytest.raises(ValueError, match="name the op that this function computes"):
        assert_conforms(abs)


def test_the_command_reports_ranges_and_keeps_a_name_as_text(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from arrayops.extend import elementwise\n"
        "def f(xp, x): return xp.exp(x) - 1\n"
        "f.__name__ = '<script>\"'\n"
        "op = elementwise(f)\n"
    )
    command = "arrayops check mine:op --dtype float32 --json --html page.html"
    done = subprocess.run(
        [sys.executable, "-m", *command.split()], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 1, done.stderr
    values, gradients = json.loads(done.stdout)["results"]
    assert (values["status"], gradients["status"]) == ("failed", "passed")
    assert all(-0.1 < each["least"] < each["most"] < 0.1 for each in values["ranges"])
    assert values["ranges"]
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<script" not in page
    for part in ("&lt;script&gt;", "<svg", "float32 value, for x from", "and not a wrong formula"):
        assert part in page
