"""The 16-bit activations that the CPU looks up in a table."""

from functools import partial

import numpy as np
import pytest

import arrayops as ao

pytest.importorskip("numba")
pytest.importorskip("ml_dtypes")
pytest.importorskip("mpmath")

import ml_dtypes
import mpmath as mp

from arrayops_fused.cpu import _tables


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def tanh_gelu(x):
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


FUNCTIONS = {
    "gelu": (ao.gelu, lambda x: x * mp.ncdf(min(max(x, -50), 50))),
    "tanh gelu": (partial(ao.gelu, approximate="tanh"), tanh_gelu),
    "silu": (ao.silu, lambda x: x * sigmoid(x)),
    "mish": (ao.mish, lambda x: x * mp.tanh(mp.log1p(mp.exp(min(x, 500))))),
    "log_sigmoid": (ao.log_sigmoid, lambda x: min(x, 0) - mp.log1p(mp.exp(-abs(x)))),
    "logit": (ao.logit, lambda x: mp.log(x / (1 - x))),
    "log1mexp": (ao.log1mexp, lambda x: mp.log1p(-mp.exp(x)) if x < -1 else mp.log(-mp.expm1(x))),
    "log_cosh": (ao.log_cosh, lambda x: mp.log1p(2 * mp.sinh(x / 2) ** 2)),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(
            name, dtype, marks=[pytest.mark.slow] * ((name, dtype) != ("silu", "bfloat16"))
        )
        for name in FUNCTIONS
        for dtype in ("bfloat16", "float16")
    ],
)
def test_every_value_is_correctly_rounded(name, dtype):
    ours, exact = FUNCTIONS[name]
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    got = ours(x)
    with np.errstate(all="ignore"):
        with ao.use("portable"):
            wide = ours(x.astype(float))
        is_finite = np.isfinite(wide) & np.isfinite(x)
        np.testing.assert_array_equal(got[~is_finite].astype(float), wide[~is_finite])
        x, got = x[is_finite].astype(float), got[is_finite]
        below, above = (np.nextafter(got, np.array(end, dtype)) for end in (-np.inf, np.inf))
        lows, highs = ((got.astype(float) + each.astype(float)) / 2 for each in (below, above))
    # The series of a tiny input has a second term of 2^-133 times the first, which decides a tie.
    with mp.workprec(200):
        cases = zip(x.tolist(), lows.tolist(), highs.tolist(), strict=True)
        assert [each for each, low, high in cases if not low < exact(mp.mpf(each)) < high] == []


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_any_size_and_layout_gets_the_same_bits(dtype, rng):
    x, grad = (3 * rng.standard_normal((2, 1000))).astype(dtype)
    y, pullback = ao.vjp(ao.mish, x)
    (gradient,) = pullback(grad)
    for part in (slice(7), slice(None, None, 3)):
        value, pullback = ao.vjp(ao.mish, x[part])
        np.testing.assert_array_equal(value, y[part])
        np.testing.assert_array_equal(pullback(grad[part])[0], gradient[part])


def test_only_a_costly_function_with_no_float_option_gets_one(monkeypatch, forget_calls):
    built, table = [], _tables._table
    monkeypatch.setattr(_tables, "_table", lambda *args: built.append(args) or table(*args))
    _tables.tabulated.cache_clear()
    x = np.ones(9, np.float16)
    ao.sigmoid(x), ao.softplus(x, beta=3), ao.gelu(x.astype(np.float32))
    assert built == []
    ao.vjp(ao.gelu, x)[1](x), ao.gelu(x[1:])
    assert len(built) == 2
