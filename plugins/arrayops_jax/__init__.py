"""The adapter for JAX arrays. Loading this plugin does not import JAX."""

import sys

from arrayops import hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    jax = sys.modules.get("jax")
    if jax is None or not issubclass(array_type, (jax.Array, jax.core.Tracer)):
        return None
    from arrayops_jax._adapter import ADAPTER

    return ADAPTER


@hookimpl
def arrayops_driver(name: str) -> Driver | None:
    if name not in ("jax", "jax.jit"):
        return None
    from arrayops_jax._driver import JaxDriver

    return JaxDriver(is_jitted=name == "jax.jit")


def _describe() -> str:
    import jax

    return f"JAX {jax.__version__} on {', '.join(map(str, jax.devices()))}"


capabilities = Capabilities(describe=_describe)
