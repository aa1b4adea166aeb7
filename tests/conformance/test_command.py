"""`arrayops conform`, `arrayops check` and `assert_conforms`."""

import json
import re
import subprocess
import sys
import textwrap
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import arrayops as ao
from arrayops.__main__ import main
from arrayops.conformance import assert_conforms
from arrayops.plugin import Capabilities, KnownFailure

SIGMOID = ["--op", "sigmoid", "--dtype", "float32"]
MINE = """
    import numpy as np

    def naive(x):
        return np.log1p(np.exp(x))

    def clamped(x):
        return x.where(x >= 0, 0) + (-x.abs()).exp().log1p()

    def leaves(x):
        raise SystemExit(0)

    def chatty(x, beta=7):
        print("called")
        import arrayops
        return arrayops.softplus(x, beta=beta)
"""


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `arrayops` beside the module `mine`, and returns its status, output and errors."""
    (tmp_path / "mine.py").write_text(textwrap.dedent(MINE))
    (tmp_path / "exits.py").write_text("raise SystemExit(0)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["arrayops", *words])
        try:
            status = main()
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def backend():
    """Registers one function as the value of every op."""

    def register(function, name="mine", vjp=lambda: None, **declared):
        class Plugin:
            capabilities = Capabilities(**declared)

            @ao.hookimpl
            def arrayops_implementation(self, request):
                return function if request.direction == "value" else vjp()

        ao.register_backend(Plugin(), name=name)
        names.append(name)
        return "--backend", f"numpy:{name}"

    names = []
    yield register
    for name in names:
        ao.unregister_backend(name)


def halves(x, **rest):
    return np.full_like(x, 0.5)


def statuses(printed):
    return {each["check"]: each["status"] for each in json.loads(printed)["results"]}


def test_the_installed_command_passes_and_says_what_ran(tmp_path):
    words = [Path(sys.executable).with_name("arrayops"), "conform", "--backend", "numpy:portable"]
    done = subprocess.run([*words, *SIGMOID], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"numpy:portable +float32\nsigmoid +7 ok\n", done.stdout)
    assert "6 ran on value: portable, vjp: portable" in done.stdout


def test_json_has_a_record_for_each_check(command):
    status, printed, _ = command("conform", *SIGMOID, "--backend=numpy:portable", "--json")
    document = json.loads(printed)
    assert (status, document["passed"], document["counts"]) == (0, True, {"passed": 7})
    values = document["results"][0]
    assert (values["check"], values["ran"]) == ("values", ["value: portable"])
    assert 0.5 < values["worst_ulps"]["value"] < 4


def test_json_stays_json_when_an_error_is_infinite(command, backend):
    status, printed, _ = command("conform", *backend(halves), *SIGMOID, "--check=values", "--json")
    (record,) = json.loads(printed, parse_constant=pytest.fail)["results"]
    assert (status, record["status"], record["worst_ulps"]) == (1, "failed", {"value": "inf"})


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("sigmoid", "bfloat16"),
        ("softmax", "float32"),
        ("cross_entropy", "float32"),
        ("rbf", "float32"),
    ],
)
def test_the_lines_to_paste_repeat_the_failure(op, dtype, command, backend, capsys):
    def too_large(*data, **rest):
        if op == "cross_entropy":
            target = rest.pop("target")
            data += (target.squeeze(rest["axis"]) if target.dtype.kind == "i" else target,)
            rest = {name: rest[name] for name in ("axis", "ignore_index", "reduction")}
        with ao.use("portable"), np.errstate(all="ignore"):
            result = getattr(ao, op)(*data, **rest)
            return np.asarray(result * 1.25).astype(result.dtype)

    options = backend(too_large, name="it's")
    _, printed, _ = command(
        "conform",
        *options,
        "--op",
        op,
        "--dtype",
        dtype,
        "--check=edges",
        "--check=values",
        "--json",
    )
    failures = [each for record in json.loads(printed)["results"] for each in record["failures"]]
    repeatable = [each for each in failures if "To repeat it:" in each and ": got " in each]
    assert len(repeatable) >= 2
    for failure in repeatable:
        names, got = {}, float(re.search(r": got (\S+),", failure)[1])
        exec(textwrap.dedent(failure.partition("To repeat it:")[2]), names)
        assert repr(got) in map(repr, np.ravel(names["result"]).astype(float).tolist()), failure


def test_what_is_not_declared_is_skipped(command, backend):
    options = backend(halves, ops=["sigmoid"], dtypes=["float32"])
    status, printed, _ = command("conform", *options, "--check=leaks")
    assert status == 0
    assert re.search(r"sigmoid +1 skipped +1 ok +1 skipped +1 skipped\n\n", printed)
    assert "skipped: it does not declare the op" in printed


def test_a_fallback_does_not_pass_in_a_backends_name(command, backend):
    options = backend(lambda x: ao.Decline("not today"))
    status, printed, _ = command("conform", *options, *SIGMOID, "--check=values")
    assert status == 1
    assert re.search("ran instead of mine: not today\n\nFAILED, since nothing passed", printed)


@pytest.mark.parametrize(
    ("check", "wanted", "exit_status"),
    [("values", ["known failure", "passed"], 0), (None, ["known failure", "unexpected pass"], 1)],
)
def test_a_known_failure_must_fail(check, wanted, exit_status, command, backend):
    options = backend(halves, known_failures=[KnownFailure(check=check, reason="a constant")])
    checks = ["--check=values", "--check=leaks"]
    status, printed, _ = command("conform", *options, *SIGMOID, *checks, "--json")
    assert (status, [*statuses(printed).values()]) == (exit_status, wanted)


@pytest.mark.parametrize(("flushes", "status"), [(True, 0), (False, 1)])
def test_a_backend_may_declare_that_it_flushes(flushes, status, command, backend):
    def root(x):
        with ao.use("portable"):
            return ao.safe_sqrt(np.where(abs(x) < np.finfo(x.dtype).tiny, 0, x))

    options = backend(root, flushes_subnormals=flushes)
    assert (
        command("conform", *options, "--op=safe_sqrt", "--dtype=float32", "--check=values")[0]
        == status
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("conform --op relu", "unknown op 'relu'; choose from softplus"),
        ("conform --dtype int8", "unknown dtype for numpy: 'int8'"),
        ("conform --check speed", "unknown check 'speed'"),
        ("conform --backend nonesuch", "nonesuch"),
        ("conform --backend .x", "'.x' is no module's name"),
        ("check exits:f --as tanh", "SystemExit"),
        ("conform --backend numpy:nonesuch", "no implementation is named 'nonesuch'"),
        ("conform --html nowhere/page.html", "name a file in a folder that exists"),
        ("check mine:naive", "--as"),
        ("check mine:naive --as relu", "unknown op 'relu'"),
        ("check mine:nonesuch --as softplus", "cannot load mine:nonesuch"),
        ("check mine --as softplus", "mine is a module; name a function"),
        ("check mine:naive --as softplus --backend numpy:portable", "has no implementation"),
        ("", "required: command"),
    ],
)
def test_misuse(words, message, command):
    status, printed, errors = command(*words.split())
    assert (status, printed) == (2, "")
    assert message in errors


def test_check_finds_an_overflow(command):
    status, printed, _ = command("check", "mine:naive", "--as=softplus", "--dtype=float32")
    assert status == 1
    assert re.search(
        r"got inf, wanted \d.*\n.* fail, for inputs from 88\.7 to 3\.\d+e\+38", printed
    )
    assert "skipped: numpy has no autodiff" in printed


@pytest.mark.parametrize(
    ("function", "op", "finding"),
    [
        ("mine:clamped", "softplus", r"limits: vjp in x at \[1\]: got 1\.0, wanted 0\.5"),
        ("torch:sigmoid", "sigmoid", r"the tail at 20: vjp in x at \[0\]: got 0\.0, wanted 2\.06"),
    ],
)
def test_check_finds_a_wrong_derivative(function, op, finding, command):
    pytest.importorskip("torch")
    words = ["check", function, "--as", op, "--backend=torch", "--dtype=float32", "--json"]
    status, printed, _ = command(*words)
    found = statuses(printed)
    assert (status, found["gradients"], found["leaks"]) == (1, "failed", "passed")
    assert re.search(finding, printed)
    (edges,) = [each for each in json.loads(printed)["results"] if each["check"] == "edges"]
    (failure,), names = [each for each in edges["failures"] if re.search(finding, each)], {}
    exec(textwrap.dedent(failure.partition("To repeat it:")[2]), names)
    assert float(re.search(r": got (\S+),", failure)[1]) in names["result"]


def test_check_passes_a_sound_function_with_our_defaults(command, library):
    words = ["check", "mine:chatty", "--as=softplus", "--backend", library.name, "--dtype=float32"]
    status, printed, errors = command(*words, "--json")
    assert (status, json.loads(printed)["results"][0]["declined"]) == (0, 0)
    assert "called" in errors


def test_assert_conforms_skips_the_options_that_a_function_lacks():
    def softmax(x, dim):
        return ao.softmax(x, dim)

    assert_conforms(softmax, "softmax", dtypes=["float32"])
    with pytest.raises(AssertionError, match=r"value at .*ULPs"):
        assert_conforms(softmax, "log_softmax", dtypes=["float32"], checks=["values"])
    with pytest.raises(
        AssertionError, match=r"missing a required argument: 'y'[\s\S]*nothing passed"
    ):
        assert_conforms(lambda x, y: x, "sigmoid")


def test_a_function_that_exits_has_failed(command):
    status, printed, _ = command("check", "mine:leaves", "--as=tanh", "--check=values")
    assert (status, "SystemExit" in printed) == (1, True)


def test_assert_conforms_needs_a_function():
    with pytest.raises(TypeError, match="function is None"):
        assert_conforms(None, "tanh")


def sound(x):
    with ao.use("portable"):
        return ao.sigmoid(x)


@pytest.mark.filterwarnings("ignore:arrayops backend")
@pytest.mark.parametrize(
    ("vjp", "wanted"),
    [(lambda: None, "passed"), (lambda: ao.Decline("no"), "skipped"), (lambda: 1 / 0, "failed")],
)
def test_gradients_that_a_backend_does_not_give(vjp, wanted, command, backend):
    _, printed, _ = command(
        "conform", *backend(sound, vjp=vjp), *SIGMOID, "--check=gradients", "--json"
    )
    assert statuses(printed) == {"gradients": wanted}


def test_an_implementation_that_raises_is_named(command, backend):
    _, printed, _ = command("conform", *backend(lambda x: 1 / 0), *SIGMOID, "--check=values")
    assert "cases failed (value: mine)" in printed


def test_each_target_must_pass_something(command, backend):
    options = *backend(lambda x: ao.Decline("no")), "--backend=numpy:portable"
    status, printed, _ = command("conform", *options, *SIGMOID, "--check=values")
    assert (status, "nothing passed on numpy:mine" in printed) == (1, True)


def test_a_function_with_no_signature_gets_its_axis(command):
    pytest.importorskip("torch")
    words = ["torch:softmax", "--as=softmax", "--backend=torch", "--dtype=float32"]
    (record,) = json.loads(command("check", *words, "--check=values", "--json")[1])["results"]
    assert record["cases"] > 10
    assert "softmax does not take this axis or where" in record["skipped_for"]
    assert not any("TypeError" in failure for failure in record["failures"])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, **options: ao.softmax(x, **options),
        lambda x, axis, where: ao.softmax(x, axis, where=where),
    ],
)
def test_a_function_gets_every_option_that_it_can_take(function, command, monkeypatch):
    monkeypatch.setattr(np, "checked", function, raising=False)
    words = ["numpy:checked", "--as=softmax", "--dtype=float32", "--check=edges", "--json"]
    status, printed, _ = command("check", *words)
    assert (status, json.loads(printed)["results"][0]["declined"]) == (0, 0)


def test_a_function_with_only_a_backward_pass_is_checked_in_reverse_mode(command, monkeypatch):
    torch = pytest.importorskip("torch")

    class Selu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return ao.selu(x)

        @staticmethod
        def backward(ctx, grad):
            return ao.selu_backward(grad, *ctx.saved_tensors)

    monkeypatch.setattr(torch, "checked", lambda x: Selu.apply(x), raising=False)
    words = ["torch:checked", "--as=selu", "--backend=torch", "--dtype=float32"]
    status, printed, _ = command("check", *words)
    assert re.search(r"selu +8 ok\n", printed), printed
    assert (status, "partly skipped: it has no forward-mode derivative" in printed) == (0, True)


def test_the_page_is_self_contained_and_keeps_a_plugins_words_as_text(command, backend, tmp_path):
    words = "\"><script src='x'>&amp;{{ 7 * 7 }}"

    def failing(x):
        if x.size == 3:
            raise RuntimeError(words)
        return halves(x) if x.size > 9 else ao.Decline(words)

    known = [KnownFailure(check="leaks", reason=words)]
    options = backend(failing, name=words, known_failures=known)
    assert command("conform", *options, *SIGMOID, "--html", "page.html")[0] == 1

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, data):
            texts.append(data)

    tags, texts = [], []
    Reader().feed((tmp_path / "page.html").read_text("utf-8"))
    assert f"numpy:{words}" in texts
    assert any(f"RuntimeError: {words}" in text for text in texts)
    assert not any(tag in ("script", "link") or "src" in given for tag, given in tags)
    links = {given["href"] for tag, given in tags if tag == "a"}
    assert links == {f"#{given['id']}" for _, given in tags if "id" in given} != set()
    plots = [given["aria-label"] for tag, given in tags if tag == "svg"]
    assert plots == ["sigmoid: value", "sigmoid: derivative"]
