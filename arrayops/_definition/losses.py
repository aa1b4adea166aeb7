"""The families of losses: a term for each entry or row, and then their sum or mean.

The terms stay in the working dtype, so the result is rounded once and no 16-bit sum overflows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from arrayops._backends.adapter import Adapter, reshape
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import Arguments, Array, Shape
from arrayops._base.shapes import check_fit, collapsed
from arrayops._definition.op import Frame, Op
from arrayops._definition.options import axes
from arrayops._definition.rowwise import Rowwise
from arrayops._formula.primitives import Engine, Formula, Job, Math, Numbers, Result, row_total
from arrayops._site import Site
from arrayops._tape import convert

IGNORED, OUT_OF_RANGE = 2**31 - 1, 2**31 - 2
"""What a formula sees in place of a label that is no position along the row."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Loss(Op):
    """A loss with a term for each entry of its logits."""

    data: tuple[str, ...] = ("logits",)

    def check(self, arguments: Arguments, dtype: str) -> None:
        self._check_shapes(arguments, dtype)
        arguments["reduced_ndim"] = arguments["logits"].ndim  # less any axes that a vmap adds

    def _check_shapes(self, arguments: Arguments, dtype: str) -> None:
        # Logits of (n, 1) with a target of (n,) would silently give the mean of n² terms.
        check_fit(self.shapes_in(arguments), tuple(arguments["logits"].shape))

    def frame(self, arguments: Arguments) -> Frame:
        frame = super().frame(arguments)
        reduction, ndim = frame.options.pop("reduction"), frame.options.pop("reduced_ndim")
        if reduction == "none":
            return frame
        return frame._replace(result_shape=frame.shape[: len(frame.shape) - ndim])

    def evaluate(self, engine: Engine, *data: Array, **rest: Any) -> Any:
        if rest["reduction"] == "none":
            return super().evaluate(engine, *data, **rest)
        site = self.site(engine, data, rest)
        (terms,) = site.values(site.working_dtype)
        return site.as_result(_reduce(site, terms, self._divisor(site), site.dtype))

    def pull_back(
        self, engine: Engine, grad: Array, *data: Array, wrt: Sequence[str], **rest: Any
    ) -> tuple[Array, ...]:
        if rest["reduction"] == "none":
            return super().pull_back(engine, grad, *data, wrt=wrt, **rest)
        site = self.site(engine, data, rest)
        divisor = self._divisor(site)
        grad = reshape(site.adapter, grad, collapsed(site.frame.shape, _reduced_axes(site)))
        if rest["reduction"] == "mean":
            grad = _run(site, _per_term, {"total": grad, "divisor": divisor}, site.working_dtype)
        return site.gradients(grad, wrt, **self._rule_operands(site, divisor, wrt))

    def push_forward(
        self, engine: Engine, tangents: Mapping[str, Array], *data: Array, **rest: Any
    ) -> Array:
        if rest["reduction"] == "none":
            return super().push_forward(engine, tangents, *data, **rest)
        site = self.site(engine, data, rest)
        divisor = self._divisor(site)
        extra = self._rule_operands(site, divisor, list(tangents))
        terms = site.tangent(tangents, site.working_dtype, **extra)
        return site.as_result(_reduce(site, terms, divisor, site.dtype))

    def _divisor(self, site: Site) -> Array | None:
        """What a mean divides by, if that is not the number of terms."""
        return None

    def _rule_operands(self, site: Site, divisor: Array | None, wrt: Sequence[str]) -> Arguments:
        return {}


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassLoss(Loss, Rowwise):
    """A loss with a term for each row of logits. `target` has a label for each, or is like them."""

    label_weight: Formula
    """Each row's part of a mean's divisor, if the target is labels."""

    def _check_shapes(self, arguments: Arguments, dtype: str) -> None:
        logits, target = arguments["logits"], arguments["target"]
        shape, given = tuple(logits.shape), arguments["axis"]
        row = axes(given, len(shape))
        rows = tuple(n for axis, n in enumerate(shape, -len(shape)) if axis not in row)
        has_labels, own = _has_labels(arguments), tuple(getattr(target, "shape", ()))
        if has_labels and len(row) != 1:
            raise ValueError(f"axis {given} names {len(row)} axes of the logits; labels need one")
        if own != (rows if has_labels else shape):
            raise ValueError(
                f"target has shape {own} and holds {'' if has_labels else 'no '}integers; pass "
                f"integer labels of shape {rows}, or floating-point probabilities of shape {shape}"
            )
        others = arguments | {"target": None}
        Rowwise.check(self, others, dtype)
        arguments["axis"] = others["axis"]
        if not has_labels and arguments["ignore_index"] is not None:
            raise ValueError("ignore_index needs integer labels; leave it away with probabilities")

    def check_values(self, arguments: Arguments) -> None:
        if _has_labels(arguments):
            class_count = arguments["logits"].shape[arguments["axis"][0]]
            _check_labels(arguments["target"], class_count, arguments["ignore_index"])

    def align(self, arguments: Arguments) -> dict[str, Shape]:
        shapes = super().align(arguments)
        if "target" in shapes and arguments["target"].ndim < len(shapes["logits"]):
            own = tuple(arguments["target"].shape)
            split = len(own) + 1 + arguments["axis"][0]
            shapes["target"] = (*own[:split], 1, *own[split:])
        return shapes

    def site(self, engine: Engine, data: Sequence[Array], rest: Arguments) -> Site:
        rest = rest | {"has_labels": _has_labels(rest)}
        ignore_index, smoothing = rest.pop("ignore_index"), rest["label_smoothing"]
        rest["label_smoothing"] = Numbers((1 - smoothing, smoothing))
        if rest["has_labels"]:
            class_count = data[0].shape[rest["axis"][0]]
            rest["target"] = convert(_positions, rest["target"], class_count, ignore_index)
        return super().site(engine, data, rest)

    def _divisor(self, site: Site) -> Array | None:
        if site.arguments["reduction"] != "mean" or not site.arguments["has_labels"]:
            return None
        result = Result(site.frame.value_shape, site.working_dtype)
        (weights,) = site.run(self.label_weight, {}, (result,))
        return _run(site, row_total, {"terms": weights}, site.working_dtype)

    def _rule_operands(self, site: Site, divisor: Array | None, wrt: Sequence[str]) -> Arguments:
        if divisor is None or "weight" not in wrt:
            return {}
        (terms,) = site.values(site.working_dtype)
        return {"mean": _reduce(site, terms, divisor, site.working_dtype)}


