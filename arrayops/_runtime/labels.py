"""Class labels: checks their range, and converts those that a formula cannot take as they are."""

from arrayops._backends.adapter import Adapter
from arrayops._base.typing import Array
from arrayops._definition.losses import ignored_label
from arrayops._runtime.precision import can_read

MOST_CLASSES = 2**31 - 2
_NO_CLASS = -(2**30)


def check_labels(
    adapter: Adapter, labels: Array, class_count: int, ignore_index: int | None
) -> None:
    """Refuse a label that is out of range, if the labels can be read."""
    if isinstance(class_count, int) and class_count > MOST_CLASSES:
        raise ValueError(f"there are {class_count} classes; labels serve {MOST_CLASSES} at most")
    if not can_read(adapter, labels):
        return
    with adapter.isolated(labels):
        plain = as_plain(adapter, labels, ignore_index)
        is_outside = (plain < 0) | (plain >= class_count)
        if ignore_index is not None:
            is_outside &= plain != int(ignored_label(ignore_index))
        if adapter.core_xp.any(is_outside):
            raise ValueError(
                f"target has the label {int(labels[is_outside][0])}, out of range for "
                f"{class_count} classes; pass 0 to {class_count - 1}, or name it as ignore_index"
            )


def are_plain(adapter: Adapter, labels: Array, ignore_index: int | None) -> bool:
    """Whether a formula takes these labels as they are."""
    is_wide = labels.dtype in (adapter.dtype("int32"), adapter.dtype("int64"))
    return is_wide and ignore_index in (None, ignored_label(ignore_index))


def as_plain(adapter: Adapter, labels: Array, ignore_index: int | None) -> Array:
    xp = adapter.core_xp
    if are_plain(adapter, labels, ignore_index):
        return labels
    with adapter.isolated(labels):
        wide = xp.astype(labels, adapter.dtype("int64"))  # the largest unsigned ones turn negative
        plain, limits = (
            xp.where(wide < 0, xp.full_like(wide, _NO_CLASS), wide),
            xp.iinfo(labels.dtype),
        )
        if ignore_index is not None and limits.min <= ignore_index <= min(limits.max, 2**63 - 1):
            ignored = xp.full_like(wide, int(ignored_label(ignore_index)))
            plain = xp.where(wide == ignore_index, ignored, plain)
    return plain
