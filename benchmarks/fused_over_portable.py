"""Checks that the fused kernels are no slower than the portable formulas on this CPU.

A ratio is the portable formula's time over the kernel's, for the value on NumPy arrays. Gradients,
the backward ops and the sums over pairs are not timed.
"""

import sys
import timeit

import numpy as np
from tables import header, judge, print_verdicts, row

import arrayops as ao
from arrayops._definition import OPS

DTYPES = ("float32", "float64")
ROWS = 512
OF_TWO_ARRAYS = (
    *("logaddexp", "logsubexp", "xlogy", "xlog1py", "log_ndtr_diff", "log_beta", "logmatmulexp"),
    *("cross_entropy", "binary_cross_entropy_with_logits", "sigmoid_focal_loss"),
    *("kl_div_with_logits", "cosine_similarity"),
)


def arguments(name, dtype):
    shape = (ROWS, 16) if OPS[name].is_pairwise else (ROWS, ROWS)
    low, high = np.sort(np.random.default_rng(0).uniform(0.1, 0.9, (2, *shape)).astype(dtype), 0)
    special = {"log1mexp": [-low], "logsubexp": [high, low], "logmatmulexp": [low, high.T]}
    return special.get(name, [low, high] if name in OF_TWO_ARRAYS else [low])


def seconds(backend, name, dtype):
    op, arrays = getattr(ao, name), arguments(name, dtype)
    with ao.use(backend):
        assert ao.explain(op, *arrays).backend == backend
        return min(timeit.repeat(lambda: op(*arrays), repeat=9, number=1))


def main():
    header("op", *DTYPES)
    names = [name for name, op in OPS.items() if op.data == ("x",)]
    ratios = []
    for name in dict.fromkeys([*names, *OF_TWO_ARRAYS, "cdist", "rbf", "matern"]):
        own = [seconds("portable", name, d) / seconds("fused-cpu", name, d) for d in DTYPES]
        row(f"`{name}`", *(f"{ratio:.1f}" for ratio in own))
        ratios += own
    judge("the lowest ratio", min(ratios), 1)
    return print_verdicts()


if __name__ == "__main__":
    sys.exit(main())
