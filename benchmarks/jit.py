"""Times our ops beside their counterparts in `jax.nn`, both under `jit`, and prints ratios.

Exits with 1 if one runs at less than half its counterpart's speed.
"""

import sys
from functools import partial

import jax
import numpy as np
from jax import nn
from timing import race

import arrayops as ao

INPUTS = [(1024, "float32"), (1024, "bfloat16"), (64, "float32")]
SAME_NAMES = (
    "softplus sigmoid log_sigmoid tanh selu silu mish leaky_relu elu celu softmax log_softmax"
)
PAIRS = {
    **{f"`{name}`": (getattr(ao, name), getattr(nn, name)) for name in SAME_NAMES.split()},
    "`gelu`": (ao.gelu, partial(nn.gelu, approximate=False)),
    "`gelu`, tanh": (partial(ao.gelu, approximate="tanh"), nn.gelu),
    "`log1mexp`": (lambda x: ao.log1mexp(-abs(x)), lambda x: nn.log1mexp(abs(x))),
    "`logsumexp`": (partial(ao.logsumexp, axis=-1), partial(nn.logsumexp, axis=-1)),
    "`logmeanexp`": (partial(ao.logmeanexp, axis=-1), partial(nn.logmeanexp, axis=-1)),
    "`layer_norm`, beside `standardize`": (ao.layer_norm, nn.standardize),
}


def ratio(functions, x):
    ours, theirs = (partial(lambda f: f(x).block_until_ready(), jax.jit(f)) for f in functions)
    seconds = race({"ours": ours, "JAX": theirs})
    return seconds["JAX"] / seconds["ours"]


def main():
    x = 3 * np.random.default_rng(0).standard_normal(2**20)
    arrays = [jax.numpy.asarray(x.reshape(-1, width), dtype) for width, dtype in INPUTS]
    print(f"JAX {jax.__version__}. A ratio is its time over ours.")
    print("| 2^20 entries |", *(f"{dtype}, rows of {width} |" for width, dtype in INPUTS))
    print("|---" * (1 + len(INPUTS)) + "|")
    missed = []
    for label, functions in PAIRS.items():
        ratios = [ratio(functions, each) for each in arrays]
        print(f"| {label} |", *(f"{each:.2f}× |" for each in ratios), flush=True)
        missed += [label] * (min(ratios) < 0.5)
    print(f"\nUnder the target of 0.5×: {'; '.join(missed) or 'none'}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
