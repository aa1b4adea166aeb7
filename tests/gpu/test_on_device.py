"""What only a GPU can show. tests/gpu/check_gpu.py runs these."""

import cupy
import numpy as np
import pytest
import torch

import arrayops as ao

IMPLEMENTATIONS = pytest.mark.parametrize("name", ["portable", "fused-cuda"])


def model(x):
    """Each skeleton, and a row that takes several launches, forward and backward."""
    results = []
    for op in (ao.softplus, ao.softmax, ao.logsumexp, ao.matern):
        value, pullback = ao.vjp(op, x)
        results += [value, *pullback(value)]
    return results


def assert_model_of(x, results):
    with ao.use("portable"):
        wanted = model(x)
    for got, each in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, each, rtol=1e-4, atol=1e-4 * np.abs(each).max())


@pytest.fixture
def x(rng):
    return rng.standard_normal((300, 128), np.float32) / 8


@IMPLEMENTATIONS
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_torch_never_waits_for_the_device(name, x):
    tensor = torch.from_numpy(x).cuda()
    with ao.use(name):
        assert ao.explain(ao.softmax, tensor).backend == name
        try:
            torch.cuda.set_sync_debug_mode("error")
            results = model(tensor)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert_model_of(x, [each.cpu().numpy() for each in results])


# A launch on any stream but the current one would fail the capture, or be missing from the graph.


@IMPLEMENTATIONS
def test_torch_captures_a_graph(name, x):
    tensor, graph = torch.zeros(x.shape, device="cuda"), torch.cuda.CUDAGraph()
    with ao.use(name):
        model(tensor)
        with torch.cuda.graph(graph):
            results = model(tensor)
    tensor.copy_(torch.from_numpy(x))
    graph.replay()
    assert_model_of(x, [each.cpu().numpy() for each in results])


@IMPLEMENTATIONS
def test_cupy_captures_a_graph(name, x):
    with ao.use(name), cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.zeros(x.shape, x.dtype)
        model(array)
        stream.begin_capture()
        results = model(array)
        graph = stream.end_capture()
        array.set(x)
        graph.launch(stream)
        stream.synchronize()
        assert_model_of(x, [each.get() for each in results])


@IMPLEMENTATIONS
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_arrays_on_a_device_that_is_not_the_current_one(name, x):
    with cupy.cuda.Device(1):
        array = cupy.asarray(x)
    with ao.use(name):
        arrays, tensors = model(array), model(torch.from_numpy(x).to("cuda:1"))
    assert {each.device.id for each in arrays} == {each.device.index for each in tensors} == {1}
    assert_model_of(x, [each.get() for each in arrays])
    assert_model_of(x, [each.cpu().numpy() for each in tensors])


def test_more_than_2_to_the_31_elements():
    x = torch.zeros((2**11 + 1, 2**20), dtype=torch.float16, device="cuda")
    x[-1, -1] = 100
    with ao.use("fused-cuda"):
        assert ao.sigmoid(x)[-1, -2:].tolist() == [0.5, 1]
        assert ao.softmax(x)[-1, -2:].tolist() == [0, 1]
        assert ao.logsumexp(x).item() == 100
