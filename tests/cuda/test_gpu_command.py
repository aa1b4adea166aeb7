import os
import subprocess
import sys
from pathlib import Path


def test_with_no_gpu_it_says_so_and_does_not_pass():
    done = subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "gpu" / "check_gpu.py"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2, done.stderr
    assert done.stdout.startswith("NOT RUN")
    assert "passed" not in done.stdout
