"""Times an op from `arrayops.extend`, and the log-probability ops, beside torch and SciPy.

Each is on 2^20 entries. A ratio is the peer's time over ours. Exits with 1 if a target is missed.
"""

import statistics
import sys
import tempfile
from functools import partial

import numpy as np
import torch
from scipy import special
from startup import printed_by
from tables import header, judge, print_verdicts, ratio, row
from timing import race
from torch.nn import functional

import arrayops as ao
from arrayops.extend import elementwise

SIZE = 2**20
FIRST_CALL = """
import time, torch, arrayops.extend
x, df = (torch.full((2**20,), 2.0, requires_grad=True) for _ in "12")
start = time.perf_counter()
@arrayops.extend.elementwise
def student_t(xp, x, df, *, scale=1.0):
    return -(df + 1) / 2 * xp.log1p((x / scale) ** 2 / df)
student_t(x, df, scale=2.0).sum().backward()
print(time.perf_counter() - start)
"""


def student_t(xp, x, df, *, scale=1.0):
    return -(df + 1) / 2 * xp.log1p((x / scale) ** 2 / df)


def own_op():
    x, grad, df = torch.randn((3, SIZE), generator=torch.Generator().manual_seed(0))
    leaves = x.clone().requires_grad_(), (1 + df.abs()).requires_grad_()

    def with_gradient(function):
        return lambda: torch.autograd.grad(function(*leaves, scale=2.0), leaves, grad)[0]

    eager = partial(student_t, torch)
    contenders = {"ours": elementwise(student_t), "eager": eager, "compiled": torch.compile(eager)}
    seconds = race({name: with_gradient(each) for name, each in contenders.items()})
    judge("Student's t with its gradient, over eager torch", seconds["eager"] / seconds["ours"], 3)
    judge("The same, over `torch.compile`", seconds["compiled"] / seconds["ours"], 1)
    firsts = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            firsts.append(printed_by(FIRST_CALL, NUMBA_CACHE_DIR=cache))
    judge("Its first call, with the gradient", statistics.median(firsts), 2, " s", is_most=True)


def torch_focal_loss(logits, target):
    p, loss = (
        logits.sigmoid(),
        functional.binary_cross_entropy_with_logits(logits, target, reduction="none"),
    )
    return (loss * (1 - (p * target + (1 - p) * (1 - target))) ** 2).mean()


def contenders(dtype):
    """For each op: the call, its arrays, and the same work in SciPy and in torch."""
    x, y = np.random.default_rng(0).standard_normal((2, SIZE)).astype(dtype)
    a, b, rows = np.exp(2 * x), np.exp(2 * y), x.reshape(1024, 1024)
    ndtr = torch.special.ndtr
    return {
        "`log_ndtr`": (ao.log_ndtr, [3 * x], special.log_ndtr, torch.special.log_ndtr),
        "`log_ndtr_diff`": (
            *(ao.log_ndtr_diff, [x / 2, x / 2 + 0.1 + abs(y)]),
            lambda lower, upper: np.log(special.ndtr(upper) - special.ndtr(lower)),
            lambda lower, upper: (ndtr(upper) - ndtr(lower)).log(),
        ),
        "`log_beta`": (
            *(ao.log_beta, [a, b], special.betaln),
            lambda a, b: a.lgamma() + b.lgamma() - (a + b).lgamma(),
        ),
        "`log_bessel_i`, ν=0": (
            *(partial(ao.log_bessel_i, scaled=True), [a]),
            lambda x: np.log(special.i0e(x)),
            lambda x: torch.special.i0e(x).log(),
        ),
        "`log_bessel_i`, ν=2.5": (
            *(partial(ao.log_bessel_i, nu=2.5, scaled=True), [a]),
            lambda x: np.log(special.ive(np.dtype(dtype).type(2.5), x)),
            None,
        ),
        "`log1m_softmax`": (
            *(ao.log1m_softmax, [rows]),
            lambda x: np.log1p(-special.softmax(x, -1)),
            lambda x: x.softmax(-1).neg().log1p(),
        ),
        "`sigmoid_focal_loss`": (
            *(ao.sigmoid_focal_loss, [3 * x, (y > 0).astype(dtype)]),
            *(None, torch_focal_loss),
        ),
    }


def new_ops():
    found = {dtype: contenders(dtype) for dtype in ("float32", "float64")}
    header("over SciPy / over torch", *found)
    ratios = []
    for name in found["float32"]:
        cells = []
        for ours, arrays, in_scipy, in_torch in (each[name] for each in found.values()):
            texts = []
            for peer, given in [(in_scipy, arrays), (in_torch, [*map(torch.from_numpy, arrays)])]:
                if peer:
                    ratios.append(
                        ratio(race({"ours": partial(ours, *given), "peer": partial(peer, *given)}))
                    )
                texts.append(f"{ratios[-1]:.2f}" if peer else "–")
            cells.append(" / ".join(texts))
        row(name, *cells)
    judge(f"The log-probability ops, least of {len(ratios)}", min(ratios), 1)


if __name__ == "__main__":
    own_op()
    new_ops()
    sys.exit(print_verdicts())
