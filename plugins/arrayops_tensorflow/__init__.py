"""The adapter for TensorFlow's tensors. Loading this plugin does not import TensorFlow."""

import sys
from importlib import import_module

from arrayops import Decline, hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver, require_version

_KINDS = ("Tensor", "Variable", "IndexedSlices", "SparseTensor", "RaggedTensor")


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | Decline | None:
    tf = sys.modules.get("tensorflow")
    kinds = tuple(getattr(tf, name, ()) for name in _KINDS)
    if not (issubclass(array_type, kinds) or array_type.__module__.startswith(f"{__name__}.")):
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_tensorflow._adapter import ADAPTER

    return ADAPTER


@hookimpl
def arrayops_driver(name: str) -> Driver | Decline | None:
    if name not in ("tensorflow", "tensorflow.function", "tensorflow.xla"):
        return None
    if refusal := _too_old():
        return refusal
    from arrayops_tensorflow._driver import TensorFlowDriver

    return TensorFlowDriver(compiler=name.partition(".")[2])


def _too_old() -> Decline | None:
    return require_version("TensorFlow", import_module("tensorflow").__version__, "2.22")


def _describe() -> str | Decline:
    import tensorflow as tf

    kinds = {device.device_type.lower() for device in tf.config.get_visible_devices()}
    return _too_old() or f"TensorFlow {tf.__version__} on {', '.join(sorted(kinds))}"


capabilities = Capabilities(describe=_describe)
