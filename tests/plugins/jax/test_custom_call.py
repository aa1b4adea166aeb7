"""Our kernels inside XLA's programs, and the formula wherever a kernel cannot go."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrayops as ao

jax = pytest.importorskip("jax", "0.10")
pytest.importorskip("numba")

from arrayops_jax import _memory  # noqa: E402

jnp = jax.numpy

CALLS = {
    "subnormal results": lambda x: ao.gelu(x - 10.0),
    "several launches": lambda x: ao.cross_entropy(x, np.arange(600) % 500, label_smoothing=0.1),
    "several stages": lambda x: ao.logsumexp(x),
    "scratch memory": lambda x: ao.softmax(x, 0),
    "two results": lambda x: ao.logsumexp(x, 1, b=x, return_sign=True)[0],
    "a result in another order": lambda x: ao.softmax(x.reshape(6, 100, 1000), (0, 2)),
    "coefficients": lambda x: ao.matern(x[:, :3] + 0.0, nu=1.7),
    "no entries": lambda x: ao.logsumexp(x[:0], 0),
}


def has_kernel(function, *args):
    return "arrayops_plan" in jax.jit(function).lower(*args).as_text()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_kernel_gives_the_bits_that_it_does_on_numpy(call, rng):
    x = rng.standard_normal((600, 1000), np.float32)
    assert has_kernel(call, x)
    for function in (call, jax.jit(call)):
        assert_array_equal(function(jnp.asarray(x)), call(x))


def test_gradients_vmap_and_scan_keep_the_kernel(rng):
    def step(weight, x):
        return weight, jax.vmap(jax.grad(lambda w, x: ao.rms_norm(x, w)[0, 0]), (None, 0))(
            weight, x
        )

    def function(weight, xs):
        return jax.lax.scan(step, weight, xs)[1]

    weight, xs = np.ones(5, np.float32), rng.standard_normal((2, 3, 4, 5), np.float32)
    assert has_kernel(function, weight, xs)
    wanted = ao.rms_norm(xs)[..., 0, :] * np.eye(5)[0]
    assert_allclose(jax.jit(function)(weight, xs), wanted, rtol=1e-6)
    assert_allclose(step(weight, xs[0])[1], wanted[0], rtol=1e-6)


def test_where_the_formula_runs():
    x, seen = jnp.zeros((2, 3)), []
    assert not has_kernel(ao.leaky_relu, x)
    with ao.use("portable"):
        assert not has_kernel(lambda x: ao.softmax(x), x)
    jax.make_jaxpr(
        lambda x: seen.extend(ao.explain(f, x).backend for f in (ao.leaky_relu, ao.gelu))
    )(x)
    assert seen == ["portable", "fused-cpu"]
    exported = jax.export.export(jax.jit(ao.softmax))(x)
    assert "arrayops_plan" not in exported.mlir_module()
    assert_allclose(exported.call(x), 1 / 3)
    for_gpu = jax.jit(ao.softmax).trace(x).lower(lowering_platforms=("cuda",))
    assert "arrayops_plan" not in for_gpu.as_text()


def test_a_handler_that_xla_refuses_is_declined():
    silent = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda frame: None)  # version 0.0
    refusal = _memory._register.__wrapped__(ctypes.cast(silent, ctypes.c_void_p).value, (0, 3))
    assert re.search("XLA refused.*version", refusal.reason)


@pytest.mark.parametrize("version", [(0, 2), (1, 3), ()])
def test_a_jaxlib_with_another_interface_gets_the_formula(version, monkeypatch, forget_calls):
    monkeypatch.setattr(_memory, "_api_version", lambda: version)
    monkeypatch.setattr(_memory, "_register", _memory._register.__wrapped__)
    x = jnp.zeros(7)
    assert "needs version (0, 3)" in str(ao.explain(ao.softmax, x))
    assert not has_kernel(lambda x: ao.softmax(x), x)
    assert_allclose(jax.jit(lambda x: ao.softmax(x))(x), 1 / 7)


def test_more_callers_than_xla_has_threads(rng):
    x = rng.standard_normal((512, 1024), np.float32)
    function, wanted = (
        jax.jit(lambda x: ao.softmax(x) + ao.sigmoid(x)),
        ao.softmax(x) + ao.sigmoid(x),
    )
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: np.array_equal(function(x), wanted), range(100)))


def test_a_program_from_the_persistent_cache_runs_in_another_process(python, tmp_path):
    source = """
        import jax, numpy as np, arrayops as ao
        events = []
        jax.monitoring.register_event_listener(lambda event, **rest: events.append(event))
        x = np.float32([0, -30])
        print(jax.jit(ao.log_softmax)(x)[0], any(each.endswith("cache_hits") for each in events))
    """
    settings = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path / "programs",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    runs = [python(source, **settings).split() for _ in range(2)]
    assert runs == [["-9.357623e-14", "False"], ["-9.357623e-14", "True"]]


def test_a_kernel_that_this_process_lacks_is_an_error(monkeypatch):
    from arrayops_fused.cpu import _xla

    monkeypatch.setattr(_xla, "_number_of", lambda kernel: 12345)
    with pytest.raises(Exception, match="has not compiled this kernel"):
        ao.softmax(jnp.zeros(11)).block_until_ready()
