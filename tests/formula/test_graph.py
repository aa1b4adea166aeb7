"""The formula language is one language: what runs on any path runs on all, and the rest on none."""

import math

import numpy as np
import pytest

import arrayops as ao
from arrayops._definition import Op
from arrayops._formula import Operand, Partials, trace
from arrayops._formula.primitives import FUNCTIONS, OPERATORS
from arrayops._runtime.dispatch import dispatch


def flag(xp, condition):
    return xp.where(condition, 1, 0.0)


def running_max(x):
    return np.c_[[-np.inf] * len(x), np.maximum.accumulate(x, 1)[:, :-1]]


def running_sum(x):
    return np.c_[[0] * len(x), np.cumsum(x, 1)[:, :-1]]


# Each is a formula, and what NumPy makes of the same thing.
FORMULAS = {
    "arithmetic": (lambda xp, x: (2 - x) / (x * x + 1) + 3 / (-abs(x) - 1), None),
    "powers": (lambda xp, x: x**1 + x**2 - x**3 + x**6.0, None),
    "order": (lambda xp, x: flag(xp, x >= 0) + 2 * flag(xp, x <= 1) + 4 * flag(xp, 1 > x), None),  # noqa: SIM300
    "logic": (lambda xp, x: flag(xp, ((x > 0) ^ (x != 1)) | ~(x == 0) & (x < -1)), None),
    "exponentials": (lambda xp, x: xp.exp(x) + xp.expm1(x) + xp.tanh(x) + xp.round(x), None),
    "logarithms": (lambda xp, x: xp.log(2 + x * x) + xp.log1p(xp.sqrt(xp.abs(x))), None),
    "from the C library": (lambda xp, x: xp.sin(x) * xp.cos(2 * x) + xp.pow(3.0, xp.atan(x)), None),
    "remainder": (lambda xp, x: xp.remainder(abs(x), 0.4), None),
    "tests": (
        lambda xp, x: flag(xp, xp.isinf(1 / x)) + 2 * flag(xp, xp.isnan(x / x) | ~xp.isfinite(x)),
        None,
    ),
    "functions of numbers": (lambda xp, x: x * xp.exp(1) + xp.sqrt(4.0), None),
    "promises": (
        lambda xp, x: xp.exp(xp.nonpositive(-x * x)) + xp.divide_bounded(xp.minus_abs(x), 4 + x),
        lambda x: np.exp(-x * x) - abs(x) / (4 + x),
    ),
    "scaled": (
        lambda xp, x: (xp.scaled_exp(-100 * x * x) * 1e300).value + xp.gaussian(abs(x), x),
        lambda x: np.exp(-100 * x * x + 300 * math.log(10)) + x * np.exp(-x * x / 2),
    ),
    "sums": (
        lambda xp, x: x - xp.row_sum(x) / xp.row_size() + xp.row_sum(xp.spread(xp.row_max(x))),
        lambda x: x - x.mean(1, keepdims=True) + x.shape[1] * x.max(1, keepdims=True),
    ),
    "below the peak": (
        lambda xp, x: xp.exp_below(x, xp.row_max(x)),
        lambda x: np.exp(x - x.max(1, keepdims=True)),
    ),
    "a rare branch": (
        lambda xp, x: (
            x + xp.rarely(xp.row_max(x) > 2.5, lambda xp, x: xp.row_sum(x * x), xp.row_sum(x), x=x)
        ),
        lambda x: x + np.where(x.max(1) > 2.5, (x * x).sum(1), x.sum(1))[:, None],
    ),
    "position": (
        lambda xp, x: xp.where(xp.position() + 1 == 5, x, xp.as_float(xp.position())),
        lambda x: np.where(np.arange(x.shape[1]) == 4, x, np.arange(x.shape[1])),
    ),
    "scans": (
        lambda xp, x: xp.max_before(x) + xp.sum_before(xp.spread(1.0), x, reverse=True),
        lambda x: running_max(x) + running_sum(x[:, ::-1])[:, ::-1],
    ),
}
X = np.array([[0.0, 1.0, -2.25, 0.75, 1.25, -0.3, 2.0], [1.0, -1.0, 0.0, 3.0, 0.1, 2.7, -1.75]])


@pytest.mark.parametrize("is_lazy", [False, True], ids=["numpy", "dask"])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_gives_the_same_on_every_path(name, is_lazy, implementation, run_formula):
    formula, wanted = FORMULAS[name]
    x = pytest.importorskip("dask.array").from_array(X, (2, (3, 1, 3))) if is_lazy else X
    (got,) = run_formula(lambda xp, x: [formula(xp, x)], axes=(-1,), x=x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, wanted(X) if wanted else formula(np, X), 1e-12)


def test_those_formulas_use_every_primitive():
    def every_formula(xp, x):
        return [formula(xp, x) for formula, _ in FORMULAS.values()]

    graph = trace(every_formula, "float64", (Operand("x", "float", True),), (), ())
    assert {node.op for node in graph.nodes} == {*OPERATORS, *FUNCTIONS, "load", "constant"}


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        (lambda xp, x: xp.erf(x), AttributeError, "no xp.erf; it has abs, exp"),
        (lambda xp, x: x if x > 0 else -x, TypeError, "cannot branch .* use xp.where"),
        (lambda xp, x: x**0.5, TypeError, "powers are whole numbers"),
        (
            lambda xp, x: x * (x > 0),
            TypeError,
            r"multiply takes \(float, float\), not \(float, bool",
        ),
        (lambda xp, x: x + np.ones(1), TypeError, "Python numbers, not with a ndarray"),
        (lambda xp, x: np.exp(x), TypeError, "does not support ufuncs"),
        (lambda xp, x: x % 2, TypeError, "unsupported operand"),
    ],
)
def test_what_is_no_primitive_is_refused_on_every_path(formula, error, message, implementation):
    op = Op(name="tanh", value=formula, rule=Partials(formula))
    with pytest.raises(error, match=message):
        dispatch(op, x=np.ones(1))


def test_a_graph_is_cut_at_the_nodes_that_are_given():
    def formula(xp, x):
        total = xp.row_sum(xp.exp(x))
        return total, x / total

    graph = trace(formula, "float64", (Operand("x", "float", True),), (), ())
    total, quotient = graph.outputs
    rest = graph.cut([quotient], {total: "total"})
    assert [node.op for node in rest.nodes] == ["load", "load", "divide"]


def test_softplus_keeps_its_digits_where_its_exponential_is_subnormal(implementation):
    x, beta = np.float32(-100 * 2.0**20), 2.0**-20
    assert ao.softplus(x, beta=beta) == pytest.approx(math.exp(-100) / beta, rel=3e-7, abs=0)
