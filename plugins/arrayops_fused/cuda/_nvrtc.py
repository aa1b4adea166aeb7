"""Compiles a kernel with NVRTC, or loads it from the cache on disk. Neither needs a GPU."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from cuda.bindings import nvrtc

from arrayops_fused.cuda._calls import checked
from arrayops_fused.cuda._failures import CudaError
from arrayops_fused.cuda._source import header

# Every operation is rounded as IEEE 754 says, and only a formula's own fma is fused.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_DIGEST_BYTES = 32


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


def cubin(source: str, architecture: str) -> bytes:
    key = (header("conversions"), source, architecture, _OPTIONS, checked(nvrtc.nvrtcVersion))
    folder = Path(os.path.expanduser(os.environ.get("ARRAYOPS_CACHE_DIR") or "~/.cache/arrayops"))
    path = folder / f"{_digest(repr(key).encode()).hex()}.cubin"
    # The driver does not validate a cubin, so each file starts with a checksum of its contents.
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    code, _ = compile_source(source, architecture)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(_digest(code) + code)
        os.replace(file.name, path)
    return code


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