# Labels


def _has_labels(arguments: Arguments) -> bool:
    target = arguments["target"]
    return type(target) is not float and adapter_for(target).dtype_name(target) == "integer"


def _positions(labels: Array, class_count: int, ignore_index: int | None) -> Array:
    adapter = adapter_for(labels)
    xp = adapter.namespace
    may_be_ignored = ignore_index is not None and 0 <= ignore_index < class_count
    if not may_be_ignored and _are_all_classes(adapter, labels, class_count):
        return xp.astype(labels, adapter.dtype("int32"))
    with adapter.isolated(labels):
        wide = xp.astype(labels, adapter.dtype("int64"))
        is_inside = (wide >= 0) & (wide < class_count)
        positions = xp.where(is_inside, wide, xp.full_like(wide, OUT_OF_RANGE))
        limits = xp.iinfo(labels.dtype)
        if ignore_index is not None and limits.min <= ignore_index <= min(limits.max, 2**63 - 1):
            positions = xp.where(wide == ignore_index, xp.full_like(wide, IGNORED), positions)
        return xp.astype(positions, adapter.dtype("int32"))


def _are_all_classes(adapter: Adapter, labels: Array, class_count: int) -> bool:
    """Whether that can be seen at a glance. torch has no `min` of most unsigned dtypes."""
    xp = adapter.namespace
    if not _is_at_hand(adapter, labels) or labels.dtype != adapter.dtype("int64"):
        return False
    return 0 in labels.shape or (int(xp.min(labels)) >= 0 and int(xp.max(labels)) < class_count)


def _check_labels(labels: Array, class_count: int, ignore_index: int | None) -> None:
    if class_count > OUT_OF_RANGE:
        raise ValueError(f"logits has {class_count} classes; labels serve {OUT_OF_RANGE} at most")
    adapter = adapter_for(labels)
    if _are_all_classes(adapter, labels, class_count) or not _is_at_hand(adapter, labels):
        return
    is_outside = _positions(labels, class_count, ignore_index) == OUT_OF_RANGE
    if adapter.namespace.any(is_outside):
        raise ValueError(
            f"target has the label {int(labels[is_outside][0])}, out of range for {class_count} "
            f"classes; pass 0 to {class_count - 1}, or name it as ignore_index"
        )


def _is_at_hand(adapter: Adapter, x: Array) -> bool:
    """Whether looking at the values would neither wait for a device nor break a trace."""
    is_on_host = "cpu" in adapter.device(x).lower() and not adapter._is_lazy
    return is_on_host and not adapter.is_traced([x]) and not adapter.is_recording([x])


# Reductions


def _reduced_axes(site: Site) -> tuple[int, ...]:
    return tuple(range(-site.arguments["reduced_ndim"], 0))


def _reduce(site: Site, terms: Array, divisor: Array | None, dtype: str) -> Array:
    if site.arguments["reduction"] == "sum":
        return _run(site, row_total, {"terms": terms}, dtype)
    return _run(site, _mean, {"terms": terms, "divisor": divisor}, dtype)


def _run(site: Site, formula: Formula, operands: Arguments, dtype: str) -> Array:
    """A job whose row is all the terms."""
    shape, row = site.frame.value_shape, _reduced_axes(site)
    arrays = {name: array for name, array in operands.items() if array is not None}
    result = Result(collapsed(shape, row), dtype)
    return site.submit(Job(formula, arrays, {}, {}, shape, row, site.working_dtype, (result,)))[0]


def _per_term(xp: Math, total: Array, divisor: Array | None = None) -> tuple[Array]:
    """total / divisor, which is 0 if there is nothing to take the mean of."""
    divisor = xp.row_size if divisor is None else divisor
    is_empty = divisor == 0.0
    return (xp.where(is_empty & ~xp.isnan(total), 0.0, total / xp.where(is_empty, 1.0, divisor)),)


def _mean(xp: Math, terms: Array, divisor: Array | None = None) -> tuple[Array]:
    # The sum may overflow where the mean does not, and dividing first may underflow.
    total, shrunk = xp.row_sum(terms), xp.row_sum(terms * 2.0**-40)
    fits = xp.isfinite(total)
    (mean,) = _per_term(xp, xp.where(fits, total, shrunk), divisor)
    return (mean * xp.where(fits, 1.0, 2.0**40),)
