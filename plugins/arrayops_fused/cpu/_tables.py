"""Replaces a costly function of one 16-bit number by a table of its 65,536 values.

A table is computed in float64, so a 16-bit result is correctly rounded. A formula with a float
option gets none, since each new value would need a new table.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from arrayops.plugin import ArraySpec, Graph, Job, Node, adapter_for, evaluate_portably

_WORTH_A_TABLE = 29  # primitives; with fewer, computing them is faster than a load for each lane
_HALVES = ("float16", "bfloat16")


@lru_cache(maxsize=256)
def tabulated(job: Job, graph: Graph, dtypes: tuple[str, ...], result_dtype: str) -> Graph:
    """A lowered elementwise graph, with a table if it is f(x) or a cotangent times f(x)."""
    nodes, (output, *others) = graph.nodes, graph.outputs
    if others or job.numbers or job.dtype != "float32" or dtypes[0] not in _HALVES:
        return graph
    if len(dtypes) == 2 and nodes[output].op == "multiply" and nodes[output].args[0] == 1:
        output = nodes[output].args[1]
    needed = graph.needed([output])
    loads = [index for index in needed if nodes[index].op == "load"]
    if loads != [0] or sum([bool(nodes[index].args) for index in needed]) < _WORTH_A_TABLE:
        return graph

    is_final = output == graph.outputs[0] and result_dtype in _HALVES
    table = _table(job, dtypes[0], is_final).tobytes()
    lookup = Node("lookup", "float", detail=(0, table))
    return Graph(graph.dtype, (*nodes[:output], lookup, *nodes[output + 1 :]), graph.outputs)


def _table(job: Job, dtype: str, is_final: bool) -> Any:
    """The float32 values, by the input's bits. Final ones will be rounded to 16 bits."""
    bits = np.arange(2**16, dtype=np.uint32)
    x = bits.astype(np.uint16).view(dtype) if dtype == "float16" else (bits << 16).view(np.float32)
    with np.errstate(all="ignore"):
        x = x.astype(np.float64)
        exact = _evaluate(job, x)
        nearest = exact.astype(np.float32)
        if not is_final:
            return nearest
        # Rounding twice could go wrong at a tie. So an inexact entry takes its odd neighbour, which
        # is never a tie (Boldo and Melquiond, 2008).
        excess = np.abs(exact) - np.abs(nearest)
        is_unknown = (np.abs(excess) < 2.0**-48 * np.abs(exact)) & (np.abs(x) < 2.0**-16)
        excess = np.where(is_unknown, _next_term(job, x, exact), excess)
        is_even = (nearest.view(np.int32) % 2 == 0) & np.isfinite(exact) & (exact != 0)
        step = np.where(is_even, np.sign(np.nan_to_num(excess)), 0).astype(np.int32)
    return (nearest.view(np.int32) + step).view(np.float32)


def _next_term(job: Job, x: Any, exact: Any) -> Any:
    """For a tiny x, a number with the sign of what even float64 lost from the size of f(x).

    There, f is a power of x, such as x/2, and that can be an exact tie. At a larger x with the same
    digits, the next term of the series shows.
    """
    binades = np.log2(_evaluate(job, np.frexp(x)[0] * 2.0**-16) / exact)
    return binades - np.round(binades)


def _evaluate(job: Job, x: Any) -> Any:
    job = job._replace(shape=x.shape, dtype="float64", results=(ArraySpec(x.shape, "float64"),))
    return evaluate_portably(adapter_for(x), job, [x, np.ones(1)][: len(job.names)], {})[0]
