"""The adapter for JAX arrays. Loading this plugin does not import JAX."""

import sys
from importlib import import_module

from arrayops import Decline, hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver, require_version


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | Decline | None:
    kinds = (
        getattr(sys.modules.get("jax"), "Array", ()),
        getattr(sys.modules.get("jax.core"), "Tracer", ()),
    )
    if not issubclass(array_type, kinds):
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_jax._adapter import ADAPTER

    return ADAPTER


@hookimpl
def arrayops_driver(name: str) -> Driver | Decline | None:
    if name not in ("jax", "jax.jit"):
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_jax._driver import JaxDriver

    return JaxDriver(is_jitted=name == "jax.jit")


def _too_old() -> Decline | None:
    return require_version("JAX", import_module("jax").__version__, "0.6")


def _describe() -> str | Decline:
    import jax

    return _too_old() or f"JAX {jax.__version__} on {', '.join(map(str, jax.devices()))}"


capabilities = Capabilities(describe=_describe)
