"""Prints the README's table of float32 inputs that others get wrong. It fails if we do."""

import math
from collections.abc import Callable
from math import inf
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import scipy
import torch
from torch.nn import functional

import arrayops as ao

mpmath.mp.dps = 50


class Row(NamedTuple):
    """It shows the first entry of the result, or of the gradient of its sum."""

    op: str
    x: list[float]
    exact: mpmath.mpf | float
    torch: Callable
    jax: Callable
    scipy: Callable | None = None
    is_gradient: bool = False


ROWS = [
    Row(
        "log_softmax",
        [0, -30],
        -mpmath.log(1 + mpmath.exp(-30)),
        lambda x: torch.log_softmax(x, -1),
        jax.nn.log_softmax,
        scipy.special.log_softmax,
    ),
    Row("softmax", [inf, 0], 1, lambda x: x.softmax(-1), jax.nn.softmax, scipy.special.softmax),
    Row(
        "vector_norm",
        [3e30, 4e30],
        mpmath.hypot(3e30, 4e30),
        torch.linalg.vector_norm,
        jnp.linalg.vector_norm,
        scipy.linalg.norm,
    ),
    Row("gelu", [-6], -6 * mpmath.ncdf(-6), functional.gelu, lambda x: jax.nn.gelu(x, False)),
    Row(
        "sigmoid", [20], mpmath.diff(mpmath.sigmoid, 20), torch.sigmoid, jax.nn.sigmoid, None, True
    ),
    Row("logsumexp", [1e8, 1e8], 0.5, lambda x: x.logsumexp(-1), jax.nn.logsumexp, None, True),
]


def answers(row):
    x, ours = np.array(row.x, np.float32), getattr(ao, row.op)
    if row.is_gradient:
        in_torch = torch.func.grad(lambda x: row.torch(x).sum())(torch.tensor(x))
        in_jax = jax.grad(lambda x: row.jax(x).sum())(x)
        return ao.vjp(ours, x)[1](1.0)[0], in_torch, in_jax, None
    with np.errstate(all="ignore"):
        return ours(x), row.torch(torch.tensor(x)), row.jax(x), row.scipy and row.scipy(x)


def cell(answer, exact):
    if answer is None:
        return "–"
    first = float(np.asarray(answer).flat[0]) + 0.0
    return f"{first:.3g}" if math.isclose(first, exact, rel_tol=1e-3) else f"**{first:.3g}**"


def table():
    lines = [["float32, first entry", "exact", "arrayops", "torch", "JAX", "SciPy"], ["---"] * 6]
    for row in ROWS:
        call = f"`{row.op}([{', '.join(f'{each:g}' for each in row.x)}])`"
        ours, *theirs = (cell(answer, row.exact) for answer in answers(row))
        assert "*" not in ours, f"arrayops gives {ours} for {call}"
        label = f"gradient of {call}" if row.is_gradient else call
        lines.append([label, f"{float(row.exact):.3g}", ours, *theirs])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    print(table())
