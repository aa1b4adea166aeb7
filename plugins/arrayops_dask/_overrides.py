"""Runs someone's own implementation for NumPy or CuPy on each block of a Dask array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from arrayops._backends.adapter import cast
from arrayops._backends.hooks import Decline, Implementation, Request
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import Arguments, Array
from arrayops._definition.op import implement
from arrayops._definition.public import OPS
from arrayops._formula.primitives import Result
from arrayops._runtime import portable as _portable
from arrayops._runtime.implementations import check_answer
from arrayops_dask._chunks import common_chunks, map_blocks, rechunked
from arrayops_dask._namespace import reshape


def over_blocks(request: Request, implementation: Implementation, *args: Array, **rest: Any) -> Any:
    op, wrt = OPS[request.op], rest.pop("wrt", None)
    grad, data = (args[0], args[1:]) if wrt else (None, args)
    arguments = dict(zip(op.data, data, strict=True), **rest)
    frame, arrays = op.frame(arguments), op.arrays_in(arguments)
    if frame.is_pairwise or arguments.get("reduction", "none") != "none":
        return Decline("on Dask, only built-in backends serve a pairwise op or a reduced loss")
    if wrt:
        arrays["cotangent"] = reshape(grad, frame.value_shape)
        results = [Result(arrays[name].shape, arrays[name].dtype.name) for name in wrt]
    else:
        results = [Result(frame.value_shape, request.dtypes[0])] * frame.value_count

    chunks = common_chunks(arrays.values())
    split = [axis for axis in range(-len(chunks), 0) if len(chunks[axis]) > 1]
    if any(axis in frame.axes or result.shape[axis] == 1 for axis in split for result in results):
        return Decline("a row, or a gradient's sum, lies across blocks")
    options = {name: value for name, value in arguments.items() if name not in arrays}
    call = _BlockCall(request, implementation, tuple(arrays), options, wrt)
    found = map_blocks(call, op.name, [rechunked(x, chunks) for x in arrays.values()], results)
    if wrt:
        return tuple(found)
    first, *others = [reshape(x, frame.result_shape) for x in found]
    return (first, *others) if others else first


@dataclass(frozen=True)
class _BlockCall:
    request: Request
    implementation: Implementation
    names: tuple[str, ...]
    options: Arguments
    wrt: Sequence[str] | None

    def __call__(self, *blocks: Array) -> Any:
        op, adapter = OPS[self.request.op], adapter_for(blocks[0])
        rest = dict(zip(self.names, map(adapter.accept, blocks), strict=True), **self.options)
        grad = rest.pop("cotangent", None)
        frame = op.frame(rest)
        likes = [rest[name] for name in self.wrt or op.data[:1] * frame.value_count]
        args = [rest.pop(name) for name in op.data]
        if self.wrt:
            args.insert(0, adapter.namespace.reshape(grad, frame.result_shape))
            rest["wrt"] = self.wrt

        outcome = self.implementation(*args, **rest)
        if isinstance(outcome, Decline):
            outcome = implement(self.request, _portable.engine)(*args, **rest)
        shapes = [x.shape if self.wrt else frame.result_shape for x in likes]
        is_tuple = bool(self.wrt) or len(likes) > 1
        check_answer(f"{op.name}: on a block, a backend", adapter, outcome, shapes, is_tuple)
        first, *others = [
            adapter.namespace.reshape(
                cast(adapter, x, adapter.dtype_name(like)),
                like.shape if self.wrt else frame.value_shape,
            )
            for x, like in zip(outcome if is_tuple else [outcome], likes, strict=True)
        ]
        return (first, *others) if others else first
