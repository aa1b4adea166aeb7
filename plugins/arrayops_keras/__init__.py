"""Lets Keras 3 models use arrayops. Loading this plugin does not import Keras."""

import sys
from collections.abc import Callable
from typing import Any

from arrayops import hookimpl
from arrayops.plugin import Adapter, Capabilities

__all__ = ["loss", "register"]


def register() -> None:
    """Register every op with Keras, so that a model that uses one can be saved and loaded.

    Call it before `model.save`, and before `keras.saving.load_model`.
    """
    from arrayops_keras._saving import register_ops

    register_ops()


def loss(op: Callable[..., Any], /, **options: Any) -> Any:
    """Make a Keras loss from one of ours. The model's output must be logits.

    Parameters
    ----------
    op : callable
        `cross_entropy`, `binary_cross_entropy_with_logits` or `sigmoid_focal_loss`.
    **options
        The op's keyword arguments, such as `label_smoothing`. Keras makes the reduction, so
        `reduction` takes its names, and `name` names the loss.

    Returns
    -------
    keras.Loss
        It can be saved with the model.
    """
    from arrayops_keras._loss import Loss, name_of

    register()
    return Loss(name_of(op), **options)


class _KerasAdapter(Adapter):
    def array_held_by(self, x: Any) -> Any:
        if isinstance(x, self.namespace.KerasTensor):
            raise TypeError(
                "a KerasTensor, which has no values; call the op inside a layer, as in "
                "keras.layers.Activation(op)(x)"
            )
        return x.value


@hookimpl
def arrayops_adapter(array_type: type) -> Adapter | None:
    keras = sys.modules.get("keras")
    kinds = tuple(getattr(keras, name, ()) for name in ("Variable", "KerasTensor"))
    return _KerasAdapter("keras", keras) if issubclass(array_type, kinds) else None


def _describe() -> str:
    from importlib.metadata import version  # importing Keras would load its backend

    return f"Keras {version('keras')}, on the devices of its backend"


capabilities = Capabilities(describe=_describe)
