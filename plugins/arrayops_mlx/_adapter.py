"""What arrayops needs to know about MLX."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import mlx.core as mx

from arrayops.plugin import Adapter, Differentiable
from arrayops_mlx._autodiff import apply_op, where


class MlxAdapter(Adapter):
    # On the CPU, its float32 exp is off by 60 ULPs, and is 0 at -88 and infinite at 88.5. Its
    # sums add their terms one after another.
    inaccurate_functions = ("exp", "sum")

    def device(self, x: Any) -> str:
        return str(mx.default_device().type.name)  # every device can use every array

    def is_writable(self, x: Any) -> bool:
        return False

    def dtype_name(self, x: Any) -> str:
        name = str(x.dtype).removeprefix("mlx.core.")
        return "integer" if name.startswith(("int", "uint")) else name

    @contextmanager
    def isolated(self, like: Any) -> Iterator[None]:
        with _able_to_hold(like.dtype), super().isolated(like):
            yield

    def is_recording(self, arrays: Sequence[Any]) -> bool:
        return True  # MLX does not say whether a transformation is following an array

    def differentiate(self, op: Differentiable, arrays: Sequence[Any]) -> Any:
        return apply_op(op, arrays)


def _able_to_hold(dtype: Any) -> Any:
    """Only the CPU has float64."""
    return mx.stream(mx.cpu) if dtype == mx.float64 else nullcontext()


def _astype(x: Any, dtype: Any, copy: bool = True) -> Any:
    with _able_to_hold(dtype):
        return x.astype(dtype)


def _full(shape: Sequence[int], value: float, dtype: Any) -> Any:
    with _able_to_hold(dtype):
        return mx.full(shape, value, dtype)


_FUNCTIONS = vars(mx) | {"astype": _astype, "full": _full, "where": where}
ADAPTER = MlxAdapter("mlx", SimpleNamespace(**_FUNCTIONS))
