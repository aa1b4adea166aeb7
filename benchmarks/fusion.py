"""Shows which elementwise ops are faster as a kernel under a compiler, and which as a formula.

Each op stands between a sum and a product, which the compiler can fuse with a formula but not with
a kernel. It runs forward and backward. A ratio is the formula's time over the kernel's.
"""

from functools import partial
from unittest.mock import patch

import peers
import torch._functorch.config
from compilers import COMPILERS, DTYPES
from speed import SQUARE
from tables import header, row
from timing import race

import arrayops as ao

OPS = ("leaky_relu", "safe_sqrt", "selu", "sigmoid", "tanh", "softplus", "silu", "gelu")


def between_neighbours(op, axis, x):
    return op(x + 20 * (op is ao.safe_sqrt) + 0.5) * x


def compiled(contenders, op, dtype, is_kernel):
    with patch("arrayops._runtime.choice.is_worth_a_kernel", return_value=is_kernel):
        call = contenders(peers.Versions(*[partial(between_neighbours, op)] * 3), SQUARE, dtype)[
            "ours"
        ]
        call()
    return call


def main():
    torch._functorch.config.enable_autograd_cache = False  # the two differ only in what is patched
    header("1024×1024", *(f"`{name}` {dtype}" for name in COMPILERS for dtype in DTYPES))
    for name in OPS:
        cells = []
        for contenders, _ in COMPILERS.values():
            for dtype in DTYPES:
                make = partial(compiled, contenders, getattr(ao, name), dtype)
                seconds = [race({"ours": make(is_kernel)})["ours"] for is_kernel in (True, False)]
                cells.append(f"{seconds[1] / seconds[0]:.2f}")
        row(f"`{name}`", *cells)


if __name__ == "__main__":
    main()
