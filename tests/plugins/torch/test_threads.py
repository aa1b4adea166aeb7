"""Kernels on CPU tensors borrow torch's own threads, except where those are not safe."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import arrayops as ao

pytest.importorskip("numba")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def _two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_two_of_torchs_threads_meet_in_a_kernel_and_we_start_none(python):
    source = """
        import ctypes, os, threading, torch, arrayops as ao
        from arrayops_fused.cpu import _threads
        from arrayops_torch._adapter import ADAPTER
        torch.set_num_threads(3)
        x = torch.zeros(512, 1024).exp().exp()
        ao.sigmoid(x[0]), _threads._openmp_functions()  # a passing thread compiles these
        before, meeting, seats = os.listdir("/proc/self/task"), threading.Barrier(2, timeout=30), []

        @ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
        def kernel(layout, addresses, numbers, scratch):
            meeting.wait()
            seats.append(scratch)

        ao.sigmoid(x)
        call = torch.tensor([ctypes.cast(kernel, ctypes.c_void_p).value, 0, 0, 1000, 64])
        _threads.run_together(2, ADAPTER.memory_part.openmp(), call.data_ptr())
        print(sorted(seats), {*os.listdir("/proc/self/task")} <= {*before})
    """
    assert python(source) == "[1000, 1064] True"


@pytest.mark.usefixtures("_two_threads")
def test_many_threads_may_call_at_once():
    inputs = torch.randn(8, 512, 1024, generator=torch.Generator().manual_seed(0))
    wanted = [ao.softmax(x.numpy()) for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        for index, got in enumerate(pool.map(ao.softmax, [*inputs] * 5)):
            assert got.numpy().tobytes() == wanted[index % 8].tobytes()


@pytest.mark.usefixtures("_two_threads")
def test_borrowed_threads_flush_as_the_caller_does_and_then_as_they_did():
    x, small = torch.full((2**22,), -95.0), torch.full((2**22,), 1e-20)
    assert ao.sigmoid(x).numpy().all()
    assert torch.set_flush_denormal(True)
    try:
        flushed = [ao.sigmoid(x) for _ in range(5)]
    finally:
        torch.set_flush_denormal(False)
    assert not any(each.numpy().any() for each in flushed)
    assert (small * small).numpy().all()


@pytest.mark.parametrize("first", ["x.exp()", "import arrayops; arrayops.sigmoid(x)"])
def test_a_child_forked_after_openmp_has_run_keeps_off_it(first, python):
    source = f"""
        import os, signal, torch
        torch.set_num_threads(2)
        x = torch.zeros(512, 1024)
        {first}
        if os.fork() == 0:
            signal.alarm(100)
            import arrayops
            print(arrayops.sigmoid(x).numpy().mean(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(source) == "0.5"


@pytest.mark.parametrize("name", ["sigmoid", "gelu", "softmax", "layer_norm", "cross_entropy"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autograd_saves_no_more_than_for_torchs_own_op(name, dtype):
    def saved_bytes(function, *args):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            function(x, *args)
        return sum(each.nbytes for each in saved)

    x, weight = (torch.ones(shape, dtype=dtype, requires_grad=True) for shape in ((64, 50), 50))
    ours = {"softmax": [1], "layer_norm": [weight], "cross_entropy": [torch.arange(64) // 2]}
    theirs = ours | {"layer_norm": [weight.shape, weight]}
    limit = saved_bytes(getattr(torch.nn.functional, name), *theirs.get(name, []))
    assert x.nbytes <= saved_bytes(getattr(ao, name), *ours.get(name, [])) <= limit
