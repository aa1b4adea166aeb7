"""What the page on architecture says of the code."""

import configparser
import re
import shutil
import tomllib
from itertools import chain
from pathlib import Path

import pytest

import arrayops as ao

PACKAGE = Path(ao.__file__).parent
PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


def test_the_pages_new_op_conforms(python, tmp_path):
    for module in ("mpmath", "numba", "torch"):
        pytest.importorskip(module)
    edits = re.findall(r"^```python\n# (\S+)\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)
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


def test_the_oldest_environment_pins_each_lower_bound():
    root = PAGE.parents[1]
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"] | {"torch": []}
    bounds = chain(project["dependencies"], *extras.values())
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(root / "tox.ini", "utf-8")
    pins = [each.removesuffix(".0.*") for each in tox["testenv:oldest"]["deps"].split()]
    assert {each.replace(">=", "==") for each in bounds} == {*pins} - {"{[shared]torch}"}
