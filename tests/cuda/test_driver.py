"""The calls of the driver, through NVIDIA's own bindings, as a mock libcuda receives them."""

import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PRELUDE = f"""
import sys, warnings, numpy as np, arrayops as ao
sys.path.append({str(HERE / "emulation")!r})
import standin_cupy as cupy
cupy.install()
warnings.simplefilter("always")
warnings.showwarning = lambda message, *rest: print(message)
"""


@pytest.fixture
def with_driver(python, tmp_path):
    library = tmp_path / "libcuda.so.1"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["gcc", *flags, HERE / "mock_driver.c", "-o", library], check=True)
    usual = {"LD_LIBRARY_PATH": tmp_path, "ARRAYOPS_CACHE_DIR": tmp_path, "ARRAYOPS_FUSED_CUDA": 1}
    return lambda source, **variables: python(PRELUDE + source, **usual, **variables).splitlines()


def test_each_device_gets_its_own_code_context_and_stream(with_driver):
    *calls, addresses = with_driver("""
with cupy.Device(1):
    x = cupy.zeros((5000,), "float32")
with cupy.Device(1), cupy.Stream(2**40), cupy.Device(0):
    arrays = [x, ao.selu(x), x, ao.selu(x)]
y = cupy.zeros((3, 5000), "float32")
print(*[each.data.ptr for each in (*arrays, y, ao.softmax(y))])
""")
    assert (
        calls
        == "\n".join(
            [
                "load sm_90 in 41",
                *["launch 241 in 41: 2,1,1 of 256,1,1 on 1099511627776, from {} to {}"] * 2,
                "load sm_80 in 40",
                "launch 240 in 40: 3,1,1 of 512,1,1 on 1, from {} to {}",
            ]
        )
        .format(*addresses.split())
        .splitlines()
    )


@pytest.mark.parametrize(
    ("setup", "variables", "cause"),
    [
        ("", {"MOCK_HAS_NO_DEVICE": 1}, "cuInit failed with CUDA_ERROR_NO_DEVICE"),
        ("sys.modules['cuda.bindings'] = None", {}, "needs the extra `cuda`"),
        (
            "import cuda.pathfinder as p; load = p.load_nvidia_dynamic_lib\n"
            "def missing(name): raise p.DynamicLibNotFoundError(f'no {name} here')\n"
            "p.load_nvidia_dynamic_lib = lambda name: (missing if name == 'nvrtc' else load)(name)",
            {},
            "no nvrtc here",
        ),
    ],
    ids=["driver", "bindings", "NVRTC"],
)
def test_without_a_part_it_warns_once_and_portable_runs(setup, variables, cause, with_driver):
    calls = "x = cupy.zeros((4,), 'float32'); print(ao.sigmoid(x).get()[0], ao.softmax(x).get()[0])"
    warning, results = with_driver(f"{setup}\n{calls}", **variables)
    assert warning.startswith("arrayops cannot use fused-cuda")
    assert cause in warning
    assert results == "0.5 0.25"
