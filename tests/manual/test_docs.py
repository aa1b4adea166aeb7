"""The manual's snippets print what they say, and its tables and links are true."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser, SkipParser

import arrayops as ao
from arrayops import extend, plugin
from arrayops._definition import OPS
from arrayops._extend.namespace import ALONG_ROW, ELEMENTWISE
from arrayops.conformance._cases.user_function import UserFunction

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


class ConsoleParser(PythonCodeBlockParser):
    """Sybil finds doctests in blocks marked `python`. Ours are marked `pycon`, for highlighting."""

    @staticmethod
    def codeblock_parser_class(language, evaluator):
        return CodeBlockParser("pycon", evaluator)


SYBIL = Sybil([PythonCodeBlockParser(), ConsoleParser(), SkipParser()])


def read(page):
    return (ROOT / "docs" / page).read_text("utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```py" in read(page)], ids=lambda page: page.name
)
def test_snippets(page):
    if page.stem in ("tensorflow", "keras", "mlx"):  # they run in `tox -e frameworks`
        pytest.importorskip(page.stem)
    document = SYBIL.parse(page)
    document.namespace["__name__"] = page.stem
    for example in document.examples():
        example.evaluate()


def shell_lines():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    return "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)).splitlines()


@pytest.mark.parametrize("line", [x for x in shell_lines() if re.match("arrayops c|pytest", x)])
def test_commands_run_a_part_of_their_work(line, tmp_path):
    part = ["--dtype", "float32"] + ["--check", "edges"] * ("--check" not in line)
    part += ["--op", "tanh"] * (not re.search("--op|--as", line))
    command = [sys.executable, "-m", *shlex.split(line, comments=True), *part]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    # The manual checks torch's sigmoid, whose gradient is 0 at 20.
    assert done.returncode == line.startswith("arrayops check"), done.stdout + done.stderr
    assert "passed" in done.stdout or "the tail at 20" in done.stdout


def test_the_scripts_that_commands_name_exist():
    scripts = re.findall(r"python (\S+\.py)", "\n".join(shell_lines()))
    assert scripts
    assert [each for each in scripts if not (ROOT / each).exists()] == []


def test_jaxs_counterparts_agree_on_ordinary_input():
    x, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 3, 5)).astype(np.float32)
    for name, counterpart in runpy.run_path(str(ROOT / "benchmarks" / "counterparts.py"))[
        "JAX"
    ].items():
        op = getattr(ao, name)
        data = {"logit": [x], "log1mexp": [-x], "log_beta": [x, y]}.get(
            name, [4 * x - 2, y][: len(OPS[name].data)]
        )
        got = UserFunction(counterpart, op)(*data)
        np.testing.assert_allclose(got, op(*data), rtol=1e-5, atol=1e-5, err_msg=name)


def test_the_table_of_bounds_is_what_the_ops_declare():
    text = read("accuracy.md")
    text = text[text.index("## Bounds") : text.index("## Allowances")]
    rows = [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| `")]
    stated = {
        name: (*(float(cell.split()[0]) for cell in cells), "√d" in cells[0], False)
        for names, *cells in rows
        for name in re.findall(r"\w+", names)
    }
    assert stated == {name: op.bounds for name, op in OPS.items()}


def test_the_dense_run_has_every_op_and_is_within_the_bounds():
    text = read("measured-errors.md").partition("## The dense run")[2]
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", text, re.MULTILINE))
    assert rows.keys() == OPS.keys()
    for name, row in rows.items():
        bounds = OPS[name].bounds
        errors = np.array(re.findall(r"[\d.]+", row), float)
        assert np.all(errors <= [*bounds[:3], *bounds[:3], *4 * [bounds.half]]), name


def test_the_manual_lists_every_op_and_the_reference_has_every_public_name():
    assert {*OPS} <= {*re.findall(r"`(\w+)`", read("ops.md") + read("derivatives.md"))}
    text = "".join(read(page) for page in PAGES if page.parent.name == "reference")
    public = {f"{each.__name__}.{name}" for each in (ao, extend, plugin) for name in each.__all__}
    assert public - {*re.findall(r"^::: (.*)", text, re.MULTILINE)} == {"arrayops.hookimpl"}


def test_the_readmes_table_of_wrong_answers_is_the_scripts():
    table = runpy.run_path(str(ROOT / "benchmarks" / "wrong_answers.py"))["table"]()
    assert table in (ROOT / "README.md").read_text("utf-8")


def test_the_accuracy_script_starts_as_a_command():
    command = [sys.executable, "benchmarks/accuracy.py", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--op" in done.stdout


def test_the_accuracy_script_tells_us_apart_and_the_page_has_its_rows(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / "benchmarks" / "accuracy.py"))
    with np.errstate(all="ignore"):
        worst = script["measure"]("sigmoid", script["FLOAT32"])
    error, has_nan = worst[1, "arrayops"]
    assert error < OPS["sigmoid"].bounds.first
    assert not has_nan
    assert min(worst[1, "torch"][0], worst[1, "JAX"][0]) > 2**22
    text = read("measured-errors.md")
    listed = re.findall(r"^\| `(\w+)` \| \*\*", text, re.MULTILINE)
    assert listed == 2 * [
        op for op in script["OPS_UNDER_TEST"] if op in script["TORCH"] | script["JAX"]
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_readmes_links_lead_somewhere():
    """MkDocs checks the links of the other pages."""
    for path, anchor in re.findall(r"\]\(([^):#]+)(?:#([^)]*))?\)", read(ROOT / "README.md")):
        assert (ROOT / path).exists()
        assert not anchor or anchor in anchors(ROOT / path)


def test_the_page_on_writing_an_op_lists_every_function_of_xp():
    text = read("extend.md")
    assert {*ELEMENTWISE, *ALONG_ROW} <= {*re.findall(r"`(?:xp\.)?(\w+)`", text)}
