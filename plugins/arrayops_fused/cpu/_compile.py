"""Compiles a kernel with Numba, or loads it from Numba's cache on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from arrayops_fused.cpu._forks import holding_off_forks
from arrayops_fused.cpu._kernel import Kernel
from arrayops_fused.cpu._skeletons import emit

# Querying Numba's target takes LLVM's lock, so it is done at import, while forks are held off.
_TRIPLE, _CPU_NAME, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
HAS_WIDE_REGISTERS = "+avx512f" in _FEATURES.split(",")
# On a CPU without float16 conversions, LLVM calls a library routine that Numba does not link.
CONVERTS_FLOAT16 = _TRIPLE.startswith(("aarch64", "arm64")) or {"+avx", "+f16c"} <= {
    *_FEATURES.split(",")
}

_body: Callable[[int, int, int, int], None]


def _template(layout: int, addresses: int, numbers: int, scratch: int) -> None:
    _body(layout, addresses, numbers, scratch)  # noqa: F821  (each kernel binds its own)


def compiled(kernel: Kernel) -> Any:
    """The kernel as a C function of four pointers: layout, array addresses, scalars, scratch."""
    with holding_off_forks:
        return _compiled(kernel)


@lru_cache(maxsize=2048)
def _compiled(kernel: Kernel) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def body(typing: Any, layout: Any, addresses: Any, numbers: Any, scratch: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            _optimise_lightly(context.active_code_library)
            emit(builder, kernel, *args)

        return _of_words(4), generate

    # Numba's cache is keyed by function name. The name hashes everything that the code depends on,
    # so no stale kernel is loaded, and processes that race on one file write the same code.
    digest = hashlib.sha256(repr((kernel, _environment())).encode()).hexdigest()
    function = FunctionType(_template.__code__, {"_body": body, "__name__": __name__})
    function.__name__ = function.__qualname__ = f"kernel_{digest[:32]}"
    return c_function(function)


def _optimise_lightly(library: Any) -> None:
    """Replace Numba's three rounds of -O3 with a few cheap passes.

    Those rounds take half of the compile time and do not improve code that is already vectorised.
    If Numba renames these private methods, compiling only gets slower.
    """
    library._optimize_functions, library._optimize_final_module = _tidy, lambda: None


def _tidy(module: Any) -> None:
    passes = llvm.ModulePassManager()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    machine = llvm.Target.from_triple(module.triple).create_target_machine()
    passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))


def without_gil(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function of integers that releases the GIL while it runs."""
    jit = partial(numba.njit, nogil=True, no_cfunc_wrapper=True)
    result: Callable[..., None] = _through_cache(jit, function)
    return result


def c_function(function: Callable[..., None]) -> Any:
    """Compile a function of integers that native code can call at its `address`."""
    return _through_cache(numba.cfunc, function)


def _through_cache(jit: Callable[..., Any], function: Callable[..., None]) -> Any:
    signature = _of_words(function.__code__.co_argcount)
    try:
        return jit(signature, cache=True)(function)
    except Exception:  # The cache is damaged or read-only. Any other error recurs below.
        with suppress(OSError, RuntimeError):
            numba.njit(cache=True)(function).recompile()  # clears the entry, for the next process
        return jit(signature)(function)


def _of_words(count: int) -> Any:
    return numba.void(*[numba.int64] * count)


@cache
def _environment() -> tuple[str, ...]:
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    return (*sources, _TRIPLE, _CPU_NAME, _FEATURES)
