"""Measures our errors beside torch's and JAX's, and rewrites them in docs/measured-errors.md.

All get the conformance kit's inputs, reference and allowances. Inputs at which libraries differ by
convention, and not in accuracy, are left out. A last table has our errors with no allowance.
"""

import argparse
import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from counterparts import JAX, TORCH
from matplotlib.figure import Figure
from tqdm import tqdm

from arrayops._definition import OPS
from arrayops._definition.op import Op
from arrayops.conformance._cases.case import Case
from arrayops.conformance._cases.catalogue import OPS_UNDER_TEST
from arrayops.conformance._cases.oracle import Oracle
from arrayops.conformance._cases.user_function import Unsupported
from arrayops.conformance._checks.trial import Trial
from arrayops.conformance._checks.ulps import ulps
from arrayops.conformance._reference.arithmetic import floats
from arrayops.conformance._reference.formats import FLOAT32, FLOAT64, FORMATS
from arrayops.conformance._reference.terms import term
from arrayops.conformance._run.tasks import Target, Task

DOCS = Path(__file__).parents[1] / "docs"
COUNTERPARTS = {"arrayops": None, "torch": TORCH, "JAX": JAX}
TARGETS = {
    "arrayops": [Target("torch", "portable"), Target("torch", "fused-cpu")],
    "torch": [Target("torch")],
    "JAX": [Target("jax.jit")],
}
ORDERS = "value", "gradient"


def cases(op, format):
    """With 1 for each infinity and NaN, and for the 0 at which an elementwise op may kink."""

    may_kink = type(OPS[op]) is Op and op != "log_ndtr_diff"  # a 1 could reverse its interval

    def ordinary(x):
        is_odd = ~np.isfinite(x) | ((x == 0) & may_kink)
        return np.where(is_odd, np.ones_like(x), x)

    family = OPS_UNDER_TEST[op].inputs
    every_value = family.exhaustive_cases(format) if format.is_half else ()
    for case in (*family.hard_cases(format, False), *every_value):
        if not case.has_subnormal_steps:
            case = case.without_subnormals((FLOAT32, FLOAT64))
            yield case.with_options({name: ordinary(case.arguments[name]) for name in case.wrt})


def errors(op, case, oracle, name, target):
    """For the value and then each gradient: its order, each entry's error, and the raw errors.

    A raw error is in ULPs of the exact result itself. Only a normal number has one.
    """
    peers = COUNTERPARTS[name]
    task = Task(target, "", op, case.format.name, function=peers and peers[op])
    trial = Trial(task.library, task.op_under_test, case, is_strict=False)
    with target.preferred(), task.library.set_up_for(case):
        call = trial.call()
        found = [(0, call.results()[0], oracle.values[0])]
        if case.order:
            cotangent = trial.wrap(oracle.cotangent)
            gradients = task.library.gradients(call.function, call.primals, [cotangent])
            found += [(1, *pair) for pair in zip(gradients, oracle.gradients(), strict=True)]
    working = case.format.working
    for order, got, wanted in found:
        format = FORMATS[task.library.driver.read(got).dtype.name]
        values = trial._read(name, got, wanted.value.shape, format)
        flushes = working in task.library.flushed_formats
        is_gradient = bool(order) or task.op_under_test.is_backward
        each = ulps(values, wanted, case.format, working, is_gradient, flushes).max(axis=0)
        raw = ulps(values, term(wanted.m, wanted.value), case.format, working, False).max(axis=0)
        size = abs(floats(wanted.value))
        is_finite = np.isfinite(size)
        yield order, np.where(is_finite, each, 0), raw[is_finite & (size >= working.tiny)]


def measure(op, format):
    """By order and contender: the worst finite error, and whether any result was a false NaN.

    Our raw errors are two more contenders: the worst, and the one that 99% of entries are within.
    """
    worst, raws = defaultdict(lambda: (0.0, False)), defaultdict(list)
    for case in cases(op, format):
        oracle = Oracle(OPS_UNDER_TEST[op].formula, case)
        for name, peers in COUNTERPARTS.items():
            for target in TARGETS[name] if peers is None or op in peers else ():
                # torch refuses a tuple of axes, a weight's gradient, and some ops in 16 bits.
                with suppress(*(Unsupported, TypeError, RuntimeError) if peers else ()):
                    for order, each, raw in errors(op, case, oracle, name, target):
                        raws[order] += [] if peers else [raw]
                        most, has_nan = worst[order, name]
                        most = np.max(each, initial=most, where=np.isfinite(each))
                        worst[order, name] = most, has_nan or np.isinf(each).any()
    for order, parts in raws.items():
        raw = np.concatenate(parts)
        worst[order, "raw"] = raw.max(), False
        worst[order, "99%"] = np.quantile(raw, 0.99, method="higher"), False
    return dict(worst)


