"""The adapter for Dask arrays. Loading this plugin does not import Dask."""

import sys

from arrayops import hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    if not issubclass(array_type, getattr(sys.modules.get("dask.array"), "Array", ())):
        return None
    from arrayops_dask._adapter import ADAPTER

    return ADAPTER


@hookimpl
def arrayops_driver(name: str) -> Driver | None:
    if name != "dask":
        return None
    from arrayops_dask._driver import DaskDriver

    return DaskDriver()


def _describe() -> str:
    import dask.array

    return f"Dask {dask.__version__}, on the devices of its blocks"


capabilities = Capabilities(describe=_describe)
