"""Class labels: checks their range, and turns them into the positions that a formula takes."""

from collections.abc import Sequence

from arrayops._backends.adapter import Adapter
from arrayops._base.typing import Arguments, Array
from arrayops._definition.losses import IGNORED, OUT_OF_RANGE
from arrayops._runtime.precision import can_read

# Each function takes a loss's arrays, which start with its logits and its integer target.


def check_labels(adapter: Adapter, arrays: Sequence[Array], options: Arguments) -> None:
    """Refuse a label that is out of range, if the labels can be read."""
    labels, class_count = arrays[1], arrays[0].shape[options["axis"][0]]
    if isinstance(class_count, int) and class_count > OUT_OF_RANGE:
        raise ValueError(f"logits has {class_count} classes; labels serve {OUT_OF_RANGE} at most")
    if not can_read(adapter, labels) or _are_all_classes(adapter, labels, class_count):
        return
    with adapter.isolated(labels):
        positions = _positions(adapter, labels, class_count, options["ignore_index"])
        if adapter.namespace.any(is_outside := positions == OUT_OF_RANGE):
            raise ValueError(
                f"target has the label {int(labels[is_outside][0])}, out of range for "
                f"{class_count} classes; pass 0 to {class_count - 1}, or name it as ignore_index"
            )


def with_positions(adapter: Adapter, arrays: Sequence[Array], options: Arguments) -> list[Array]:
    """The arrays, with the labels in int32 and those that name no class marked."""
    logits, labels, *others = arrays
    class_count, ignore_index = logits.shape[options["axis"][0]], options["ignore_index"]
    if not can_read(adapter, labels) or adapter.memory_part.layout(labels) is None:
        return [logits, _positions(adapter, labels, class_count, ignore_index), *others]
    # Both ways below must give one layout, since a plan is made for it. On one axis, they do.
    xp, flat = adapter.namespace, adapter.namespace.reshape(labels, (-1,))
    may_be_ignored = ignore_index is not None and 0 <= ignore_index < class_count
    if not may_be_ignored and _are_all_classes(adapter, flat, class_count):
        positions = xp.astype(flat, adapter.dtype("int32"))
    else:
        positions = _positions(adapter, flat, class_count, ignore_index)
    return [logits, xp.reshape(positions, tuple(labels.shape)), *others]


def _positions(adapter: Adapter, labels: Array, count: int, ignore_index: int | None) -> Array:
    xp = adapter.namespace
    with adapter.isolated(labels):
        wide = xp.astype(labels, adapter.dtype("int64"))
        positions = xp.where((wide >= 0) & (wide < count), wide, xp.full_like(wide, OUT_OF_RANGE))
        limits = xp.iinfo(labels.dtype)
        if ignore_index is not None and limits.min <= ignore_index <= min(limits.max, 2**63 - 1):
            positions = xp.where(wide == ignore_index, xp.full_like(wide, IGNORED), positions)
        return xp.astype(positions, adapter.dtype("int32"))


def _are_all_classes(adapter: Adapter, labels: Array, count: int) -> bool:
    """A quick test. It takes only int64, since torch has no `min` of most unsigned dtypes."""
    xp = adapter.namespace
    if labels.dtype != adapter.dtype("int64"):
        return False
    return 0 in labels.shape or (int(xp.min(labels)) >= 0 and int(xp.max(labels)) < count)
