"""What the CUDA kernels promise beyond conformance, on the emulator."""

import emulation
import ml_dtypes
import numpy as np
import pytest
from emulation import standin_cupy as cupy

import arrayops as ao
from arrayops_cupy import CuPyDriver
from arrayops_fused import _failures
from arrayops_fused.cuda import _launch
from arrayops_fused.cuda._calls import CudaError


def on_device(x):
    """With the strides of `x`."""
    return cupy._wrap(x)


def same_bits(x, y):
    assert (x.shape, x.dtype, x.tobytes()) == (y.shape, y.dtype, y.tobytes())


# One thread, part of a warp, a block, 2 and 4 runs in registers, too long for that, and
# several blocks.
@pytest.mark.parametrize("length", [7, 100, 3001, 9000, 20_000, 50_257, 2**18 + 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_a_row_gets_the_same_bits_in_any_company_and_layout(dtype, length, rng, device):
    x, grad = (3 * rng.standard_normal((2, 9, length))).astype(dtype)

    def both(x, grad, axis):
        y, pullback = ao.vjp(ao.softmax, on_device(x), axis)
        return np.stack([y.get(), pullback(on_device(grad))[0].get()])

    together = both(x, grad, 1)
    same_bits(both(x[5], grad[5], 0), together[:, 5])
    same_bits(both(x.T.copy(), grad.T.copy(), 0).mT, together)
    on_cpu, eps = ao.softmax(x).astype(float), float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(together[0].astype(float), on_cpu, 8 * eps)


@pytest.mark.parametrize("length", [3001, 9001, 2**18 + 3])
def test_a_long_float64_formula_gets_the_same_bits_from_a_smaller_block(length, rng, device):
    p, q = rng.standard_normal((2, 2, length))

    def results(p, q, axis, move):
        options = {"axis": axis, "wrt": ("p_logits", "q_logits")}
        value, pullback = ao.vjp(ao.kl_div_with_logits, move(p), move(q), **options)
        return [value, *pullback(move(np.ones(2)))]

    along = [each.get() for each in results(p, q, 1, on_device)]
    assert {threads for _, threads, _ in device.launches} == {256}
    for ours, across in zip(along, results(p.T.copy(), q.T.copy(), 0, on_device), strict=True):
        same_bits(ours, across.get().T)
    with ao.use("portable"):
        for ours, on_cpu in zip(along, results(p, q, 1, np.asarray), strict=True):
            np.testing.assert_allclose(ours, on_cpu, 0, 1e-14 * abs(on_cpu).max())


@pytest.mark.parametrize("features", [3, 100])
def test_a_pair_gets_the_same_bits_in_any_company(features, rng, device, monkeypatch):
    x, y = map(on_device, rng.standard_normal((2, 40, features), np.float32))
    matrix = ao.matern(x, y, length_scale=5).get()
    same_bits(ao.matern(x[7:8], y[3:4], length_scale=5).get(), matrix[7:8, 3:4])
    same_bits(ao.matern(x, y, length_scale=5, paired=True).get(), matrix.diagonal())
    monkeypatch.setattr(_launch, "_ENOUGH_ITEMS", 1)  # as for a large matrix
    same_bits(ao.matern(x[1:], y, length_scale=5).get(), matrix[1:])


@pytest.mark.parametrize(("shape", "axis"), [((4, 70_001), 1), ((100, 4), 0)])
def test_labels_are_found_and_one_out_of_range_spoils_its_row_alone(shape, axis, rng, device):
    logits, count = rng.standard_normal(shape, np.float32), shape[axis]
    labels, options = np.array([count - 1, count, -1, 37]), {"axis": axis, "reduction": "none"}
    got = ao.cross_entropy(on_device(logits), on_device(labels), **options).get()
    on_cpu = ao.cross_entropy(logits, labels % count, **options)
    np.testing.assert_allclose(got, on_cpu * [1, np.nan, np.nan, 1], 1e-6)
    assert device.launches


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_gradients_that_are_summed_in_pieces(dtype, rng, device):
    x, y, grad = (
        rng.uniform(0, 1, shape).astype(dtype) for shape in [(3, 2), (2500, 2), (3, 2500)]
    )
    options = {"length_scale": [1, 2], "wrt": ("x", "y", "length_scale", "amplitude")}
    got = ao.vjp(ao.rbf, on_device(x), on_device(y), **options)[1](on_device(grad))
    for ours, on_cpu in zip(got, ao.vjp(ao.rbf, x, y, **options)[1](grad), strict=True):
        eps = np.finfo(on_cpu.dtype).eps
        np.testing.assert_allclose(ours.get(), on_cpu, eps, 4e-6 * abs(on_cpu).max(), strict=True)


@pytest.mark.parametrize(
    ("shape", "launches"),
    [
        ((64, 512), [((8, 1), 256)]),  # a warp for each row
        ((64, 8192), [((64, 1), 512)]),  # a block for each row
        ((2, 128_256), [((2, 1), 512)]),
        ((2, 2**19), [((2, 16), 512)] * 3),  # several blocks, and a launch for each pass
        ((0, 5), []),
    ],
)
def test_the_team_fits_the_row(shape, launches, device):
    assert ao.softmax(cupy.zeros(shape, "float32")).shape == shape
    assert [(grid, threads) for grid, threads, _ in device.launches] == launches


def test_a_few_columns_still_fill_the_device(device):
    ao.softmax(cupy.zeros((4096, 256), "float32"), 0)
    assert device.launches == [((16, 1), 512, 0)]  # of 16 columns each, and not of 128


def test_indices_beyond_32_bits(use_device, monkeypatch):
    """Only the last block runs, so the other pages of these 8 GB are never touched."""
    use_device(emulation.Device(most_blocks=1))
    monkeypatch.setattr(cupy, "POISON", None)
    x = np.zeros((2**22 + 1, 2**10), np.float16)
    x[-1, -1] = np.inf
    for op, last in ((ao.sigmoid, [0.5, 1]), (ao.softmax, [0, 1])):
        assert op(on_device(x))[-1, -2:].get().tolist() == last
    assert ao.logsumexp(on_device(x.reshape(-1, 1)), 1)[-2:].get().tolist() == [0, np.inf]


@pytest.mark.parametrize("implementation", ["fused-cuda", "portable"])
def test_work_goes_to_the_arrays_own_device_and_its_current_stream(implementation, rng):
    with cupy.Device(1):
        x = cupy.asarray(rng.standard_normal((2, 70, 3), np.float32))
    for each in emulation.devices:
        each.launches.clear()
    with cupy.Device(1), cupy.Stream(77), cupy.Device(0), cupy.Stream(66), ao.use(implementation):
        kernel, pullback = ao.vjp(ao.matern, x, length_scale=[1, 2, 3], wrt=("x", "amplitude"))
        results = [kernel, *pullback(1.0), ao.softmax(x, (0, 2)), ao.selu(x, out=x)]
        results.extend(ao.jvp(ao.logsumexp, (x,), (x,), where=[True, False, True]))
        assert cupy.Device().id == 0
    assert {each.device.id for each in results} == {1}
    streams = [{stream for *_, stream in each.launches} for each in emulation.devices]
    assert streams == [set(), {77} if implementation == "fused-cuda" else set()]


def test_refusals():
    x = cupy.zeros((2, 2), "float32")
    with cupy.Device(1):
        y = cupy.zeros((2, 2), "float32")
    with pytest.raises(ValueError, match=r"y is on device cuda:1 and other .* cuda:0"):
        ao.cdist(x, y)
    with pytest.raises(TypeError, match=r"y is from numpy and other .* cupy"):
        ao.cdist(x, x.get())
    with pytest.raises(ValueError, match="out cannot be written"):
        ao.selu(x, out=cupy.broadcast_to(x[0], (2, 2)))


@pytest.mark.parametrize("implementation", ["fused-cuda", "portable"])
def test_a_cupy_without_bfloat16(implementation, monkeypatch, forget_calls):
    monkeypatch.setattr(cupy, "__version__", "13.6.0")
    x = cupy.zeros((4,), "float16")
    with ao.use(implementation):
        assert ao.softmax(x, dtype="float32").get().tolist() == [0.25] * 4
        with pytest.raises(
            ValueError, match=r"pass cupy's float64, float32, float16, or its name$"
        ):
            ao.softmax(x, dtype="bfloat16")
    assert CuPyDriver().dtypes == ("float64", "float32", "float16")


def test_new_sizes_and_option_values_compile_nothing(use_device):
    sources = set()
    use_device(emulation.Device(lambda source: sources.add(source) or source))
    for size in range(40, 60):
        x = cupy.zeros((size, size + 1), "float32")
        ao.softplus(x, beta=size), ao.softmax(x), ao.rbf(x, length_scale=size / 7)
    assert len(sources) == 4  # with the copy that lays the points along the lanes


@pytest.mark.parametrize("step", ["load", "launch"])
def test_a_failure_warns_once_and_portable_runs(step, device, monkeypatch):
    def fail(*args):
        raise CudaError("it is out of order")

    monkeypatch.setattr(device, step, fail)
    monkeypatch.setattr(_failures, "_warned", set())
    x = cupy.zeros((4,), "float32")
    with pytest.warns(RuntimeWarning, match="cannot use fused-cuda.*out of order") as caught:
        results = [ao.sigmoid(x).get()[0], ao.softmax(x).get()[0]]
    assert (results, len(caught)) == ([0.5, 0.25], 1)
    assert "not fused-cuda: it is out of order" in str(ao.explain(ao.selu, x))


@pytest.mark.parametrize(("variable", "default"), [("", "portable"), ("1", "fused-cuda")])
def test_the_kernels_run_only_if_they_are_asked_for(python, variable, default):
    program = """
        import emulation, cupy, numpy as np, arrayops as ao
        x = cupy.asarray(np.ones(3))
        print(ao.explain(ao.selu, x).backend)
        with ao.use("fused-cuda"):
            print(ao.explain(ao.selu, x).backend)
    """
    assert python(program, ARRAYOPS_FUSED_CUDA=variable).split() == [default, "fused-cuda"]
