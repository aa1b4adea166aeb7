"""A user's elementwise op: its values, its derivatives, and the libraries that run it."""

import functools
import inspect
import math

import numpy as np
import pytest

import arrayops as ao
from arrayops._extend.namespace import ELEMENTWISE
from arrayops.extend import elementwise

torch = pytest.importorskip("torch")


def student_t_formula(xp, x, df, *, scale=1.0):
    """The log-density of Student's t, less its constant."""
    return -(df + 1) / 2 * xp.log1p((x / scale) ** 2 / df)


student_t = elementwise(student_t_formula)
X, DF = np.array([[-3.0, 0.0, 0.5], [1.25, 40.0, -0.125]]), np.array([1.0, 2.5, 30.0])


def test_it_is_an_op_like_ours(library, implementation):
    x, df = library.array(X, "float32"), library.array(DF, "float32")
    value, pullback = ao.vjp(student_t, x, df, scale=2.0, wrt=("x", "df"))
    leaves = torch.tensor(X, requires_grad=True), torch.tensor(DF, requires_grad=True)
    wanted = student_t_formula(torch, *leaves, scale=2.0)
    gradients = torch.autograd.grad(wanted.sum(), leaves)
    for got, each in zip((value, *pullback(1.0)), (wanted.detach(), *gradients), strict=True):
        np.testing.assert_allclose(library.read(got), each, rtol=1e-5, atol=1e-7)
    tangent = ao.jvp(student_t, (x, df), (library.array(np.ones_like(X), "float32"),), scale=2.0)[1]
    np.testing.assert_allclose(library.read(tangent), gradients[0], rtol=1e-5)


def test_its_signature_dtypes_and_backend(implementation):
    assert str(inspect.signature(student_t)) == "(x, df, *, scale=1.0, dtype=None, out=None)"
    assert student_t.__doc__ == student_t_formula.__doc__
    assert ao.explain(student_t, X, 3.0).backend == implementation
    half, wanted = X.astype(np.float16), student_t_formula(np, X, 3.0)
    assert student_t(half, df=3).tolist() == wanted.astype(np.float16).tolist()
    np.testing.assert_allclose(student_t(half, 3, dtype="float64"), wanted, rtol=1e-14)
    out = X.copy()
    assert student_t(out, 3.0, out=out) is out
    np.testing.assert_allclose(out, wanted, rtol=1e-14)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((X,), {}, "missing a required argument: 'df'"),
        ((X, DF, 2.0), {}, "too many positional"),
        ((X, DF), {"df": DF}, "multiple values"),
        ((X, DF), {"size": 1.0}, "unexpected keyword argument 'size'"),
        ((X, DF), {"scale": DF}, "scale is a ndarray; pass a Python number"),
    ],
)
def test_a_bad_call_is_refused(args, options, message):
    with pytest.raises(TypeError, match=f"student_t_formula: .*{message}"):
        student_t(*args, **options)


def derivatives(function, *arrays):
    leaves = [torch.tensor(each, requires_grad=True) for each in arrays]
    found = [function(*leaves)]
    for _ in range(2):
        total = found[-1].sum() + 0 * leaves[0].square().sum()
        found.append(
            sum(torch.autograd.grad(total, leaves, create_graph=True, materialize_grads=True))
        )
    return [each.detach().numpy() for each in found]


FIRST, SECOND = np.array([-0.85, -0.3, 1e-9, 0.2, 0.7]), np.array([0.4, -1.75, 3.0, 0.15, 2.5])
_OF_TWO = "add subtract multiply divide floor_divide remainder pow hypot logaddexp maximum minimum"
_COMPARISONS = "less less_equal greater greater_equal equal not_equal"
_LOGIC = "logical_and logical_or logical_xor"


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_each_function_is_torchs_with_two_derivatives(name, implementation):
    def formula(xp, x, y):
        f = getattr(xp, name)
        if name in ("where", "clip"):
            return (f(x > 0, x, y) if name == "where" else f(x, max=0.5, min=-0.5)) * y
        if name in (*_LOGIC.split(), "logical_not"):
            return xp.where(f(x > 0, y > 1) if name != "logical_not" else f(x > 0), x, y)
        if name in f"{_OF_TWO} {_COMPARISONS}".split():
            if name == "floor_divide" and xp is torch:  # torch refuses to differentiate it
                return f(x.detach(), y.detach()) * x
            return f(abs(x) if name == "pow" else x, y) * x
        shifted = name in ("log", "log2", "log10", "sqrt", "acosh")
        return f(x + 2 if shifted else x * 3 if name in ("floor", "ceil", "trunc") else x) * y

    from array_api_compat import torch as compat

    def peer(x, y):
        return formula(torch if name in ("floor_divide", "clip") else compat, x, y)

    got, wanted = derivatives(elementwise(formula), FIRST, SECOND), derivatives(peer, FIRST, SECOND)
    np.testing.assert_allclose(got, wanted, rtol=2e-13, atol=1e-15)


