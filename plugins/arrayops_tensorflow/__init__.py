"""The adapter for TensorFlow's tensors. Loading this plugin does not import TensorFlow."""

import sys

from arrayops import hookimpl
from arrayops.plugin import Adapter, Capabilities, Driver


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    tf = sys.modules.get("tensorflow")
    if not hasattr(tf, "Tensor"):
        return None
    from arrayops_tensorflow._adapter import ADAPTER, ARRAY_TYPES

    return ADAPTER if issubclass(array_type, ARRAY_TYPES) else None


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
