"""One of our losses in the form that `model.compile` takes."""

import inspect
from typing import Any

import keras
import numpy as np

import arrayops

_LOSSES = ("cross_entropy", "binary_cross_entropy_with_logits", "sigmoid_focal_loss")


def name_of(op: Any) -> str:
    name = getattr(op, "__name__", None)
    return name if name in _LOSSES and getattr(arrayops, name) is op else repr(op)


class Loss(keras.Loss):  # type: ignore[misc]
    def __init__(
        self,
        op: str,
        name: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
        **options: Any,
    ) -> None:
        if op not in _LOSSES:
            raise TypeError(f"loss: op is {op}; pass arrayops' {', '.join(_LOSSES)}")
        inspect.signature(getattr(arrayops, op)).bind(None, None, **options)
        super().__init__(name=name or op, reduction=reduction, dtype=dtype)
        # Arrays, such as class weights, become lists, which a saved model can hold.
        self._op, self._options = op, {k: np.asarray(x).tolist() for k, x in options.items()}

    def call(self, y_true: Any, y_pred: Any) -> Any:
        ops, op = keras.ops, getattr(arrayops, self._op)
        if self._op != "cross_entropy":
            if len(y_true.shape) == len(y_pred.shape) - 1:
                y_true = ops.expand_dims(y_true, -1)
            terms = op(y_pred, y_true, reduction="none", **self._options)
            return ops.mean(terms, axis=-1) if len(terms.shape) > 1 else terms
        # Keras has made the labels floats, so only their shape tells them from probabilities.
        axis = self._options.get("axis", -1)
        is_like_logits = isinstance(axis, int) and len(y_true.shape) == len(y_pred.shape)
        if is_like_logits and y_true.shape[axis] == 1 != y_pred.shape[axis]:
            y_true = ops.squeeze(y_true, axis)
        if len(y_true.shape) < len(y_pred.shape):
            y_true = ops.cast(y_true, "int32")
        options = self._options | {"axis": tuple(axis) if isinstance(axis, list) else axis}
        return op(y_pred, y_true, reduction="none", **options)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "op": self._op, **self._options}
