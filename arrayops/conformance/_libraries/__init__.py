"""The array libraries that the checks can drive. To add one, subclass `Library` and list it."""

from arrayops.conformance._libraries.cupy import CuPy
from arrayops.conformance._libraries.dask import Dask
from arrayops.conformance._libraries.jax import Jax, JittedJax
from arrayops.conformance._libraries.library import Function, Library, Native, Natives, NumPy
from arrayops.conformance._libraries.torch import CompiledTorch, Torch, TorchCuda

__all__ = ["Function", "Library", "Native", "Natives", "load_library"]

_LIBRARIES: dict[str, type[Library]] = {
    "numpy": NumPy,
    "torch": Torch,
    "torch.compile": CompiledTorch,
    "torch.cuda": TorchCuda,
    "cupy": CuPy,
    "jax": Jax,
    "jax.jit": JittedJax,
    "dask": Dask,
}


def load_library(name: str) -> Library:
    return _LIBRARIES.get(name, Library)(name)
