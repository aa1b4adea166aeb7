"""The sample of the kit that CI runs."""

import os
import re
import subprocess
import sys
from itertools import combinations, product
from pathlib import Path

from sample import SLOWEST, sample

# As in the kit, some combinations do not exist.
CHECKS = [
    (backend, op, dtype, kind)
    for backend, op, dtype, kind in product("ABCD", range(20), (64, 32, 16), "uvwxyz")
    if (kind != "z" or dtype == 16) and (backend != "D" or dtype != 16)
]


def seen(checks, *factors):
    return {tuple(check[factor] for factor in factors) for check in checks}


def test_it_has_every_pair_of_factors_in_a_small_part_of_the_checks():
    chosen = sample(CHECKS, costly="D")
    for factors in combinations(range(4), 2):
        assert seen(chosen, *factors) == seen(CHECKS, *factors)
    assert len(chosen) < len(CHECKS) / 5


def test_a_backend_can_have_every_op_in_every_dtype_to_itself():
    chosen, every = ([c for c in each if c[0] == "B"] for each in (sample(CHECKS, "B"), CHECKS))
    assert seen(chosen, 1, 2) == seen(every, 1, 2)
    assert len(chosen) == len(seen(every, 1, 2))


def test_the_slowest_checks_are_left_to_the_first_backend():
    ops, kinds = ("matern", "kernel_matmul", *range(10)), ("values", "gradients", "edges")
    chosen = sample([*product("ABCDEFGH", ops, (64, 32, 16), kinds)], every_dtype="B")
    slowest = [check for check in chosen if (check[1], check[3]) in SLOWEST]
    assert seen(slowest, 0, 1) == {("A", "matern"), ("A", "kernel_matmul")}


def test_pytest_collects_the_same_sample_in_every_process(tmp_path):
    def collected(seed):
        options = "-p sample -p no:cacheprovider --collect-only -q --pyargs arrayops.conformance"
        printed = subprocess.check_output(
            [sys.executable, "-m", "pytest", *options.split()],
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(Path(__file__).parent)},
            cwd=tmp_path,
            text=True,
        )
        return re.findall(r"\[numpy-(\w+)-(\w+)-(\w+)\]", printed)

    checks = collected("1")
    assert checks == collected("2")
    assert len(seen(checks, 0, 1)) == len(seen(checks, 0)) * 4 > 100
    assert len(checks) < len(seen(checks, 0, 1)) * 3
