"""An op with its arguments in hand, and how its value and derivatives become jobs."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from arrayops._backends.adapter import cast, reshape
from arrayops._backends.hooks import Decline
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import WORKING_DTYPE, Arguments, Array, Shape
from arrayops._formula.primitives import Engine, Formula, Job, Math, Numbers, Result

if TYPE_CHECKING:
    from arrayops._definition.op import Op


class Declined(Exception):
    """Carries an engine's `Decline` out of an op, which may be several jobs."""


class Site:
    def __init__(self, op: "Op", engine: Engine, arguments: Arguments) -> None:
        self.op, self.arguments, self._engine = op, arguments, engine
        self.adapter = adapter_for(arguments[op.data[0]])
        self.dtype = self.adapter.dtype_name(arguments[op.data[0]])
        self.working_dtype = WORKING_DTYPE[self.dtype]
        self.frame = op.frame(arguments)

    def values(self, dtype: str) -> Sequence[Array]:
        """The formula's values, in the frame's `value_shape`."""
        results = (Result(self.frame.value_shape, dtype),) * self.frame.value_count
        is_plain = len(results) == 1 and all(self.arguments[p] is None for p in self.op.parameters)
        return self.run(_Value(self.op), {}, results, self.op.merge if is_plain else None)

    def gradients(self, cotangent: Array, wrt: Sequence[str], **extra: Array) -> tuple[Array, ...]:
        """One for each name in `wrt`. The cotangent broadcasts to the frame's `value_shape`."""
        adapter, views = self.adapter, self._views_of(wrt)
        sources = [source for source, _ in views.values()]
        dtypes = {source: adapter.dtype_name(self.arguments[source]) for source in wrt}
        # An argument that is viewed twice gets two contributions, and is rounded after their sum.
        results = tuple(
            Result(shape, dtypes[source] if sources.count(source) == 1 else self.working_dtype)
            for source, shape in views.values()
        )
        parts = self.run(_Vjp(self.op, tuple(views)), {"cotangent": cotangent} | extra, results)
        gradients: dict[str, Array] = {}
        for source, part in zip(sources, parts, strict=True):
            part = reshape(adapter, part, tuple(self.arguments[source].shape))
            if source in gradients:
                with adapter.isolated(part):
                    part = cast(
                        adapter, adapter.namespace.add(gradients[source], part), dtypes[source]
                    )
            gradients[source] = part
        return tuple(gradients[source] for source in wrt)

    def tangent(self, tangents: Mapping[str, Array], dtype: str, **extra: Array) -> Array:
        """The first value's, in the frame's `value_shape`."""
        views = self._views_of(tangents)
        operands = {
            f"d_{name}": reshape(self.adapter, tangents[source], shape)
            for name, (source, shape) in views.items()
        }
        result = Result(self.frame.value_shape, dtype)
        return self.run(_Jvp(self.op, tuple(views)), operands | extra, (result,))[0]

    def as_result(self, value: Array) -> Array:
        return reshape(self.adapter, value, self.frame.result_shape)

    def run(
        self,
        formula: Formula,
        extra: Arguments,
        results: tuple[Result, ...],
        merge: Formula | None = None,
    ) -> Sequence[Array]:
        """Evaluate a formula on the op's operands and some more."""
        frame = self.frame
        arrays = {
            name: reshape(self.adapter, self.arguments[source], shape)
            for name, (source, shape) in frame.operands.items()
        }
        numbers, constants = {}, {}
        for name, value in frame.options.items():
            if type(value) is Numbers or (type(value) is float and name not in self.op.constants):
                numbers[name] = value
            else:
                constants[name] = value
        job = Job(
            formula=formula,
            arrays=arrays | extra,
            numbers=numbers,
            constants=constants,
            shape=frame.shape,
            axes=frame.axes,
            dtype=self.working_dtype,
            results=results,
            is_pairwise=frame.is_pairwise,
            reuses_terms=frame.reuses_terms,
            merge=merge,
        )
        return self.submit(job)

    def submit(self, job: Job) -> Sequence[Array]:
        results = self.adapter._submit(self._engine, job)
        if isinstance(results, Decline):
            raise Declined(results.reason)
        return results

    def _views_of(self, names: Container[str]) -> dict[str, tuple[str, Shape]]:
        return {name: view for name, view in self.frame.operands.items() if view[0] in names}


# A job's formula is a value that compares equal from call to call, so engines can cache by it.


@dataclass(frozen=True)
class _Value:
    op: "Op"

    def __call__(self, xp: Math, **operands: Any) -> Sequence[Array]:
        values = self.op.value(xp, **operands)
        return values if isinstance(values, tuple) else (values,)


@dataclass(frozen=True)
class _Vjp:
    op: "Op"
    wrt: tuple[str, ...]

    def __call__(self, xp: Math, cotangent: Array, **operands: Any) -> Sequence[Array]:
        gradients = self.op.rule.vjp(xp, cotangent, **operands)
        return [gradients[name] for name in self.wrt]


@dataclass(frozen=True)
class _Jvp:
    op: "Op"
    wrt: tuple[str, ...]

    def __call__(self, xp: Math, **operands: Any) -> Sequence[Array]:
        tangents = {name: operands.pop(f"d_{name}") for name in self.wrt}
        return (self.op.rule.jvp(xp, tangents, **operands),)