def figure_text(worst, format):
    if worst is None:
        return "–"
    most, has_nan = worst
    if most >= 2**format.precision / 4:
        text = "all"
    elif most >= 1000:
        text = f"{most:.0e}".replace("e+0", "e").replace("e+", "e")
    else:
        text = f"{most:.{0 if most >= 10 else 2 if format.is_half else 1}f}"
    return text + "†" * bool(has_nan)


def table(measured, order):
    def cell(op, format):
        worsts = (measured[op, format].get((order, name)) for name in COUNTERPARTS)
        ours, *theirs = (figure_text(worst, format) for worst in worsts)
        return " / ".join([f"**{ours}**", *theirs])

    ops = dict.fromkeys(op for op, _ in measured if op in TORCH | JAX)
    rows = [[f"`{op}`", *map(partial(cell, op), FORMATS.values())] for op in ops]
    return markdown([ORDERS[order], *FORMATS], rows)


def raw_table(measured):
    def cell(op, order, format):
        worsts = (measured[op, format][order, name] for name in ("arrayops", "99%", "raw"))
        return " / ".join(figure_text(worst, format) for worst in worsts)

    columns = [(order, format) for order in (0, 1) for format in (FLOAT64, FLOAT32)]
    ops = dict.fromkeys(op for op, _ in measured)
    rows = [[f"`{op}`", *(cell(op, *column) for column in columns)] for op in ops]
    return markdown(["allowed / 99% / raw", *(f"{f.name} {ORDERS[o]}" for o, f in columns)], rows)


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def plot(path):
    x = FLOAT32.round(np.linspace(-24, 24, 24_000))
    pairs = np.stack([np.zeros_like(x), x], axis=-1)
    panels = [
        ("gelu(x)", "gelu", 0, {"x": x, "approximate": "none"}),
        ("the gradient of sigmoid(x)", "sigmoid", 1, {"x": x}),
        ("the gradient of mish(x)", "mish", 1, {"x": x}),
        ("log_softmax([0, x])", "log_softmax", 0, {"x": pairs, "axis": -1}),
    ]
    figure = Figure((9, 5.5), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, (title, op, order, arguments) in zip(grid.flat, panels, strict=True):
        case = Case(title, FLOAT32, arguments, order=order)
        oracle = Oracle(OPS_UNDER_TEST[op].formula, case)
        for name, style in {"torch": "C1", "JAX": "C2--", "arrayops": "C0"}.items():
            found = [[*errors(op, case, oracle, name, each)][order][1] for each in TARGETS[name]]
            by_bin = np.reshape(found, (len(found), 120, -1)).max(axis=(0, 2))
            axes.semilogy(x.reshape(120, -1).mean(axis=1), by_bin.clip(0.1), style, label=name)
        axes.set(title=title, ylim=(0.08, 1e8))
    grid[0, 0].legend()
    figure.supxlabel("x")
    figure.supylabel("worst error in float32, ULPs")
    figure.savefig(path, dpi=90)


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", action="append", help="only print this op's rows; repeatable")
    chosen = parser.parse_args().op
    cells = [
        (op, format)
        for op in chosen or OPS_UNDER_TEST
        for format in FORMATS.values()
        if op in TORCH | JAX or not format.is_half
    ]
    measured = {cell: measure(*cell) for cell in tqdm(cells, disable=None)}
    tables = {
        "value": table(measured, 0),
        "gradient": table(measured, 1),
        "allowed": raw_table(measured),
    }
    print(*tables.values(), sep="\n\n")
    if not chosen:
        page = DOCS / "measured-errors.md"
        text = page.read_text("utf-8")
        for first_word, new in tables.items():
            text = re.sub(rf"(?ms)^\| {first_word} .*?(?=\n\n)", new, text)
        page.write_text(text, "utf-8")
        plot(DOCS / "accuracy.png")


if __name__ == "__main__":
    main()