def test_pythons_operators(implementation):
    def formula(xp, x, *, n=3):
        powers = x**-2 + (+x) ** n + 2**x + abs(x) ** 0.5 + abs(x) ** 1.7 + x**0 + x**20
        return powers + 7 % x + x % 0.3 + 1 // x + x * (x > 0) + np.float32(0.5) * x * xp.pi

    np.testing.assert_allclose(elementwise(formula)(SECOND), formula(np, SECOND), rtol=1e-7)


def test_a_discarded_branch_spoils_no_derivative(implementation):
    @elementwise
    def piecewise(xp, x):
        return xp.where(x > 0, xp.sqrt(x) ** 3 * xp.log(x), xp.where(x < -1, xp.exp(-1 / x), x * x))

    x = np.array([-1e-3, -0.0, 1.0])
    assert np.array(derivatives(piecewise, x)).tolist() == [[1e-6, 0, 0], [-2e-3, 0, 1], [2, 2, 2]]
    second = torch.func.jacfwd(torch.func.jacfwd(piecewise))
    assert [second(each).item() for each in torch.tensor(x)] == [2, 2, 2]


def test_the_ops_that_it_calls_keep_their_rules(implementation):
    inner = elementwise(lambda xp, x, *, beta=1.0: ao.softplus(x, beta=beta))
    outer = elementwise(lambda xp, x: ao.sigmoid(x) + ao.logaddexp(x, -math.inf) - inner(x, beta=2))
    _, pullback = ao.vjp(elementwise(lambda xp, x: 3 * ao.sigmoid(x)), np.float32([30]))
    assert pullback(1.0)[0] == pytest.approx(3 * math.exp(-30), rel=1e-6, abs=0)

    def peer(x):
        return x.sigmoid() + x - torch.nn.functional.softplus(x, 2)

    np.testing.assert_allclose(derivatives(outer, SECOND), derivatives(peer, SECOND), rtol=1e-12)


def test_a_given_derivative_is_used_and_differentiated():
    op = elementwise(lambda xp, x, y: x * y, derivative=lambda xp, x, y: (x**3, 5))
    assert [each.item() for each in derivatives(op, [2.0], [7.0])] == [14, 8 + 5, 12]


def test_a_result_is_never_its_input(implementation):
    x = np.ones(3)
    assert not np.shares_memory(elementwise(lambda xp, x: x)(x), x)


def test_a_wrapper_is_not_taken_for_the_op():
    wrapper = functools.wraps(student_t)(lambda *args: 2 * student_t(*args))
    with pytest.raises(TypeError, match="pass an arrayops function itself"):
        ao.vjp(wrapper, X, DF)


def test_a_backends_function_is_not_given_an_op_that_shares_a_name(request):
    class Everything:
        @ao.hookimpl
        def arrayops_implementation(self, request):
            return lambda x, **options: np.zeros_like(x)

    def softplus(xp, x):
        return x + 1

    ao.register_backend(Everything(), name="everything")
    request.addfinalizer(lambda: ao.unregister_backend("everything"))
    assert (ao.softplus(np.ones(1)), elementwise(softplus)(np.ones(1))) == (0, 2)


def test_a_negative_power_keeps_its_derivative_in_range(implementation):
    x = np.float32([0.02, 60])
    (gradient,) = ao.vjp(elementwise(lambda xp, x: x**-12), x)[1](1.0)
    np.testing.assert_allclose(gradient, -12 * x.astype(float) ** -13, rtol=2e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_remainder_is_exact(dtype, implementation):
    x = np.array([1e8, -5.056414e33, 1, 0, -0.3, 5, 6, -6], dtype)
    y = np.array([3, 3, 0.1, -2, -0.1, np.inf, -3, 4], dtype)
    np.testing.assert_array_equal(elementwise(lambda xp, x, y: x % y)(x, y), x % y)
    np.testing.assert_array_equal(elementwise(lambda xp, x, y: x // y)(x, y)[2:], (x // y)[2:])


def test_a_branch_that_a_called_op_discards_spoils_no_derivative():
    chosen = elementwise(lambda xp, x, y: xp.where(y > 0, x, 0))
    op = elementwise(lambda xp, x: chosen(xp.sqrt(x), x))
    assert np.array(derivatives(op, [-1.0, 4.0])).tolist() == [[0, 2], [0, 0.25], [0, -1 / 32]]
