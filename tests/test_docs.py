"""The examples work, and the snippets in the manual print what they say."""

import doctest
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import arrayops as ao
from arrayops._public import OPS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Those that name a file are edits to the package, which test_architecture.py makes.
SNIPPET = re.compile(r"^```(?:python|pycon)\n(?!# arrayops/)(.*?)^```", re.MULTILINE | re.DOTALL)


def has_snippets(page):
    return SNIPPET.search(page.read_text("utf-8"))


def example(name):
    pytest.importorskip("sklearn")
    return runpy.run_path(ROOT / "docs" / "examples" / f"{name}.py")


def test_digits_train_as_well_in_bfloat16(implementation):
    digits = example("digits_bfloat16")
    full, _ = digits["train"](np.float32)
    half, backends = digits["train"](digits["bfloat16"])
    assert full > 0.95
    assert abs(half - full) <= 0.01
    assert backends == {implementation}


def test_the_iris_process_reaches_scikit_learns_optimum(library, implementation):
    iris = example("iris_gaussian_process")
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    x, y = iris["load"](library.xp)
    assert len(np.unique(library.read(x), axis=0)) < len(x)
    assert ao.explain(ao.matern, x).backend == implementation
    value, logs = iris["fit"](x, y)

    kernel = kernels.Matern([1, 1, 1], nu=2.5) * kernels.ConstantKernel() + kernels.WhiteKernel()
    peer = GaussianProcessRegressor(kernel, alpha=0).fit(library.read(x), library.read(y))
    assert float(value) == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-3)
    np.testing.assert_allclose(library.read(logs) * [1, 1, 1, 2, 1], peer.kernel_.theta, atol=0.02)


@pytest.mark.parametrize("page", [*filter(has_snippets, PAGES)], ids=lambda page: page.name)
def test_snippets(page):
    text, names = page.read_text("utf-8"), {"__name__": page.stem}
    for module in [page.stem] if page.stem in ("jax", "dask") else ["torch", "numba"]:
        pytest.importorskip(module)
    for snippet in SNIPPET.findall(text):
        if not snippet.startswith(">>>"):
            exec(snippet, names)
            continue
        test = doctest.DocTestParser().get_doctest(snippet, names, page.name, str(page), 0)
        assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
        names = test.globs


def test_the_table_of_bounds_is_what_the_ops_declare():
    text = (ROOT / "docs" / "accuracy.md").read_text("utf-8").partition("## Allowances")[0]
    rows = [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| `")]
    stated = {
        name: (*(float(cell.split()[0]) for cell in cells), "√d" in cells[0], False)
        for names, *cells in rows
        for name in re.findall(r"\w+", names)
    }
    assert stated == {name: op.bounds for name, op in OPS.items()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
