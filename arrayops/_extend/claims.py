"""What an author declares for the conformance kit: the op's domain, its bounds and a reference."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from arrayops._definition import Bounds
from arrayops._extend.definition import DEFAULT_ULPS, Definition, bounds_of


class Claims(NamedTuple):
    domain: Mapping[str, tuple[float, float]] = {}
    bounds: Bounds = bounds_of(DEFAULT_ULPS, DEFAULT_ULPS)
    reference: Callable[..., Any] | None = None


def claims_of(definition: Definition, domain: Any, ulps: Any, reference: Any) -> Claims:
    op, names = definition.name, [each.name for each in definition.parameters]
    domain = {} if domain is None else domain
    if not isinstance(domain, Mapping):
        raise TypeError(
            f"{op}: domain is {domain!r}; pass a dict, such as {{{names[0]!r}: (0, 1)}}"
        )
    for name, interval in domain.items():
        if name not in names:
            raise ValueError(f"{op}: domain names {name!r}; choose from {', '.join(names)}")
        if not (_is_pair(interval) and interval[0] <= interval[1]):
            raise ValueError(f"{op}: the domain of {name} is {interval!r}; pass (least, most)")
    pair: Any = (ulps, ulps) if isinstance(ulps, Real) else ulps
    if not (_is_pair(pair) and all(0 < each < float("inf") for each in pair)):
        raise ValueError(f"{op}: ulps is {ulps!r}; pass a positive number, or a pair of them")
    if reference is not None and not callable(reference):
        raise TypeError(f"{op}: reference is {reference!r}; pass a function of mpmath numbers")
    intervals = {name: (float(least), float(most)) for name, (least, most) in domain.items()}
    return Claims(intervals, bounds_of(*map(float, pair)), reference)


def _is_pair(x: Any) -> bool:
    return isinstance(x, tuple | list) and len(x) == 2 and all(isinstance(n, Real) for n in x)
