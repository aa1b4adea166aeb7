"""What an adapter's author can rely on, and the libraries that have no adapter."""

import ast
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import arrayops as ao
from arrayops import plugin
from arrayops.plugin import Adapter

ROOT = Path(__file__).parents[2]


class Plain(np.ndarray):
    """An array with no device."""

    device = property()


@pytest.fixture
def adapt():
    """Registers an adapter for `Plain`, given its class and some of NumPy's names."""

    def as_plain(function):
        def call(*args, **options):
            assert "device" not in options
            return np.asarray(function(*args, **options)).view(Plain)

        return call

    def register(kind=Adapter, without=(), **replaced):
        kept = {"isdtype": np.isdtype, "iinfo": np.iinfo}
        names = {
            name: as_plain(x) if callable(x) and not isinstance(x, type) else x
            for name, x in (vars(np) | replaced).items()
            if name not in without
        }
        adapter = kind("plain", SimpleNamespace(**names | kept))
        hook = ao.hookimpl(lambda array_type: adapter if array_type is Plain else None)
        ao.register_backend(SimpleNamespace(arrayops_adapter=hook), name="plain", priority=1)

    yield register
    if "plain" in ao.backends():
        ao.unregister_backend("plain")


def plain(values, dtype="float64"):
    return np.array(values, dtype).view(Plain)


def test_a_library_needs_no_device_and_may_call_its_booleans_bool_(adapt):
    adapt(without=["bool"])
    result = ao.softmax(plain([0, 1, 0]), where=[True, False, True])
    assert (type(result), result.tolist()) == (Plain, [0.5, 0, 0.5])


def test_a_missing_function_is_named(adapt):
    adapt(without=["arange"])
    with pytest.raises(TypeError, match="the function arange, which the namespace of plain lacks"):
        ao.cross_entropy(plain([[0, 1]]), [0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh"])
def test_our_own_functions_replace_poor_ones(adapt, name, dtype, rng):
    mp = pytest.importorskip("mpmath")
    from arrayops.extend import elementwise

    class Poor(Adapter):
        inaccurate_functions = ("exp", "expm1", "log", "log1p", "tanh")

    adapt(Poor, without=["exp", "expm1", "log1p", "tanh"], log=lambda x: np.log(x) * 1.0001)
    limits, op = np.finfo(dtype), elementwise(lambda xp, x: getattr(xp, name)(x))
    least, most = np.log(float(limits.smallest_subnormal)), np.log(float(limits.max))
    sizes = np.exp(rng.uniform(least, most, 200))
    x = np.r_[rng.uniform(-1, 2, 300), rng.uniform(least, most, 200), sizes, -sizes].astype(dtype)
    with np.errstate(all="ignore"), mp.workprec(200):
        x = x[np.isfinite(getattr(np, name)(x)) & (x > (least if "exp" in name else -np.inf))]
        exact = [getattr(mp, name)(mp.mpf(float(each))) for each in x]
        pairs = zip(op(plain(x, dtype)).tolist(), exact, strict=True)
        assert (
            max(abs(got - w) / float(np.spacing(limits.dtype.type(abs(w)))) for got, w in pairs) < 3
        )
        ends = np.array([-np.inf, -limits.max, -1, 0, limits.max, np.inf, np.nan], dtype)
        np.testing.assert_allclose(op(plain(ends, dtype)), getattr(np, name)(ends), 2 * limits.eps)


def test_an_unknown_inaccurate_function_is_refused(adapt):
    adapt(type("Poor", (Adapter,), {"inaccurate_functions": ["sine"]}))
    with pytest.raises(ValueError, match="'sine' among its inaccurate_functions; choose from exp"):
        ao.selu(plain([1]))


def test_only_floats_that_are_no_options_have_derivatives(adapt):
    seen = []

    class Watching(Adapter):
        def is_recording(self, arrays):
            return True

        def differentiate(self, op, arrays):
            value = op.value(arrays)
            gradients = op.vjp(arrays, np.ones_like(value), [True] * len(arrays))
            assert [each is not None for each in gradients] == [*op.has_derivative]
            seen.append([*op.has_derivative])
            return value

    adapt(Watching)
    ao.softplus(plain([1]), beta=2.0)
    assert seen == [[True, False], [True]]  # its slope, which has beta as an array, and itself


def test_the_manual_lists_every_function_that_the_core_calls():
    called = set()
    for folder in ("_backends", "_runtime", "_ops"):
        for path in (ROOT / "arrayops" / folder).rglob("*.py"):
            text = path.read_text("utf-8")
            if re.search(r"core_xp|class Namespace|class Adapter", text):
                called |= {*re.findall(r"(?:xp|self)\.(\w+)\b", text)}
    manual = (ROOT / "docs" / "adapters.md").read_text("utf-8")
    listed = {
        *re.findall(r"`(\w+)`", manual.partition("## The namespace")[2].partition("\n## ")[0])
    }
    ours = {"array", "dtype", "gradient", "tile"}  # our own members that NumPy also has
    standard = {name for name in called if callable(getattr(np, name, None))} - ours
    assert {"where", "arange", "cumulative_sum"} <= standard
    assert standard - listed == set()


@pytest.mark.parametrize("name", ["tensorflow", "mlx", "keras"])
def test_these_plugins_need_no_provisional_name(name):
    for path in (ROOT / "plugins" / f"arrayops_{name}").glob("*.py"):
        text = path.read_text("utf-8")
        assert not re.search(r"_part\b|core_xp", text)
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and node.module == "arrayops.plugin":
                assert {each.name for each in node.names} <= {*plugin.__all__}


def remedy(call, pattern):
    with pytest.raises(TypeError) as caught:
        call()
    return re.search(pattern, str(caught.value))[1]


@pytest.mark.parametrize("kind", ["DataArray", "Dataset"])
def test_the_remedy_for_xarray_works(kind):
    xarray = pytest.importorskip("xarray")
    x = xarray.DataArray([0.0, -800.0], {"time": [3, 4]}, name="a")
    x = x.to_dataset() if kind == "Dataset" else x
    line = remedy(lambda: ao.log_sigmoid(x), rf"x is a {kind}; call (.*\)), which")
    result = eval(line, {"xarray": xarray, "op": ao.log_sigmoid, "x": x})
    xarray.testing.assert_allclose(result, x - (x == 0) * np.log(2))


@pytest.mark.parametrize("kind", ["Series", "DataFrame"])
def test_the_remedy_for_pandas_works(kind):
    x = getattr(pytest.importorskip("pandas"), kind)([0.0, -800.0])
    line = remedy(lambda: ao.logaddexp(0.0, x), rf"x2 is a {kind}; pass (.*)")
    np.testing.assert_allclose(ao.logaddexp(0.0, eval(line, {"x2": x})).ravel(), [np.log(2), 0])


def test_pydatas_sparse_runs_and_scipys_is_refused():
    sparse, scipy_sparse = pytest.importorskip("sparse"), pytest.importorskip("scipy.sparse")
    x = np.array([[0.0, 3.0]])
    np.testing.assert_allclose(ao.xlogy(*[sparse.COO.from_numpy(x)] * 2).todense(), ao.xlogy(x, x))
    with pytest.raises(TypeError, match=r"x is a csr_array; pass x.toarray\(\)"):
        ao.selu(scipy_sparse.csr_array(x))
