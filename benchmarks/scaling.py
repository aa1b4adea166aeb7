"""Measures how time and memory grow when a job is ten times as large, forward and backward.

Exits with 1 if either grows by over twice as much as the job. Time gets that margin because
the larger job leaves the caches, and its temporaries are mapped afresh.
"""

import sys
import time
import tracemalloc

import numpy as np

import arrayops as ao

ROWS, WIDTH, GROWTH = 2048, 2048, 10
RANDOM = np.random.default_rng(0)


def draw(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def one(rows):
    return [draw(rows, WIDTH)], {}


def two(rows):
    return [draw(rows, WIDTH), draw(rows, WIDTH) ** 2], {}


# op: its arguments and options, for so many rows
JOBS = {
    ao.logmeanexp: lambda rows: ([draw(rows, WIDTH)], {"axis": -1}),
    ao.logcumsumexp: lambda rows: ([draw(rows * WIDTH)], {}),
    ao.logmatmulexp: lambda rows: ([draw(rows // 8, 256), draw(256, 256)], {}),
    ao.cross_entropy: lambda rows: ([draw(rows, WIDTH), RANDOM.integers(WIDTH, size=rows)], {}),
    ao.binary_cross_entropy_with_logits: two,
    ao.entropy_with_logits: one,
    ao.kl_div_with_logits: two,
    ao.cosine_similarity: two,
    ao.layer_norm: one,
    ao.matern: lambda rows: ([draw(rows // 8, 8), draw(WIDTH, 8)], {"nu": 1.7}),
}


def cost(op, args, options):
    """The least seconds of several runs, and the peak bytes."""

    def run():
        start = time.perf_counter()
        value, pullback = ao.vjp(op, *args, **options)
        pullback(value)
        return time.perf_counter() - start

    seconds = min(run() for _ in range(3))
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


def main():
    print("| op | fused, ms | time | memory | portable, ms | time | memory |\n" + "|---" * 7 + "|")
    worst = 0
    for op, job in JOBS.items():
        cells = []
        for implementation in ("fused-cpu", "portable"):
            with ao.use(implementation):
                usual, large = (cost(op, *job(rows)) for rows in (ROWS, GROWTH * ROWS))
            cells += [f"{1000 * usual[0]:.1f}", *(f"{ratio:.1f}×" for ratio in large / usual)]
            worst = max(worst, *(large / usual))
        print(f"| `{op.__name__}` |", " | ".join(cells), "|", flush=True)
    return int(worst > 2 * GROWTH)


if __name__ == "__main__":
    sys.exit(main())
