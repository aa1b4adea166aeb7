"""A pytest plugin that keeps a fixed sample of the conformance kit's checks.

A check has four factors: a backend, an op, a dtype and a kind. Every pair of factors that occurs in
the kit occurs in the sample, so a fault that two factors bring about is found. A backend that is
named with `--thorough` gets every pair of the other three to itself.

    pytest -p sample --pyargs arrayops.conformance --backend numpy --backend jax --thorough numpy
"""

import hashlib
from itertools import combinations

# JAX compiles each case, and Dask builds a graph for each. This kind has the fewest cases, and
# still checks derivatives.
QUICK_KIND = "edges"


def pairs_in(check, thorough):
    """What a check covers. It is a tuple (backend, op, dtype, kind)."""
    backend, *others = factors = [*enumerate(check)]
    pairs = {*combinations(factors, 2)}
    if check[0] in thorough:
        pairs |= {(backend, *pair) for pair in combinations(others, 2)}
    return pairs


def sample(checks, thorough=()):
    """Choose checks greedily: first those that cover the most new pairs.

    The thorough backends go first. Being the quick ones, they should cover whatever they can.
    For the others, a tie goes to the quick kind of check.
    """
    chosen, covered = set(), set()
    shuffled = sorted(checks, key=lambda check: hashlib.sha256(repr(check).encode()).digest())
    for is_thorough in (True, False):
        if not is_thorough:
            shuffled.sort(key=lambda check: check[3] != QUICK_KIND)
        group = {c: pairs_in(c, thorough) for c in shuffled if (c[0] in thorough) == is_thorough}
        for gain in range(max(map(len, group.values()), default=0), 0, -1):
            for check, pairs in group.items():
                if len(pairs - covered) >= gain:
                    chosen.add(check)
                    covered |= pairs
    return chosen


def pytest_addoption(parser):
    parser.addoption("--thorough", action="append", default=[], metavar="BACKEND")


def pytest_collection_modifyitems(config, items):
    tasks = [item.callspec.params["task"] for item in items]
    checks = [(str(task.target), task.op, task.dtype, task.check) for task in tasks]
    chosen = sample(checks, config.getoption("thorough"))
    pairs = [*zip(items, checks, strict=True)]
    config.hook.pytest_deselected(items=[item for item, check in pairs if check not in chosen])
    items[:] = [item for item, check in pairs if check in chosen]
