"""What the CPU that Numba compiles for can do."""

from numba.core.registry import cpu_target

# Querying Numba's target takes LLVM's lock, so it is done at import, while forks are held off.
TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
"""LLVM's triple, the CPU's name and its features."""
_FEATURES = {*TARGET[2].split(",")}
_IS_ARM = TARGET[0].startswith(("aarch64", "arm64"))

HAS_FMA = _IS_ARM or {"+avx", "+fma"} <= _FEATURES
HAS_WIDE_REGISTERS = "+avx512f" in _FEATURES
# On a CPU without these conversions, LLVM calls a library routine that Numba does not link.
CONVERTS_FLOAT16 = _IS_ARM or {"+avx", "+f16c"} <= _FEATURES
CONVERTS_BFLOAT16 = {"+avx512bf16", "+avx512vl"} <= _FEATURES
