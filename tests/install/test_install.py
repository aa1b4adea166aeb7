"""Each way to install gives a package that works away from its source, with no extra.

What is installed is the checkout's last commit.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT, folder)
    run(sys.executable, "-m", "build", folder)
    return folder


WAYS = {
    "wheel": lambda clone: clone.glob("dist/*.whl"),
    "sdist": lambda clone: clone.glob("dist/*.tar.gz"),
    "editable": lambda clone: ["--editable", clone],
    "git": lambda clone: [f"git+{clone.as_uri()}"],
}


@pytest.mark.parametrize("way", WAYS)
def test_it_runs_an_example_and_the_command(way, clone, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env" / "bin"
    run(programs / "pip", "install", *WAYS[way](clone), cwd=tmp_path)
    frozen = run(programs / "pip", "list", "--format=freeze").split()
    installed = {line.partition("==")[0].replace("_", "-") for line in frozen} - {
        "pip",
        "setuptools",
    }
    assert installed == {"array-api-compat", "numpy", "pluggy", "stable-arrayops"}

    example = shutil.copy(clone / "docs" / "examples" / "hidden_markov_model.py", tmp_path)
    assert "log likelihood -1467.958" in run(programs / "python", example, cwd=tmp_path)
    info = run(programs / "arrayops", "info", cwd=tmp_path)
    assert "failed to load" not in info
    assert "it needs Numba, from the extra `fast`" in info


def test_the_readmes_first_command(clone):
    command = re.search(r"^```sh\n(.*)", (clone / "README.md").read_text("utf-8"), re.M)[1]
    printed = run("sh", "-c", command, cwd=clone)
    assert re.search(
        r"^JAX's logsumexp +100% +0% +\d+ ms\narrayops +0% +9\d% +\d+ ms$", printed, re.M
    )
