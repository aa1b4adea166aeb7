"""The adapter for Dask arrays. Loading this plugin does not import Dask."""

import sys
from importlib import import_module

from arrayops import Decline, hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver, require_version


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | Decline | None:
    if not issubclass(array_type, getattr(sys.modules.get("dask.array"), "Array", ())):
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_dask._adapter import ADAPTER

    return ADAPTER


@hookimpl
def arrayops_driver(name: str) -> Driver | Decline | None:
    if name != "dask":
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_dask._driver import DaskDriver

    return DaskDriver()


def _too_old() -> Decline | None:
    return require_version("Dask", import_module("dask").__version__, "2025.1")


def _describe() -> str | Decline:
    import dask.array

    return _too_old() or f"Dask {dask.__version__}, on the devices of its blocks"


capabilities = Capabilities(describe=_describe)
