"""Calls a Python function from a compiled graph, as one node that the compiler does not trace."""

import pickle
from collections.abc import Callable, Sequence
from itertools import islice

import torch
from torch import Tensor

from arrayops.plugin import adapter_for


def call_opaque(
    function: Callable[..., Sequence[Tensor]],
    tensors: Sequence[Tensor],
    results: Sequence[tuple[tuple[int, ...], str]],
) -> list[Tensor]:
    # The function is pickled into the node, so that a cached graph works in another process.
    outputs: list[Tensor] = _opaque(
        pickle.dumps(function).hex(),
        list(tensors),
        [size for shape, _ in results for size in (len(shape), *shape)],
        " ".join(dtype for _, dtype in results),
    )
    return outputs


@torch.library.custom_op("arrayops::opaque", mutates_args=())
def _opaque(function: str, tensors: list[Tensor], shapes: list[int], dtypes: str) -> list[Tensor]:
    values = pickle.loads(bytes.fromhex(function))(adapter_for(tensors[0]), *tensors)
    # The compiler expects the strides of the fake results, so the values are copied into that
    # layout.
    results = _empty_results(function, tensors, shapes, dtypes)
    return [result.copy_(value) for result, value in zip(results, values, strict=True)]


def _empty_results(
    function: str, tensors: list[Tensor], shapes: list[int], dtypes: str
) -> list[Tensor]:
    words = iter(shapes)
    return [
        tensors[0].new_empty(list(islice(words, next(words))), dtype=getattr(torch, dtype))
        for dtype in dtypes.split()
    ]


_opaque.register_fake(_empty_results)
