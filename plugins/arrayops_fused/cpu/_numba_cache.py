"""Keeps Numba's compiled code on disk. It uses private names of Numba, so it may not load."""

import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from arrayops_fused._disk_cache import CacheFile
from arrayops_fused.cpu._target import TARGET


class CheckedCache(caching.FunctionCache):  # type: ignore[misc]
    """Uses Numba's folder but our own files, since Numba would run the code in a damaged one."""

    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function)
        self._rebuild, self._reduce = self._impl.rebuild, self._impl.reduce
        self._dumps = serialize.dumps
        self._file = CacheFile(self.cache_path, (function.__name__, _environment()))

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        stored = self._file.read()
        return self._rebuild(context, pickle.loads(stored)) if stored else None

    def save_overload(self, signature: Any, result: Any) -> None:
        self._file.write(self._dumps(self._reduce(result)))


@cache
def _environment() -> tuple[str, ...]:
    """All that compiled code depends on, beside the function's name."""
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    return (*sources, *TARGET, numba.__version__, sys.version)
