"""What the pages for developers say of the code."""

import configparser
import graphlib
import re
import shutil
import tomllib
from itertools import chain
from pathlib import Path

import pytest

import arrayops as ao
from arrayops._formula.primitives import FUNCTIONS

PACKAGE = Path(ao.__file__).parent
ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "architecture.md"
DEVELOPING = ROOT / "docs" / "developing.md"


def test_no_module_imports_itself_through_others():
    """import-linter compares siblings. This also finds a cycle through a package's own module."""
    grimp = pytest.importorskip("grimp")
    names = ["arrayops", *(each.name for each in ROOT.glob("plugins/arrayops_*"))]
    imports = grimp.build_graph(*names, cache_dir=None)
    graph = {name: imports.find_modules_directly_imported_by(name) for name in imports.modules}
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) > 100  # a cycle raises


def test_the_page_lists_the_primitives():
    section = PAGE.read_text("utf-8").partition("## Formulas")[2].partition("\n## ")[0]
    assert {*FUNCTIONS} <= {*re.findall(r"`(?:xp\.)?(\w+)", section)}


def test_the_page_names_every_layer_and_no_file_that_does_not_exist():
    text = PAGE.read_text("utf-8") + DEVELOPING.read_text("utf-8").replace("`site/`", "")
    folders = [ROOT / name for name in ("arrayops", "plugins", "tests")]
    files = [each.as_posix() for folder in folders for each in (folder, *folder.rglob("*"))]
    named = set(re.findall(r"`([\w/]+\.py|[\w/]+/)`", text))
    assert [
        name for name in named if not any(f.endswith("/" + name.rstrip("/")) for f in files)
    ] == []
    assert {f"{each.parent.name}/" for each in PACKAGE.glob("*/__init__.py")} <= named


def test_the_pages_new_op_conforms(python, tmp_path):
    for module in ("mpmath", "numba", "torch"):
        pytest.importorskip(module)
    edits = re.findall(
        r"^```python\n# (\S+)\n(.*?)^```", DEVELOPING.read_text("utf-8"), re.M | re.S
    )
    shutil.copytree(PACKAGE, tmp_path / "arrayops")

    def conform(edits, options):
        for path, source in edits:
            with (tmp_path / path).open("a", encoding="utf-8") as file:
                file.write(source)
        program = f"""
            from arrayops.__main__ import main, sys
            sys.argv[1:] = "conform --dtype float32 {options}".split()
            main()
        """
        return python(program, PYTHONPATH=tmp_path)

    # Until it has its reference, the other ops can still be checked.
    assert "Passed" in conform(edits[:-1], "--op tanh --check edges --backend numpy:portable")
    both = "--backend numpy:fused-cpu --backend torch:portable"
    assert conform(edits[-1:], f"--op softsign {both}").endswith("Passed (passed: 15).")


def test_the_oldest_environments_pin_each_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    bounds = chain(project["dependencies"], *project["optional-dependencies"].values())
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini", "utf-8")
    deps = "\n".join(tox[f"testenv:{{oldest,newest}}{end}"]["deps"] for end in ("", "-others"))
    pins = re.findall(r"oldest: (.*)", deps)
    assert {each.partition(",")[0].replace(">=", "==") for each in bounds} == {
        each.removesuffix(".*").removesuffix(".0" * ("nvrtc==" in each)) for each in pins
    }
