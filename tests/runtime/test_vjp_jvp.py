"""The interface of vjp and jvp. The conformance kit checks their numbers."""

import numpy as np
import pytest

import arrayops as ao

X = np.array([[0.0, 1.0], [2.0, 0.5], [1.0, 1.0]])


def test_gradients_follow_wrt_and_match_their_arguments(library, implementation):
    x, y = library.array(X, "bfloat16"), library.array(X[None, :2], "float32")
    scale = library.array([1, 2], "float64")
    wrt = ("length_scale", "y", "amplitude", "x")
    value, pullback = ao.vjp(ao.rbf, x, y, length_scale=scale, amplitude=2.0, wrt=wrt)
    gradients = pullback(library.xp.ones_like(value))
    assert [(tuple(each.shape), library.dtype(each)) for each in gradients] == [
        ((2,), "float64"),
        ((1, 2, 2), "float32"),
        ((), "float32"),
        ((3, 2), "bfloat16"),
    ]
    assert library.read(gradients[2]) == pytest.approx(library.read(value).sum())


def test_without_y_x_gets_both_contributions(rng, implementation):
    grad = rng.standard_normal((3, 3))
    in_x, in_y = ao.vjp(ao.matern, X, X, wrt=("x", "y"))[1](grad)
    np.testing.assert_allclose(ao.vjp(ao.matern, X)[1](grad)[0], in_x + in_y, rtol=1e-14)


def test_jvp_is_the_transpose_of_vjp(rng, implementation):
    wrt, options = ("b", "x"), {"b": [1.0, -2.0], "return_sign": True, "axis": 1}
    tangents, grad = (rng.standard_normal(2), rng.standard_normal((3, 2))), rng.standard_normal(3)
    (_, sign), along = ao.jvp(ao.logsumexp, (X,), tangents, wrt=wrt, **options)
    gradients = ao.vjp(ao.logsumexp, X, wrt=wrt, **options)[1](grad)
    assert sign.tolist() == [-1, 1, -1]
    assert along @ grad == pytest.approx(sum(map(np.vdot, gradients, tangents)), rel=1e-13)


def test_pullback_can_be_called_again_and_holds_its_input_uncopied():
    x = np.zeros(2)
    pullback = ao.vjp(ao.softplus, x)[1]
    assert pullback([2, 4])[0].tolist() == pullback([2, 4])[0].tolist() == [1, 2]
    x[0] = np.inf
    assert pullback([2, 4])[0].tolist() == [2, 2]


def test_scalars_give_numpy_scalars():
    value, pullback = ao.vjp(ao.sigmoid, np.float32(0))
    results = value, *pullback(1), ao.jvp(ao.sigmoid, [np.float32(0)], [1])[1]
    assert [(type(each), each) for each in results] == [(np.float32, v) for v in (0.5, 0.25, 0.25)]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "vjp: op is <ufunc 'exp'>", lambda: ao.vjp(np.exp, X)),
        (TypeError, "vjp of selu: .*'alpha'", lambda: ao.vjp(ao.selu, X, alpha=1)),
        (ValueError, r"wrt is \('beta',\).*\['x'\]", lambda: ao.vjp(ao.softplus, X, wrt=["beta"])),
        (ValueError, "the call lacks; pass y too", lambda: ao.vjp(ao.rbf, X, wrt=("y",))),
        (ValueError, "each once", lambda: ao.vjp(ao.rbf, X, wrt=("x", "x"))),
        (TypeError, "wrt is 0", lambda: ao.vjp(ao.rbf, X, wrt=0)),
        (ValueError, "out cannot be used", lambda: ao.vjp(ao.selu, X, out=X.copy())),
        (ValueError, r"grad has shape \(2,\)", lambda: ao.vjp(ao.selu, X)[1](X[0])),
        (TypeError, "grad has dtype complex", lambda: ao.vjp(ao.selu, X)[1](X + 0j)),
        (TypeError, "args is a ndarray", lambda: ao.jvp(ao.selu, X, (X,))),
        (ValueError, "tangents has 2 items", lambda: ao.jvp(ao.selu, (X,), (X, X))),
        (ValueError, "tangent of x has shape", lambda: ao.jvp(ao.selu, (X,), (X[0],))),
    ],
)
def test_refusals(error, message, call):
    with pytest.raises(error, match=message):
        call()
