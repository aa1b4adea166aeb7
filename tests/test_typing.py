"""What a user's type checker makes of the installed package."""

import inspect
import re
import subprocess
import sys

import pytest

from arrayops._definition import OP_OF_FUNCTION

pytest.importorskip("mypy")
pytest.importorskip("torch")

PROGRAM = """
from typing import Any, assert_type
import numpy as np
from numpy.typing import NDArray
from torch import Tensor
import arrayops as ao

def use(t: Tensor, a: NDArray[np.float32], flag: bool) -> None:
    assert_type(ao.softmax(a, axis=(0, 1), where=[True], out=np.empty(3)), NDArray[np.float32])
    assert_type(ao.cdist(a, np.zeros((3, 2))), NDArray[np.float32])
    assert_type(ao.softmax([1.0, 2.0]), Any)
    assert_type(ao.sigmoid(1), Any)
    assert_type(ao.logaddexp(t, np.float32(1)), Tensor)
    assert_type(ao.matern(t, length_scale=[1, 2], amplitude=t), Tensor)
    assert_type(ao.logsumexp(t, return_sign=True), tuple[Tensor, Tensor])
    assert_type(ao.logsumexp(t, return_sign=flag), Tensor | tuple[Tensor, Tensor])
    assert_type(ao.explain(ao.softmax, t).backend, str)
    ao.softmax(t, dim=1)  # refused
    ao.softmax(x=t)  # refused
    ao.softmax(t, where="all")  # refused
    ao.gelu(t, approximate="fast")  # refused
    ao.softplus(t, beta=t)  # refused
    ao.softmax(t).no_such_method()  # refused
"""


def call_on_tensors(function):
    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    return f"ao.{function.__name__}({'t, ' * len(required)})"


@pytest.mark.slow
def test_a_tensor_in_is_a_tensor_out_and_misuse_is_refused(tmp_path):
    lines = PROGRAM.splitlines()
    lines += [f"    assert_type({call_on_tensors(each)}, Tensor)" for each in OP_OF_FUNCTION]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    refused = {int(number) for number in re.findall(r"^program.py:(\d+): error", printed, re.M)}
    assert refused == {n for n, line in enumerate(lines, 1) if line.endswith("refused")}, printed
