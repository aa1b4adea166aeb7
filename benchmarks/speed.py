"""Times arrayops beside its peers, on the same data and threads, and prints tables of ratios.

A ratio is the peer's time over ours. Exits with 1 if a target is missed.
"""

import argparse
import os
import platform
import statistics
import sys
from functools import partial
from importlib.metadata import version

import gpytorch
import numpy as np
import peers
import scipy.special
import sklearn.gaussian_process
import startup
import torch
from chart import draw
from peers import Layout
from tables import header, judge, print_verdicts, ratio, row
from timing import race

import arrayops as ao

DTYPES = ("float32", "bfloat16", "float64")
SQUARE, LARGE = Layout((1024, 1024)), Layout((512, 32768))
ROW_LAYOUTS = {
    "rows of 8": Layout((2**17, 8)),
    "one row of 2^24": Layout((1, 2**24)),
    "axis 0": SQUARE._replace(axis=0),
}
TRANSPOSED = SQUARE._replace(is_transposed=True)


def table(title, ops, layout, modes):
    """Prints a column for each dtype, with each mode's ratio, and returns the ratios."""
    header(title, *DTYPES)
    ratios = []
    for name, op in ops.items():
        cells = []
        for dtype in DTYPES:
            # In bfloat16 a peer's own error can be larger than its result.
            races = [race(mode(op, layout, dtype), dtype != "bfloat16") for mode in modes]
            ratios += map(ratio, races)
            cells.append(" / ".join(f"{ratio(each):.2f}" for each in races))
            if "copy" in races[0]:
                cells[-1] += f" ({races[0]['ours'] / races[0]['copy']:.1f})"
        row(f"`{name}`", *cells)
    return ratios


def main_shapes(ops, chart=None):
    print("\nForward / forward and backward (the forward's time in copies).")
    ratios = [
        each
        for layout in (SQUARE, LARGE)
        for each in table("{}×{}".format(*layout.shape), ops, layout, peers.BOTH_WAYS)
    ]
    judge("Main shapes, geometric mean", statistics.geometric_mean(ratios), 3.5)
    judge(f"Main shapes, least of {len(ratios)}", min(ratios), 1)
    if chart:
        draw(chart, [*ops], np.reshape(ratios, (2, len(ops), len(DTYPES), -1)))


def other_layouts(ops):
    row_ops = {name: op for name, op in ops.items() if name in peers.ROWWISE}
    ratios = []
    for title, layout in ROW_LAYOUTS.items():
        ratios += table(title, row_ops, layout, peers.BOTH_WAYS)
    ratios += table("transposed", ops, TRANSPOSED, peers.BOTH_WAYS)
    ratios += table("after an op of torch's", ops, SQUARE, [peers.alternating])
    judge(f"Other layouts and alternating calls, least of {len(ratios)}", min(ratios), 0.7)


def copies(ops):
    times = []
    for name in ops.keys() & {*peers.ELEMENTWISE, "softmax"}:
        contenders = peers.forward(ops[name], LARGE, "float32")
        seconds = race({each: contenders[each] for each in ("ours", "copy")})
        times.append((seconds["ours"] / seconds["copy"], name))
    for copy_count, name in sorted(times)[-1:]:
        label = f"2^24 float32 over the time of a copy, slowest (`{name}`)"
        judge(label, copy_count, 1.3, is_most=True)


def versus(label, target, ours, peer):
    judge(label, ratio(race({"ours": ours, "peer": peer})), target)


def pairs(_):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 2048, 8), np.float32)
    tensors = torch.from_numpy(x), torch.from_numpy(y)
    kernel = gpytorch.kernels.MaternKernel(nu=2.5)
    kernel.lengthscale = 1.5
    with torch.no_grad():
        ours = partial(ao.matern, x, y, length_scale=1.5)
        versus("Matérn 5/2 over GPyTorch", 10, ours, lambda: kernel(*tensors).to_dense())

    doubles = x.astype(float), y.astype(float)
    versus(
        "Matérn ν=1.7, float64, over scikit-learn",
        10,
        partial(ao.matern, *doubles, nu=1.7, length_scale=1.5),
        partial(sklearn.gaussian_process.kernels.Matern(1.5, nu=1.7), *doubles),
    )
    for features, target in ((8, 1.5), (256, 0.5)):
        points = rng.standard_normal((2, 2048, features), np.float32)
        ours, peer = partial(ao.cdist, *points), partial(torch.cdist, *torch.from_numpy(points))
        versus(f"`cdist`, d={features}, over torch", target, ours, peer)

    factors = rng.standard_normal((2, 256, 256), np.float32)
    a, b = torch.from_numpy(factors)
    versus(
        "`logmatmulexp`, 256³, over torch's broadcast",
        20,
        partial(ao.logmatmulexp, *factors),
        lambda: (a[..., None] + b).logsumexp(1),
    )


def portable(_):
    for dtype in ("float32", "float64"):
        x = peers.draw(SQUARE, dtype)
        for name, target in (("softplus", 3), ("logsumexp", 2), ("softmax", 0.5)):
            options = {} if name == "softplus" else {"axis": -1}
            calls = (partial(getattr(each, name), x, **options) for each in (ao, scipy.special))
            with ao.use("portable"):
                versus(f"Portable `{name}`, 2^20 {dtype}, over SciPy", target, *calls)


def overhead(_):
    x = peers.draw(Layout((8, 8)), "float64")
    small, both = peers.draw(Layout((4, 4)), "float64"), (ao.softmax, scipy.special.softmax)
    ours, theirs = (partial(each, x, axis=-1) for each in both)
    judge("A repeated 8×8 `softmax`, over SciPy", startup.in_turns(theirs, ours), 1)
    judge("Its dispatch", 1e6 * startup.dispatch_seconds(x), 2, " µs", is_most=True)
    cost = startup.in_turns(*map(startup.on_new_shapes, both))
    judge("`softmax` on a new shape, in times SciPy's time", cost, 4, is_most=True)
    cost = startup.in_turns(lambda: ao.vjp(ao.softmax, small)[1](small), lambda: ao.softmax(small))
    judge("A 4×4 `vjp` and its pullback, in forward calls", cost, 4, is_most=True)
    host = 1e6 * startup.cuda_host_seconds()
    judge("A repeated CUDA call on the host, with no launch", host, 20, " µs", is_most=True)
    judge("Our import over NumPy's, in time", startup.import_ratio(), 0.6, is_most=True)
    cold, cached = startup.first_call_seconds()
    judge("First fused call, cold", cold, 3, " s", is_most=True)
    judge("First fused call, from the disk cache", cached, 1, " s", is_most=True)


PARTS = {
    each.__name__: each for each in (main_shapes, other_layouts, copies, pairs, portable, overhead)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="run only these")
    parser.add_argument("--op", action="append", choices=peers.OPS, help="list only these")
    parser.add_argument("--chart", metavar="FILE", help="also draw the main shapes' ratios")
    options = parser.parse_args()

    threads = len(os.sched_getaffinity(0))  # JAX has no setting, and takes them all
    os.environ["OMP_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    peers.require_fused()
    names = ("torch", "jax", "scipy", "gpytorch", "scikit-learn", "numpy", "numba")
    print(
        f"{platform.machine()}, {threads} threads", *(f"{n} {version(n)}" for n in names), sep="; "
    )
    parts = PARTS | {"main_shapes": partial(main_shapes, chart=options.chart)}
    for part in options.part or PARTS:
        parts[part]({name: peers.OPS[name] for name in options.op or peers.OPS})
    return print_verdicts()


if __name__ == "__main__":
    sys.exit(main())
