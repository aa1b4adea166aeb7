"""The adapter for JAX arrays. Loading this plugin does not import JAX."""

import sys

from arrayops import hookimpl
from arrayops.plugin import Adapter, Capabilities


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    jax = sys.modules.get("jax")
    if jax is None or not issubclass(array_type, (jax.Array, jax.core.Tracer)):
        return None
    from arrayops_jax._adapter import ADAPTER

    return ADAPTER


def _describe() -> str:
    import jax

    return f"JAX {jax.__version__} on {', '.join(map(str, jax.devices()))}"


capabilities = Capabilities(describe=_describe)
