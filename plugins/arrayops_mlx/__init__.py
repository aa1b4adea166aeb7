"""The adapter for MLX arrays. Loading this plugin does not import MLX."""

import sys

from arrayops import hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    if not issubclass(array_type, getattr(sys.modules.get("mlx.core"), "array", ())):
        return None
    from arrayops_mlx._adapter import ADAPTER

    return ADAPTER


@hookimpl
def arrayops_driver(name: str) -> Driver | None:
    if name not in ("mlx", "mlx.compile"):
        return None
    from arrayops_mlx._driver import MlxDriver

    return MlxDriver(is_compiled=name == "mlx.compile")


def _describe() -> str:
    import mlx.core as mx

    return f"MLX {mx.__version__} on {mx.default_device().type.name}"


capabilities = Capabilities(describe=_describe)
