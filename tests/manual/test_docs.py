"""The manual's snippets print what they say, and its tables and links are true."""

import doctest
import inspect
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import arrayops as ao
from arrayops._definition import OPS
from arrayops._extend.namespace import ALONG_ROW, ELEMENTWISE
from arrayops.conformance._cases.user_function import UserFunction

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Those that name a file are edits to the package, which test_architecture.py makes.
SNIPPET = re.compile(r"^```(?:python|pycon)\n(?!# arrayops/)(.*?)^```", re.MULTILINE | re.DOTALL)


def has_snippets(page):
    return SNIPPET.search(page.read_text("utf-8"))


@pytest.mark.parametrize("page", [*filter(has_snippets, PAGES)], ids=lambda page: page.name)
def test_snippets(page):
    if page.stem in ("tensorflow", "keras", "mlx"):  # they run in `tox -e frameworks`
        pytest.importorskip(page.stem)
    text, names = page.read_text("utf-8"), {"__name__": page.stem}
    for snippet in SNIPPET.findall(text):
        if not snippet.startswith(">>>"):
            exec(snippet, names)
            continue
        test = doctest.DocTestParser().get_doctest(snippet, names, page.name, str(page), 0)
        assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
        names = test.globs


def shell_lines():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    return "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)).splitlines()


@pytest.mark.parametrize("line", [x for x in shell_lines() if x.startswith(("arrayops", "pytest"))])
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
    text = (ROOT / "docs" / "accuracy.md").read_text("utf-8")
    text = text[text.index("## Bounds") : text.index("## Allowances")]
    rows = [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| `")]
    stated = {
        name: (*(float(cell.split()[0]) for cell in cells), "√d" in cells[0], False)
        for names, *cells in rows
        for name in re.findall(r"\w+", names)
    }
    assert stated == {name: op.bounds for name, op in OPS.items()}


def test_the_dense_run_has_every_op_and_is_within_the_bounds():
    text = (ROOT / "docs" / "accuracy.md").read_text("utf-8").partition("## The dense run")[2]
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", text, re.MULTILINE))
    assert rows.keys() == OPS.keys()
    for name, row in rows.items():
        bounds = OPS[name].bounds
        errors = np.array(re.findall(r"[\d.]+", row), float)
        assert np.all(errors <= [*bounds[:3], *bounds[:3], *4 * [bounds.half]]), name


def test_the_signatures_are_those_of_the_ops():
    text = "".join(
        (ROOT / "docs" / page).read_text("utf-8") for page in ("ops.md", "derivatives.md")
    )
    blocks = " ".join(re.findall(r"^```text\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    stated = dict(re.findall(r"(\w+)(\(.*?\))", " ".join(blocks.replace('"', "'").split())))
    assert stated.keys() == OPS.keys()
    for name, parameters in stated.items():
        written = eval(f"lambda {parameters[1:-1]}: None", vars(ao))
        wanted = inspect.signature(getattr(ao, name)).parameters.values()
        assert [*inspect.signature(written).parameters.values()] == [
            each.replace(annotation=each.empty) for each in wanted
        ], name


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
    text = (ROOT / "docs" / "accuracy.md").read_text("utf-8")
    listed = re.findall(r"^\| `(\w+)` \| \*\*", text, re.MULTILINE)
    assert listed == 2 * [
        op for op in script["OPS_UNDER_TEST"] if op in script["TORCH"] | script["JAX"]
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_page_on_writing_an_op_lists_every_function_of_xp():
    text = (ROOT / "docs" / "extend.md").read_text("utf-8")
    assert {*ELEMENTWISE, *ALONG_ROW} <= {*re.findall(r"`(?:xp\.)?(\w+)`", text)}
