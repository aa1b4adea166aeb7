"""The kit through pytest, as a backend's author runs it: away from this checkout."""

import os
import re
import subprocess
import sys

import pytest

ONE_CHECK = ["--op", "sigmoid", "--dtype", "float32", "--check", "values"]


@pytest.fixture
def kit(tmp_path):
    def run(*options, **variables):
        return subprocess.run(
            [sys.executable, "-m", "pytest", "--pyargs", "arrayops.conformance", *options],
            env=os.environ | {"PYTEST_ADDOPTS": "-p no:cacheprovider"} | variables,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )

    return run


def outcomes(done):
    """The counts in pytest's last line."""
    counts = re.findall(r"(\d+) (passed|failed|skipped|error)", done.stdout.splitlines()[-1])
    return {outcome: int(count) for count, outcome in counts}


def test_a_pass_names_the_implementation_that_ran(kit):
    done = kit("--backend", "numpy:portable", *ONE_CHECK)
    assert done.returncode == pytest.ExitCode.OK, done.stdout
    assert outcomes(done) == {"passed": 1}
    assert "1 checks of numpy:portable (value: portable)" in done.stdout


def test_the_table_of_errors(kit):
    done = kit("--backend", "numpy:portable", "--errors", *ONE_CHECK)
    row = re.search(r"^\| `sigmoid` \| – / – / – \| (\S+) / – / – \|", done.stdout, re.MULTILINE)
    assert 0.5 < float(row[1]) <= 4


def test_by_default_the_dispatcher_chooses_on_numpy(kit):
    done = kit("--full", *ONE_CHECK, ARRAYOPS_DISABLE="fused-cpu")
    assert outcomes(done) == {"passed": 1}, done.stdout
    assert "1 checks of numpy (value: portable)" in done.stdout


def test_an_implementation_that_does_not_run_is_skipped(kit):
    backends = ["--backend", "numpy:fused-cpu", "--backend", "numpy:portable"]
    done = kit(*backends, *ONE_CHECK, "-rs", ARRAYOPS_DISABLE="fused-cpu")
    assert outcomes(done) == {"passed": 1, "skipped": 1}, done.stdout
    assert "numpy:fused-cpu: portable ran instead of fused-cpu" in done.stdout
    assert "checks of numpy:fused-cpu" not in done.stdout
    assert done.returncode == pytest.ExitCode.TESTS_FAILED


def test_a_run_that_checked_nothing_fails(kit):
    done = kit("--backend", "numpy:fused-cpu", *ONE_CHECK, ARRAYOPS_DISABLE="fused-cpu")
    assert (outcomes(done), done.returncode) == ({"skipped": 1}, pytest.ExitCode.TESTS_FAILED)


def test_an_installed_backend_that_is_wrong_fails(kit, tmp_path):
    (tmp_path / "halves.py").write_text(
        "import arrayops as ao, numpy as np\n"
        "@ao.hookimpl\n"
        "def arrayops_implementation(request):\n"
        "    return lambda x: np.full_like(x, 0.5)\n"
    )
    metadata = tmp_path / "halves-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: halves\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[arrayops.backends]\nhalves = halves\n")

    done = kit("--backend", "numpy:halves", *ONE_CHECK, PYTHONPATH=str(tmp_path))
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout
    assert "cases failed (value: halves)" in done.stdout
    assert "got 0.5, wanted" in done.stdout


@pytest.mark.parametrize("backend", ["nonesuch", "nonesuch:portable", "numpy:nonesuch", "os"])
def test_an_unknown_name_is_a_usage_error(kit, backend):
    done = kit("--backend", backend, *ONE_CHECK)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR, done.stdout
    assert re.search(r"arrayops: .*'(nonesuch|os)'", done.stdout), done.stdout


def test_a_known_failure_is_expected_and_an_unexpected_pass_fails(kit, tmp_path):
    (tmp_path / "declares.py").write_text(
        "import arrayops as ao, sys\n"
        "from arrayops.plugin import Capabilities, KnownFailure\n"
        "capabilities = Capabilities(known_failures=[KnownFailure(reason='a constant')])\n"
        "@ao.hookimpl\n"
        "def arrayops_implementation(request):\n"
        "    return (lambda x: x * 1) if request.direction == 'value' else None\n"
        "ao.register_backend(sys.modules[__name__], name='copies')\n"
    )
    options = ["-p", "declares", "--backend", "numpy:copies", "--op", "tanh", "--dtype", "float32"]
    done = kit(*options, "--check", "values", "--check", "leaks", PYTHONPATH=str(tmp_path))
    assert "1 failed, 1 xfailed" in done.stdout
    assert "declared to fail (a constant), but passed" in done.stdout
