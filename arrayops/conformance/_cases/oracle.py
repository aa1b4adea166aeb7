"""The exact value and derivatives of one case."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from arrayops.conformance._cases.case import Case
from arrayops.conformance._reference.arithmetic import Arithmetic, Multiprecision
from arrayops.conformance._reference.autodiff import Node, given, gradients
from arrayops.conformance._reference.formats import FLOAT64, FORMATS, Array
from arrayops.conformance._reference.terms import Terms

Formula = Callable[..., Node | tuple[Node, ...]]


class Oracle:
    """Exact answers for a case. Derivatives are taken along `cotangent` and `tangent_of`."""

    def __init__(self, formula: Formula, case: Case, m: Arithmetic | None = None) -> None:
        system = Multiprecision if case.format == FLOAT64 else Arithmetic
        self._m = m or system(case.format.working.tiny, case.copies)
        self._case = case
        arguments = {name: self._exact(name, value) for name, value in case.arguments.items()}
        arguments.pop("dtype", None)  # it is the case's format
        results = formula(**arguments)
        self._results = results if isinstance(results, tuple) else (results,)
        self._inputs: list[Node] = [arguments[name] for name in case.wrt]
        self.values = [result.terms for result in self._results]
        self.cotangent = case.draw_direction("cotangent", self._results[0].shape, case.format)
        self._tangents: dict[str, Terms] = {}
        self._products: dict[str, list[Node]] = {}

    def tangent_of(self, name: str, label: str = "tangent") -> Array:
        argument = self._case.arguments[name]
        format = FORMATS[argument.dtype.name]
        return self._case.draw_direction(f"{label} {name}", argument.shape, format)

    def second_tangent_of(self, name: str) -> Array:
        return self.tangent_of(name, "second tangent")

    def gradients(self) -> list[Terms]:
        """The cotangent pulled back to every argument."""
        return [gradient.terms for gradient in self._gradients]

    def tangent(self, name: str) -> Terms:
        """The tangent of one argument pushed forward."""
        if name not in self._tangents:
            self._tangents[name] = gradients([self._along(name)], [self._cotangent])[0].terms
        return self._tangents[name]

    def hessian_products(self, name: str) -> list[Terms]:
        """The derivative of every gradient along the tangent of one argument."""
        return [product.terms for product in self._second_pass(name)]

    def second_tangent(self, name: str) -> Terms:
        """The derivative of `tangent` along the second tangents of all the arguments."""
        directions = [self._given(self.second_tangent_of(other)) for other in self._case.wrt]
        seeds = list(zip(self._second_pass(name), directions, strict=True))
        return gradients(seeds, [self._cotangent])[0].terms

    @cached_property
    def _cotangent(self) -> Node:
        return self._given(self.cotangent)

    @cached_property
    def _gradients(self) -> list[Node]:
        return gradients([(self._results[0], self._cotangent)], self._inputs)

    def _second_pass(self, name: str) -> list[Node]:
        if name not in self._products:
            self._products[name] = gradients([self._along(name)], self._inputs)
        return self._products[name]

    def _along(self, name: str) -> tuple[Node, Node]:
        return self._gradients[self._case.wrt.index(name)], self._given(self.tangent_of(name))

    def _given(self, values: Array) -> Node:
        return given(self._m, self._case.laid_out(values))

    def _exact(self, name: str, value: Any) -> Any:
        if name == "where" or (name == "target" and np.asarray(value).dtype.kind in "iu"):
            return self._case.laid_out(np.asarray(value))
        if isinstance(value, np.ndarray | np.generic | list):
            return self._given(np.asarray(value))
        return value
