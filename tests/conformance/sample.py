"""A pytest plugin that keeps a fixed sample of the conformance kit's checks.

A check has four factors: a backend, an op, a dtype and a kind. Every pair of factors that occurs in
the kit occurs in the sample, so a fault that two factors bring about is found. Name the quickest
backends first, since each takes whatever pairs it can from those after it.

    pytest -p sample --pyargs arrayops.conformance --backend numpy --backend jax --costly jax
"""

import hashlib
from itertools import combinations

# The gradient checks of these ops compile a kernel for each argument and for many values of ν.
# The sample prefers any other check that covers the same pairs.
SLOWEST = {(op, "gradients") for op in ("matern", "kernel_matmul", "kernel_logsumexp")}


def pairs_in(check, every_dtype):
    """What a check covers. It is a tuple (backend, op, dtype, kind)."""
    pairs = {*combinations(enumerate(check), 2)}
    return pairs | {check[:3]} if check[0] in every_dtype else pairs


def sample(checks, every_dtype=(), costly=()):
    """Choose each backend's checks greedily: first those that cover the most new pairs."""
    chosen, covered = set(), set()
    for backend in dict.fromkeys(check[0] for check in checks):
        own = [check for check in checks if check[0] == backend]
        if backend in costly:
            # The kit lists the simplest ops first. `edges` has few cases and checks derivatives,
            # but Matérn's has cases for many values of ν, which are compiled one by one.
            own.sort(key=lambda check: check[3] != ("dtypes" if check[1] == "matern" else "edges"))
        else:
            own.sort(key=lambda check: hashlib.sha256(repr(check).encode()).digest())
        own.sort(key=lambda check: (check[1], check[3]) in SLOWEST)
        group = {check: pairs_in(check, every_dtype) for check in own}
        for gain in range(max(map(len, group.values())), 0, -1):
            for check, pairs in group.items():
                if len(pairs - covered) >= gain:
                    chosen.add(check)
                    covered |= pairs
    return chosen


def pytest_addoption(parser):
    for name, purpose in {
        "--every-dtype": "check every op in every dtype on this backend",
        "--costly": "prefer the quickest checks on this backend",
    }.items():
        parser.addoption(name, action="append", default=[], metavar="BACKEND", help=purpose)


def pytest_collection_modifyitems(config, items):
    tasks = [item.callspec.params["task"] for item in items]
    checks = [(str(task.target), task.op, task.dtype, task.check) for task in tasks]
    # A second derivative that will be skipped must not stand in for one that is checked.
    able = [
        c
        for c, t in zip(checks, tasks, strict=True)
        if t.check != "second_order" or t.library.nestings
    ]
    chosen = sample(able, config.getoption("every_dtype"), config.getoption("costly"))
    pairs = [*zip(items, checks, strict=True)]
    config.hook.pytest_deselected(items=[item for item, check in pairs if check not in chosen])
    items[:] = [item for item, check in pairs if check in chosen]
