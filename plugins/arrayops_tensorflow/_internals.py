"""The private parts of TensorFlow that we use.

`tf.custom_gradient` takes no rule for forward mode, and no public function says whether a tape or
a forward accumulator is watching a tensor.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tensorflow.python.eager import forwardprop_util, record

unrecorded = record.stop_recording


def is_on_tape(tensors: Sequence[Any]) -> bool:
    return bool(record.could_possibly_record() and record.should_record_backprop(tensors))


def has_tangent(tensors: Sequence[Any]) -> bool:
    return bool(record.could_possibly_record() and forwardprop_util.pack_tangents(tensors).tangents)


def record_rules(
    result: Any, tensors: Sequence[Any], backward: Callable[..., Any], forward: Callable[..., Any]
) -> None:
    """Tell the tapes and accumulators how a result that they did not see depends on tensors.

    `backward` takes the cotangent, and gives a list of gradients. `forward` takes the tangents,
    with None for a tensor that has none, and gives the result's.
    """
    real = forwardprop_util.pack_tangents(tensors).tangents

    def tangent(*tangents: Any) -> list[Any]:
        # TensorFlow passes zeros for the others, which would turn an infinity into NaN.
        return [forward(*[v if any(v is each for each in real) else None for v in tangents])]

    record.record_operation("arrayops", [result], tensors, backward, tangent)
