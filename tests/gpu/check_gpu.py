"""Everything that needs a GPU, in one command that needs neither tox nor a network.

It runs the conformance kit on CuPy and torch, portable and fused, then the tests of streams and
graphs, then the benchmark. It exits with 0 if all pass, 1 if any fails, and 2 if there is no GPU.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from arrayops.conformance._library import Library

ROOT = Path(__file__).parents[2]
LIBRARIES = ("cupy", "torch.cuda")
TARGETS = [f"{library}:{name}" for library in LIBRARIES for name in ("portable", "fused-cuda")]
WORKERS = min(os.cpu_count() or 1, 12)  # each has a CUDA context of its own

# A fallback's warning is an error, so that portable cannot run in place of the kernels.
PYTEST = ["-m", "pytest", "-q", "-W", "error:arrayops:RuntimeWarning"]
STEPS = {
    "conformance": [
        *PYTEST,
        *("-n", str(WORKERS), "--pyargs", "arrayops.conformance"),
        *(f"--backend={target}" for target in TARGETS),
    ],
    "streams and graphs": [*PYTEST, "tests/gpu"],
    "benchmark": ["benchmarks/gpu.py"],
}


def main():
    try:
        for library in LIBRARIES:
            Library(library)
    except (ImportError, ValueError) as error:
        print(f"NOT RUN: {error}. This needs a GPU, CuPy and a CUDA build of torch.")
        return 2

    environment = os.environ | {"PYTHONSAFEPATH": "1", "OMP_NUM_THREADS": "1"}
    environment["ARRAYOPS_FUSED_CUDA"] = "1"
    paths = [str(ROOT / "benchmarks"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    lines, has_failed = [], False
    for name, arguments in STEPS.items():
        start = time.monotonic()
        status = subprocess.call([sys.executable, *arguments], cwd=ROOT, env=environment)
        lines.append(
            f"{name}: {'FAILED' if status else 'passed'} in {time.monotonic() - start:.0f} s"
        )
        has_failed |= status != 0
    print("", *lines, sep="\n")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
