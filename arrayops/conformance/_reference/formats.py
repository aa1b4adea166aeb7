"""The four floating-point formats, and exact rounding to each."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class Format:
    """A binary format whose normal numbers lie in [2**min_exponent, 2**max_exponent)."""

    name: str
    precision: int
    min_exponent: int
    max_exponent: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(ml_dtypes.bfloat16 if self.name == "bfloat16" else self.name)

    @property
    def is_half(self) -> bool:
        return self.dtype.itemsize == 2

    @property
    def working(self) -> "Format":
        """The format that an op computes in."""
        return FLOAT32 if self.is_half else self

    @property
    def epsilon(self) -> float:
        """The spacing of the numbers in [1, 2)."""
        return 2.0 ** (1 - self.precision)

    @property
    def tiny(self) -> float:
        """The smallest normal number."""
        return 2.0**self.min_exponent

    @property
    def safe_minimum(self) -> float:
        """The smallest sum in which any subnormal term is less than half an ULP."""
        return self.tiny * 2 / self.epsilon

    @property
    def largest(self) -> float:
        return (2 - self.epsilon) * 2.0 ** (self.max_exponent - 1)

    def round(self, values: npt.ArrayLike) -> Array:
        """Round to nearest, ties to even. A plain cast may round twice, by way of float32."""
        with np.errstate(all="ignore"):
            wide = np.asarray(values).astype(np.float64)
            last_bit = np.maximum(np.frexp(wide)[1] - 1, self.min_exponent) + 1 - self.precision
            rounded = np.ldexp(np.rint(np.ldexp(wide, -last_bit)), last_bit)
            return np.asarray(rounded).astype(self.dtype)

    def every_value(self) -> Array:
        """All 65,536 bit patterns of a 16-bit format."""
        return np.arange(2**16, dtype=np.uint16).view(self.dtype)


FLOAT64 = Format("float64", 53, -1022, 1024)
FLOAT32 = Format("float32", 24, -126, 128)
FLOAT16 = Format("float16", 11, -14, 16)
BFLOAT16 = Format("bfloat16", 8, -126, 128)
FORMATS = {each.name: each for each in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)}


def is_float_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in FORMATS
