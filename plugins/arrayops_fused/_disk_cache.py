"""Keeps compiled kernels on disk, one in each file, for both targets.

Neither LLVM nor the CUDA driver checks the machine code that it loads. So a file starts with a
checksum of its key and its code, and one that is damaged or has another kernel's code is not used.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = 32


class CacheFile:
    def __init__(self, folder: str, key: object) -> None:
        """The `repr` of `key` must hold everything that the code depends on."""
        self._key = hashlib.sha256(repr(key).encode()).digest()
        self._path = Path(folder, f"kernel_{self._key.hex()[:32]}.bin")

    def read(self) -> bytes | None:
        with suppress(OSError):
            stored = self._path.read_bytes()
            code = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == self._checksum(code):
                return code
        return None

    def write(self, code: bytes) -> None:
        """Other processes see the whole file or none. A full or read-only disk is no error."""
        draft = self._path.with_suffix(f".{os.urandom(8).hex()}.tmp")
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(self._checksum(code) + code)
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._key + code).digest()
