"""The adapter for MLX arrays. Loading this plugin does not import MLX."""

import sys
from importlib import import_module

from arrayops import Decline, hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver, require_version


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | Decline | None:
    if not issubclass(array_type, getattr(sys.modules.get("mlx.core"), "array", ())):
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_mlx._adapter import ADAPTER

    return ADAPTER


@hookimpl
def arrayops_driver(name: str) -> Driver | Decline | None:
    if name not in ("mlx", "mlx.compile"):
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_mlx._driver import MlxDriver

    return MlxDriver(is_compiled=name == "mlx.compile")


def _too_old() -> Decline | None:
    return require_version("MLX", import_module("mlx.core").__version__, "0.32")


def _describe() -> str | Decline:
    import mlx.core as mx

    return _too_old() or f"MLX {mx.__version__} on {mx.default_device().type.name}"


capabilities = Capabilities(describe=_describe)
