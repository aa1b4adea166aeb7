"""`dtype=`, and losses under autocast. The kit checks every op with some pairs of dtypes."""

import tracemalloc
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrayops as ao

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


@pytest.mark.parametrize(("given", "asked"), [*permutations(EPSILON, 2)])
def test_the_work_is_done_in_the_wider_dtype(given, asked, library, implementation, rng):
    x, weight = (library.array(rng.normal(size=shape), given) for shape in [(5, 40), 40])
    grad = library.array(rng.normal(size=(5, 40)), asked)
    value, pullback = ao.vjp(ao.rms_norm, x, weight, dtype=asked, wrt=("x", "weight"))
    with ao.use("portable"):
        exact, exact_pullback = ao.vjp(
            ao.rms_norm, *map(library.read, (x, weight)), wrt=("x", "weight")
        )
    working = EPSILON["float64" if "float64" in (given, asked) else "float32"]
    results = zip(
        (value, *pullback(grad)), (exact, *exact_pullback(library.read(grad))), strict=True
    )
    for (got, wanted), dtype in zip(results, (asked, given, given), strict=True):
        assert library.dtype(got) == dtype
        assert_allclose(library.read(got), wanted, rtol=0.501 * EPSILON[dtype], atol=32 * working)


def test_a_dtype_is_the_librarys_own_or_a_name(library):
    x = library.array([0.0, 1.0], "float16")
    for dtype in (library.xp.float32, "float32", library.xp.float64, None, library.xp.float32):
        result = ao.softmax(x, dtype=dtype)
        assert library.dtype(result) in (str(dtype) if dtype else "float16")
    assert ao.sigmoid([1, 2], dtype=np.dtype("float16")).dtype == np.float16
    assert library.dtype(ao.tanh(library.xp.asarray([1]), dtype="float16")) == "float16"
    assert {library.dtype(y) for y in ao.logsumexp(x, return_sign=True, dtype="float32")} == {
        "float32"
    }


def test_parameters_and_options_keep_the_digits_of_a_wider_result():
    x = np.float32([[1.0]])
    assert ao.rbf(x, x, amplitude=[0.1], dtype="float64") == 0.1 * 0.1
    assert ao.leaky_relu(-x, negative_slope=1e300, dtype="float64") == -1e300
    assert ao.logaddexp(x, 0.1, dtype="float64") == pytest.approx(np.logaddexp(1, 0.1), rel=1e-15)


@pytest.mark.parametrize("dtype", ["int32", "f4", np.int32, np.complex64, 4, np.ones(2)], ids=str)
def test_anything_else_is_refused(dtype, library):
    with pytest.raises((TypeError, ValueError), match=r"tanh: dtype is .*; pass \w+'s float64"):
        ao.tanh(library.array([1.0]), dtype=dtype)


def test_out_has_the_results_dtype(library):
    x, out = library.array([-20.0], "float16"), library.array([0.0])
    assert ao.sigmoid(x, dtype="float32", out=out) is out
    assert_allclose(out, 2.0611536181902037e-09, rtol=1e-6)
    with pytest.raises(TypeError, match="give it the result's, float32"):
        ao.sigmoid(x, dtype="float32", out=x)


@pytest.mark.parametrize(("given", "asked"), [("float16", "float32"), ("float32", "float64")])
def test_a_kernel_makes_no_widened_copy(given, asked):
    pytest.importorskip("numba")
    logits, labels = np.zeros((256, 4096), given), np.zeros(256, int)

    def step():
        return ao.vjp(ao.cross_entropy, logits, labels, reduction="none", dtype=asked)[1](1.0)

    step()
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * logits.nbytes


def test_a_backends_function_gets_cast_input_and_never_sees_dtype():
    seen = []

    class Doubling:
        @ao.hookimpl
        def arrayops_implementation(self, request):
            def value(x):
                seen.append((request.dtypes, x.dtype))
                return 2 * x

            def vjp(grad, x, *, wrt):
                seen.append((request.dtypes, grad.dtype, x.dtype))
                return (2 * grad,)

            return {"value": value, "vjp": vjp}[request.direction]

    ao.register_backend(Doubling(), name="doubling")
    try:
        value, pullback = ao.vjp(ao.tanh, np.float16([4e4]), dtype="float32")
        (gradient,) = pullback(np.float32([3]))
        narrow = ao.tanh(np.float32([1]), dtype="float16")
    finally:
        ao.unregister_backend("doubling")
    assert_array_equal(value, np.float32([8e4]), strict=True)
    assert_array_equal(gradient, np.float16([6]), strict=True)
    assert_array_equal(narrow, np.float16([2]), strict=True)
    single = ("float32",), np.float32
    assert seen == [single, (*single, np.float32), single]


def test_a_loss_under_autocast_and_grad_scaler_stays_finite():
    torch = pytest.importorskip("torch")
    logits, labels = torch.zeros(20_000, 50).half().requires_grad_(), torch.zeros(20_000).long()
    for is_autocast in (False, True, False, True):
        with torch.autocast("cpu", torch.float16, enabled=is_autocast):
            total = ao.cross_entropy(logits, labels, reduction="sum")
        assert total.item() == (pytest.approx(78240.46010856292) if is_autocast else np.inf)
    with torch.autocast("cpu", torch.float16):
        loss = ao.cross_entropy(logits, labels)
        assert ao.cross_entropy(logits, labels, dtype="float16").dtype == torch.float16
    torch.amp.GradScaler("cpu").scale(loss).backward()
    assert logits.grad[0, 1].item() == pytest.approx(65536 / 50 / 20_000, rel=1e-3)


def test_jax_needs_no_x64_and_keeps_each_gradients_dtype():
    jax = pytest.importorskip("jax")
    x = jax.numpy.array([0.0, -10.0], jax.numpy.bfloat16)
    first = jax.jit(jax.value_and_grad(lambda x: ao.log_softmax(x, dtype=jax.numpy.float32)[0]))
    value, gradient = first(x)
    assert (value.dtype, gradient.dtype) == (np.float32, x.dtype)
    assert_allclose(value, -4.539889921686465e-05, rtol=1e-6)
    assert_allclose(np.asarray(ao.sigmoid(x, dtype="float64"))[1], 4.5397868702434395e-05, 1e-15)
