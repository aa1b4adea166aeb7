"""Class labels: checks their range, and converts those that a formula cannot take as they are."""

from collections.abc import Sequence

from arrayops._backends.adapter import Adapter
from arrayops._base.typing import Arguments, Array
from arrayops._definition.losses import ignored_label
from arrayops._runtime.precision import can_read

MOST_CLASSES = 2**31 - 2
_NO_CLASS = -(2**30)

# Each function takes a loss's arrays, which start with its logits and its integer target.


def check_labels(adapter: Adapter, arrays: Sequence[Array], options: Arguments) -> None:
    """Refuse a label that is out of range, if the labels can be read."""
    labels, class_count = arrays[1], arrays[0].shape[options["axis"][0]]
    if isinstance(class_count, int) and class_count > MOST_CLASSES:
        raise ValueError(f"logits has {class_count} classes; labels serve {MOST_CLASSES} at most")
    if not can_read(adapter, labels):
        return
    xp, ignore_index = adapter.namespace, options["ignore_index"]
    with adapter.isolated(labels):
        plain = with_plain_labels(adapter, arrays, options)[1]
        is_outside = (plain < 0) | (plain >= class_count)
        if ignore_index is not None:
            is_outside &= plain != int(ignored_label(ignore_index))
        if xp.any(is_outside):
            raise ValueError(
                f"target has the label {int(labels[is_outside][0])}, out of range for "
                f"{class_count} classes; pass 0 to {class_count - 1}, or name it as ignore_index"
            )


def are_plain(adapter: Adapter, labels: Array, ignore_index: int | None) -> bool:
    """Whether a formula takes these labels as they are."""
    is_wide = labels.dtype in (adapter.dtype("int32"), adapter.dtype("int64"))
    return is_wide and ignore_index in (None, ignored_label(ignore_index))


def with_plain_labels(
    adapter: Adapter, arrays: Sequence[Array], options: Arguments
) -> Sequence[Array]:
    logits, labels, *others = arrays
    xp, ignore_index = adapter.namespace, options["ignore_index"]
    if are_plain(adapter, labels, ignore_index):
        return arrays
    with adapter.isolated(labels):
        wide = xp.astype(labels, adapter.dtype("int64"))  # the largest unsigned ones turn negative
        plain, limits = (
            xp.where(wide < 0, xp.full_like(wide, _NO_CLASS), wide),
            xp.iinfo(labels.dtype),
        )
        if ignore_index is not None and limits.min <= ignore_index <= min(limits.max, 2**63 - 1):
            ignored = xp.full_like(wide, int(ignored_label(ignore_index)))
            plain = xp.where(wide == ignore_index, ignored, plain)
    return [logits, plain, *others]
