"""NVRTC compiles each op in each skeleton, forward and backward. It needs no GPU."""

import re
from functools import partial

import emulation
import pytest
from emulation import standin_cupy as cupy

import arrayops as ao
from arrayops._definition import OPS
from arrayops._definition.matmul import Matmul
from arrayops._definition.pairwise import Pairwise
from arrayops._definition.rowwise import Rowwise
from arrayops.conformance._cases.catalogue import OPS_UNDER_TEST
from arrayops_fused.cuda import _nvrtc

# In registers, in 1, 2 and 4 runs; too long for that; and across short and long rows.
ROWS = [((2, n), -1) for n in (100, 10_000, 30_000, 40_000)] + [((n, 64), 0) for n in (3, 100)]
DTYPES = ["float32", "float64", "bfloat16", "float16"]
QUICK = ("softplus", "xlogy", "softmax", "rbf")


class Recorder(emulation.Device):
    def __init__(self):
        super().__init__()
        self.sources = []

    def load(self, source):
        self.sources += [source] * (source not in self.sources)

    def launch(self, *args):
        pass


def calls(op, dtype):
    """The arrays of each call by name, and its options."""
    new, record = partial(cupy.zeros, dtype=dtype), OPS[op]
    if op.startswith("kernel_"):
        for features in (3, 100):
            x, scale = new((40, features)), new((features,))
            yield {"x": x, "y": x, record.data[-1]: new((40,)), "length_scale": scale}, {}
    elif op == "linear_cross_entropy":
        yield (
            {"hidden": new((4, 3)), "weight": new((100, 3))},
            {"target": cupy.zeros((4,), "int64")},
        )
    elif isinstance(record, Pairwise):
        variants = {
            "cdist": [
                {"metric": each} for each in ("euclidean", "sqeuclidean", "cosine", "cityblock")
            ],
            "matern": [{"nu": nu} for nu in (0.5, 1.5, 2.5, 1.7, new(()))],
        }
        for options in variants.get(op, [{}]):
            for features, paired in [(3, False), (100, False), (100, True)]:
                arrays = {"x": new((40, features)), "y": new((40, features))}
                if record.parameters:
                    arrays |= {"length_scale": new((features,)), "amplitude": new(())}
                yield arrays, options | {"paired": paired}
                if isinstance(options.get("nu"), cupy.ndarray):  # its derivative is wanted too
                    yield arrays | options, {"paired": paired}
    elif isinstance(record, Matmul):
        for k in (3, 100):
            yield {"a": new((40, k)), "b": new((k, 40))}, {}
    elif isinstance(record, Rowwise):
        for shape, axis in ROWS:
            arrays = {name: new(shape) for name in record.data}
            labels = {name: cupy.zeros((shape[axis + 1],), "int64") for name in record.labels}
            yield arrays, {"axis": axis} | labels
            for name in record.parameters:
                arrays = arrays | {name: new((shape[axis],) if name in record.by_entry else shape)}
            if record.masks or record.parameters:
                masks = {name: cupy.zeros(shape, "bool") for name in record.masks}
                yield arrays, {"axis": axis} | masks
    else:
        yield {name: new((100,)) for name in record.data + record.parameters}, {}


def sources_of(op, dtype, use_device):
    recorder = use_device(Recorder())
    for arrays, options in calls(op, dtype):
        rest = arrays | options
        data = [rest.pop(name) for name in OPS_UNDER_TEST[op].positional_names]
        value, pullback = ao.vjp(getattr(ao, op), *data, wrt=tuple(arrays), **rest)
        pullback(value)
    return recorder.sources


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        pytest.param(op, dtype, marks=[pytest.mark.slow] * is_slow)
        for op in OPS
        if op != "logcumsumexp"  # which has no CUDA kernel
        for dtype in DTYPES
        for is_slow in [op not in QUICK or (dtype != "float32" and op != "softplus")]
    ],
)
def test_every_kernel_compiles_with_no_spill(op, dtype, use_device):
    sources = sources_of(op, dtype, use_device)
    assert len(sources) >= 2
    for source in sources:
        emulation.assert_compiles(source)


def test_a_spill_would_be_noticed(use_device):
    source = sources_of("softmax", "float32", use_device)[4]
    with pytest.raises(AssertionError, match=r"[1-9]\d* bytes spill stores"):
        emulation.assert_compiles(source.replace("bounds__(MOST_THREADS, 1)", "bounds__(1024, 2)"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["softplus", "softmax"])
def test_loads_and_stores_are_of_16_bytes(op, dtype, use_device, monkeypatch):
    for name in ("nvrtcGetCUBINSize", "nvrtcGetCUBIN"):
        monkeypatch.setattr(_nvrtc.nvrtc, name, getattr(_nvrtc.nvrtc, name.replace("CUBIN", "PTX")))
    ptx = _nvrtc.compile_source(sources_of(op, dtype, use_device)[0], "sm_90")[0].decode()
    for access in ("ld", "st"):
        assert re.search(rf"{access}\.global\.(v4\.[buf]32|v2\.[buf]64)", ptx)
    assert ".ftz" not in ptx.replace("rcp.approx.ftz", "")  # that one sees only normal numbers


def test_the_oldest_architecture_compiles(use_device):
    assert _nvrtc.compile_source(sources_of("selu", "bfloat16", use_device)[0], "sm_75")[1] == ""


def test_the_disk_cache_is_used_never_stale_and_heals(tmp_path, monkeypatch):
    def load(number, architecture="sm_90"):
        compiled.clear()
        code = _nvrtc.cubin(f"__global__ void kernel(int* x) {{ *x = {number}; }}", architecture)
        return code, bool(compiled)

    compiled, compile_source = [], _nvrtc.compile_source
    monkeypatch.setattr(
        _nvrtc, "compile_source", lambda *args: compiled.append(args) or compile_source(*args)
    )
    monkeypatch.setenv("ARRAYOPS_CACHE_DIR", str(tmp_path / "cache"))
    code, _ = load(1)
    assert load(1) == (code, False)
    for other, was_compiled in (load(2), load(1, "sm_80")):
        assert (other != code, was_compiled) == (True, True)
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:-50])
    assert [load(1), load(1)] == [(code, True), (code, False)]

    monkeypatch.setenv("ARRAYOPS_CACHE_DIR", str(path / "inside a file"))
    assert load(1) == (code, True)


def test_a_failed_compilation_names_its_cause():
    with pytest.raises(_nvrtc.CudaError, match="nonesuch"):
        _nvrtc.compile_source("nonesuch x;", "sm_90")
