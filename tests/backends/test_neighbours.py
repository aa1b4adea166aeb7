"""A library that is too old, or that lacks a private name, turns off only what needs it."""

import pytest

WITH_WARNINGS = """
import warnings, numpy as np, arrayops as ao
from arrayops._backends.info import info
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(ao.sigmoid(np.zeros(1))[0], ao.softmax(np.zeros(4))[0], ao.explain(ao.selu, 0.0).backend)
print(*[each.message for each in caught], sep="\\n")
print(*[line for line in info().splitlines() if line.startswith("fused-cpu")])
"""


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [
        ("import numba; numba.__version__ = '0.61.2'", "needs Numba 0.62 or later, and 0.61.2 is"),
        (
            "import arrayops_fused.cpu._compile as c; c.emit = lambda *a: 1 / 0",
            "division by zero",
        ),
        ("import sys, numba; sys.modules['numba.core.registry'] = None", "numba.core.registry"),
    ],
    ids=["too old", "it cannot compile", "it cannot load"],
)
def test_a_faulty_numba_gives_one_warning_and_the_portable_path(python, tmp_path, prelude, cause):
    pytest.importorskip("numba")
    hidden = "import sys; sys.modules.update(dict.fromkeys(['torch', 'jax', 'dask', 'tensorflow']))"
    printed = python(f"{hidden}\n{prelude}{WITH_WARNINGS}", NUMBA_CACHE_DIR=tmp_path)
    results, warning, state = printed.splitlines()
    assert results == "0.5 0.25 portable"
    assert ("fused-cpu" in warning, cause in warning) == (True, True)
    assert ("unavailable" in state, cause in state) == (True, True)


def test_without_numbas_private_cache_the_kernels_still_run(python):
    pytest.importorskip("numba")
    program = """
        import sys, arrayops as ao
        sys.modules["arrayops_fused.cpu._numba_cache"] = None  # as if one of its imports failed
        print(ao.explain(ao.selu, 0.0).backend)
    """
    assert python(program) == "fused-cpu"


@pytest.mark.parametrize(
    ("library", "array", "needed"),
    [("torch", "torch.ones(1)", "torch 2.7"), ("jax", "jax.numpy.ones(1)", "JAX 0.6")],
)
def test_an_old_library_is_named_and_disturbs_no_other(python, library, array, needed):
    pytest.importorskip(library)
    program = f"""
        import warnings, {library}, arrayops as ao
        {library}.__version__ = "0.4.1"
        warnings.simplefilter("error")
        try:
            ao.selu({array})
        except TypeError as error:
            print(error)
        print(ao.sigmoid(0.0))
    """
    assert python(program, ARRAYOPS_DISABLE="fused-cpu").splitlines() == [
        f"selu: x is an array that arrayops cannot take: it needs {needed} or later, and 0.4.1 is "
        "installed",
        "0.5",
    ]


def test_with_none_of_torchs_private_names_values_and_gradients_are_right(python):
    pytest.importorskip("torch")
    program = """
        import pkgutil, torch, arrayops as ao
        resolve, pkgutil.resolve_name = pkgutil.resolve_name, lambda name: name.is_missing
        import arrayops_torch._internals
        pkgutil.resolve_name = resolve
        x = torch.tensor([1e8, 1e8], requires_grad=True)
        with torch.autocast("cpu"):
            ao.logsumexp(x).backward()
        print(x.grad.tolist(), ao.explain(ao.selu, x).backend)
        try:
            torch.func.jvp(ao.selu, (x,), (x,))
        except NotImplementedError as error:
            print(str(error).partition(" on ")[0])
    """
    assert python(program).splitlines() == [
        "[0.5, 0.5] portable",
        "arrayops cannot offer forward mode",
    ]
