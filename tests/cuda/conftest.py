import emulation
import pytest

import arrayops as ao
import arrayops_fused.cuda


@pytest.fixture
def use_device(monkeypatch, forget_calls):
    """Makes `fused-cuda` run on an emulated device of the test's own, and returns that."""

    def use(device):
        engine = device.engine()
        monkeypatch.setattr(arrayops_fused.cuda, "_engine_on", lambda index: engine)
        forget_calls()
        return device

    monkeypatch.setattr(emulation.standin_cupy.state, "flushes", False)
    with ao.use("fused-cuda"):
        yield use


@pytest.fixture
def device(use_device):
    return use_device(emulation.Device())
