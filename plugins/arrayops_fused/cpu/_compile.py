"""Has Numba compile a kernel, or load it from Numba's cache on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from arrayops_fused.cpu._forks import holding_off_forks
from arrayops_fused.cpu._skeletons import Kernel, emit

_body: Callable[[int, int, int, int], None]


def _template(layout: int, addresses: int, numbers: int, scratch: int) -> None:
    _body(layout, addresses, numbers, scratch)  # noqa: F821  (each kernel binds its own)


def compiled(kernel: Kernel) -> Any:
    """A C function of four addresses: the layout, the arrays' addresses, the numbers, scratch."""
    with holding_off_forks:
        return _compiled(kernel)


@lru_cache(maxsize=2048)
def _compiled(kernel: Kernel) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def body(typing: Any, layout: Any, addresses: Any, numbers: Any, scratch: Any) -> Any:
        return _of_words(4), lambda context, builder, signature, args: emit(builder, kernel, *args)

    # Numba files a function under its name. A name made from all that the code depends on cannot
    # find a stale kernel, and processes that race on one file write the same thing.
    digest = hashlib.sha256(repr((kernel, _environment())).encode()).hexdigest()
    function = FunctionType(_template.__code__, {"_body": body, "__name__": __name__})
    function.__name__ = function.__qualname__ = f"kernel_{digest[:32]}"
    return _through_cache(numba.cfunc, function)


def without_gil(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function of integers."""
    jit = partial(numba.njit, nogil=True, no_cfunc_wrapper=True)
    result: Callable[..., None] = _through_cache(jit, function)
    return result


def _through_cache(jit: Callable[..., Any], function: Callable[..., None]) -> Any:
    signature = _of_words(function.__code__.co_argcount)
    try:
        return jit(signature, cache=True)(function)
    except Exception:  # the cache is damaged or cannot be written; any other error comes again
        with suppress(OSError, RuntimeError):
            numba.njit(cache=True)(function).recompile()  # clears the entry, for the next process
        return jit(signature)(function)


def _of_words(count: int) -> Any:
    return numba.void(*[numba.int64] * count)


@cache
def _environment() -> tuple[str, ...]:
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    return (*sources, *_hardware())


def _hardware() -> tuple[str, str, str]:
    """The triple, CPU name and features that Numba compiles for."""
    hardware: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
    return hardware


def converts_float16() -> bool:
    """Without instructions for that, LLVM calls a routine that Numba does not link."""
    triple, _, features = _hardware()
    return triple.startswith(("aarch64", "arm64")) or {"+avx", "+f16c"} <= set(features.split(","))
