"""Times our ops beside torch's under `torch.compile`, and beside JAX's under `jax.jit`.

Each runs forward and backward. A ratio is the peer's time over ours. Exits with 1 if a target is
missed.
"""

import argparse
import statistics
import sys
from functools import partial

import jax
import peers
import torch
from speed import LARGE, SQUARE
from tables import header, judge, print_verdicts, ratio, row
from timing import race

DTYPES = ("float32", "bfloat16")


def under_torch_compile(op, layout, dtype):
    torch.compiler.reset()
    ours, theirs = (torch.compile(each, fullgraph=True) for each in (op.ours, op.torch))
    return peers.training(op._replace(ours=ours, torch=theirs), layout, dtype)


def under_jax_jit(op, layout, dtype):
    x = peers.draw(layout, dtype)
    arrays = [*map(jax.numpy.asarray, (x, *op.more(x, layout.axis)))]
    floats = [each for each in arrays if each.dtype == x.dtype]
    labels = arrays[len(floats) :]
    shape = jax.eval_shape(partial(op.ours, layout.axis), *arrays).shape
    grad = peers.draw(layout._replace(shape=shape or (1,)), dtype, 1).reshape(shape)

    def contender(function):
        @jax.jit
        def both(floats, labels, grad):
            value, pullback = jax.vjp(lambda *x: function(layout.axis, *x, *labels), *floats)
            return *pullback(grad), value

        operands = floats, labels, jax.numpy.asarray(grad)
        return lambda: jax.block_until_ready(both(*operands))[0]

    return {"ours": contender(op.ours), "JAX": contender(op.jax)}


COMPILERS = {"torch.compile": (under_torch_compile, 1.3), "jax.jit": (under_jax_jit, 1.5)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", action="append", choices=COMPILERS, help="run only this")
    parser.add_argument("--op", action="append", choices=peers.OPS, help="list only these")
    options = parser.parse_args()
    peers.require_fused()
    columns = [(layout, dtype) for layout in (SQUARE, LARGE) for dtype in DTYPES]
    for compiler in options.compiler or COMPILERS:
        contenders, target = COMPILERS[compiler]
        header(f"`{compiler}`", *("{}×{} {}".format(*each.shape, dtype) for each, dtype in columns))
        ratios = []
        for name in options.op or peers.OPS:
            for layout, dtype in columns:
                seconds = race(contenders(peers.OPS[name], layout, dtype), dtype != "bfloat16")
                ratios.append(ratio(seconds))
            row(f"`{name}`", *(f"{each:.2f}" for each in ratios[-len(columns) :]))
        judge(f"Under `{compiler}`, geometric mean", statistics.geometric_mean(ratios), target)
        judge(f"Under `{compiler}`, least of {len(ratios)}", min(ratios), 0.9)
    return print_verdicts()


if __name__ == "__main__":
    sys.exit(main())
