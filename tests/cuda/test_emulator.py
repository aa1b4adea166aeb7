"""The emulator catches what is planted in a kernel's source."""

import emulation
import numpy as np
import pytest
from emulation import standin_cupy as cupy

import arrayops as ao

FAULTS = {
    "no barrier after writing": ("__syncthreads();  // all have written", "", "barrier is missing"),
    "no barrier after reading": ("__syncthreads();  // all have read", "", "barrier is missing"),
    "a barrier for some": (
        "Team team(call);",
        "if (threadIdx.x >= 224) return; Team team(call);",
        "only part of a block",
    ),
    "a shuffle for some": (
        "if (distance < WARP)",
        "if (threadIdx.x == 3) return x;\nif (distance < WARP)",
        "only part of a warp",
    ),
    "a load past the end": ("i < place.count ? *", "i <= place.count ? *", "read out of bounds"),
    "a store past the end": (
        "if (i < place.count) *",
        "if (i < place.count + !!place.count) *",
        "write out of bounds",
    ),
    "threads past the last row": ("item < call.items", "true", "read out of bounds"),
    "a write to the input": ("store(team.at(1,", "store(team.at(0,", "write to an input"),
    "an unaligned vector": ("u64(place.first) % alignof(Words) == 0", "true", "misaligned"),
    "a new field in the argument": ("Float* partials;", "Float* partials; i64 more;", "wrong size"),
}


def softmax():
    x = np.random.default_rng(0).standard_normal((3, 1001), np.float32)
    return ao.softmax(cupy.asarray(x)).get(), ao.softmax(x)


@pytest.mark.parametrize(("sound", "faulty", "message"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(sound, faulty, message, use_device):
    def plant(source):
        assert source.count(sound) == 1
        return source.replace(sound, faulty)

    use_device(emulation.Device(plant))
    with pytest.raises(emulation.Fault, match=message):
        softmax()

    device = use_device(emulation.Device())
    np.testing.assert_allclose(*softmax(), rtol=1e-6)
    assert len(device.launches) == 1
