"""One entry of the table of edge cases."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from arrayops.conformance._cases.case import Case
from arrayops.conformance._reference.formats import Format


@dataclass(frozen=True)
class Edge(Case):
    """A case with its answers, each a nested list or one number for all entries. None skips one."""

    value: Any = None
    sign: Any = None
    is_symmetric: bool = False
    cotangent: Any = 1.0
    gradients: dict[str, Any] = field(default_factory=dict)
    tangent: Any = None
    """The derivative along ones in the first argument."""
    second: Any = None
    """The derivative of the first argument's gradient along ones in that argument."""


MakeEdge = Callable[..., Edge]
"""Takes a name, the arguments with arrays as lists, and the answers."""
Table = dict[str, Callable[[MakeEdge, Format], Iterator[Edge]]]

LOG2 = math.log(2)
ZERO: dict[str, Any] = {"gradients": {"x": 0}, "tangent": 0, "second": 0}
