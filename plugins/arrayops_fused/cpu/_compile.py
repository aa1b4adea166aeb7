"""Compiles a kernel with Numba, or loads it from the cache on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import FunctionType, SimpleNamespace
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core import ccallback
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from arrayops_fused._worker import load_in_worker
from arrayops_fused.cpu._kernel import Kernel
from arrayops_fused.cpu._skeletons import emit

_body: Callable[[int, int, int, int], None]


def _template(layout: int, addresses: int, numbers: int, scratch: int) -> None:
    _body(layout, addresses, numbers, scratch)  # noqa: F821  (each kernel binds its own)


@lru_cache(maxsize=2048)
def compiled(kernel: Kernel) -> Any:
    """The kernel as a C function of four pointers: layout, array addresses, scalars, scratch."""
    return run_compiler(_compiled, kernel)


def run_compiler(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that compiles. One runs at a time, so a cached one compiles only once."""
    return load_in_worker(global_compiler_lock(function), *args)


@lru_cache(maxsize=2048)
def _compiled(kernel: Kernel) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def body(typing: Any, layout: Any, addresses: Any, numbers: Any, scratch: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            _optimise_lightly(getattr(context, "active_code_library", SimpleNamespace()))
            emit(builder, kernel, *args)

        return _of_words(4), generate

    # The name is the kernel's key in the cache, and its symbol in the process.
    digest = hashlib.sha256(repr(kernel).encode()).hexdigest()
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
    result = numba.njit(nogil=True, no_cfunc_wrapper=True)(function)
    _give_cache(result, function)
    result.compile(_of_words(function.__code__.co_argcount))
    result.disable_compile()
    return result  # type: ignore[no-any-return]


def c_function(function: Callable[..., Any], returns: Any = numba.void) -> Any:
    """Compile a function of integers that native code can call at its `address`."""
    signature = _of_words(function.__code__.co_argcount)
    result = ccallback.CFunc(function, (signature.args, returns), {}, {})
    _give_cache(result, function)
    result.compile()
    return result


def _give_cache(compiler: Any, function: Callable[..., None]) -> None:
    # Numba may have renamed a private name, or find no folder that it can write to.
    with suppress(ImportError, AttributeError, RuntimeError):
        from arrayops_fused.cpu._numba_cache import CheckedCache

        compiler._cache = CheckedCache(function)


def _of_words(count: int) -> Any:
    return numba.void(*[numba.int64] * count)
