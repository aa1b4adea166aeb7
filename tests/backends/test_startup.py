"""What happens once in a process: imports, entry points and the environment."""

import re

import numpy as np
import pytest


def install(folder, name, source):
    """Make `folder` hold a distribution with one backend."""
    (folder / f"{name}.py").write_text(source)
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[arrayops.backends]\n{name} = {name}\n")


def test_import_loads_no_array_library_and_no_plugin(python):
    loaded = python("""
        import importlib.metadata, sys
        importlib.metadata.entry_points = importlib.metadata.distributions = None
        import arrayops
        print(*sys.modules)
    """).split()
    unwanted = {"torch", "jax", "cupy", "dask", "numba", "ml_dtypes", "mpmath", "pytest"}
    assert not {*unwanted, "arrayops_numpy", "array_api_compat.numpy"} & set(loaded)


def test_a_numpy_call_imports_no_other_array_library(python):
    loaded = python("import sys, arrayops; arrayops.softmax([1, 2]); print(*sys.modules)").split()
    assert "arrayops_numpy" in loaded
    assert not {"torch", "jax", "cupy", "dask"} & set(loaded)


def test_entry_points_load_and_a_broken_one_warns_once(python, tmp_path):
    install(tmp_path, "broken", "import no_such_module")
    install(
        tmp_path,
        "seven",
        "import arrayops as ao\n"
        "HALF = ao.sigmoid(0.0)\n"
        "@ao.hookimpl\n"
        "def arrayops_implementation(request):\n"
        "    return (lambda x: x * 0 + 14 * HALF) if request.op == 'selu' else None\n",
    )
    printed = python(
        """
        import warnings, arrayops as ao
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(ao.selu(1.0), ao.sigmoid(0.0), "broken" in ao.backends())
        print(*[each.message for each in caught], sep="\\n")
    """,
        PYTHONPATH=tmp_path,
    ).splitlines()
    assert printed[0] == "7.0 0.5 False"
    assert len(printed) == 2
    assert "'broken' is broken" in printed[1]
    assert "no_such_module" in printed[1]


def test_missing_entry_points_are_an_error(python):
    printed = python("""
        import importlib.metadata as metadata, arrayops as ao
        metadata.entry_points = lambda group: metadata.EntryPoints()
        try:
            ao.sigmoid(0.0)
        except RuntimeError as error:
            print(error)
    """)
    assert "cannot find the entry points" in printed


@pytest.mark.parametrize(
    ("prelude", "variables", "reason"),
    [
        ("", {"ARRAYOPS_DISABLE": "other, fused-cpu"}, "ARRAYOPS_DISABLE"),
        ("import sys; sys.modules['numba'] = None", {}, "needs Numba"),
    ],
)
def test_without_the_fused_kernels_portable_runs(python, prelude, variables, reason):
    source = "import arrayops as ao; print(ao.sigmoid(0.0), ao.explain(ao.sigmoid, 0.0))"
    printed = python(f"{prelude}\n{source}", **variables)
    assert printed.startswith("0.5 sigmoid of float64 numpy arrays on cpu runs on portable")
    assert reason in printed


def test_threads_may_race_to_make_the_first_call(python):
    printed = python("""
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, arrayops as ao
        with ThreadPoolExecutor(8) as pool:
            print({float(y.mean()) for y in pool.map(ao.sigmoid, np.zeros((8, 2**18)))})
    """)
    assert printed == "{0.5}"


def test_info_lists_each_backend_or_why_it_is_unavailable(python, tmp_path):
    install(tmp_path, "broken", "import no_such_module")
    source = """
        import runpy, sys
        sys.modules["torch"] = sys.modules["cuda"] = None
        sys.argv[1:] = ["info"]
        runpy.run_module("arrayops", run_name="__main__")
    """
    printed = python(source, PYTHONPATH=tmp_path, ARRAYOPS_DISABLE="fused-cpu")
    for row in [
        rf"numpy +adapter +0 +NumPy {np.__version__} on cpu$",
        r"torch +adapter +0 +unavailable: .*torch",
        r"fused-cpu +ops +-50 +unavailable: turned off by ARRAYOPS_DISABLE",
        r"fused-cuda +ops +-150 +unavailable: it needs the extra `cuda`",
        r"portable +ops +-100 +available",
        r"broken +- +- +unavailable: it failed to load .*no_such_module",
    ]:
        assert re.search(f"^{row}", printed, re.MULTILINE), printed
