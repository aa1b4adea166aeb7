"""The adapter for TensorFlow's tensors. Loading this plugin does not import TensorFlow."""

import sys

from arrayops import hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver

_KINDS = ("Tensor", "Variable", "IndexedSlices", "SparseTensor", "RaggedTensor")


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    tf = sys.modules.get("tensorflow")
    kinds = tuple(getattr(tf, name, ()) for name in _KINDS)
    if not (issubclass(array_type, kinds) or array_type.__module__.startswith(f"{__name__}.")):
        return None
    from arrayops_tensorflow._adapter import ADAPTER

    return ADAPTER


@hookimpl
def arrayops_driver(name: str) -> Driver | None:
    if name not in ("tensorflow", "tensorflow.function", "tensorflow.xla"):
        return None
    from arrayops_tensorflow._driver import TensorFlowDriver

    return TensorFlowDriver(compiler=name.partition(".")[2])


def _describe() -> str:
    import tensorflow as tf

    kinds = {device.device_type.lower() for device in tf.config.get_visible_devices()}
    return f"TensorFlow {tf.__version__} on {', '.join(sorted(kinds))}"


capabilities = Capabilities(describe=_describe)
