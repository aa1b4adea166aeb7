"""Compiles a kernel with NVRTC, or loads it from the cache on disk. Neither needs a GPU."""

import os

from cuda.bindings import nvrtc

from arrayops_fused._disk_cache import CacheFile
from arrayops_fused._worker import load_in_worker
from arrayops_fused.cuda._calls import CudaError, checked
from arrayops_fused.cuda._source import header

# Every operation is rounded as IEEE 754 says, and only a formula's own fma is fused.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


def compile_source(source: str, architecture: str, *extra_options: str) -> tuple[bytes, str]:
    """The machine code for an architecture such as "sm_90", and the compiler's log."""
    text = (header("conversions") + source).encode()
    options = [each.encode() for each in (*_OPTIONS, f"-arch={architecture}", *extra_options)]
    program = checked(nvrtc.nvrtcCreateProgram, text, b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize, program))
        checked(nvrtc.nvrtcGetProgramLog, program, log)
        message = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise CudaError(f"NVRTC failed with {status.name}: {message}")
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize, program))
        checked(nvrtc.nvrtcGetCUBIN, program, cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return bytes(cubin), message


def cache_key(source: str, architecture: str) -> tuple[object, ...]:
    """Everything that the compiler's output depends on."""
    return (header("conversions"), source, architecture, _OPTIONS, checked(nvrtc.nvrtcVersion))


def cubin(source: str, architecture: str) -> bytes:
    folder = os.path.expanduser(os.environ.get("ARRAYOPS_CACHE_DIR") or "~/.cache/arrayops")
    file = CacheFile(folder, cache_key(source, architecture))
    if (code := file.read()) is None:
        code, _ = load_in_worker(compile_source, source, architecture)
        file.write(code)
    return code
