"""The names that a backend's author needs, beside `arrayops.hookimpl` and `arrayops.Decline`.

The names in `__all__` are stable. The others are provisional, and may change in any release. They
are for writing an engine, or an adapter's optional parts.
"""

from arrayops._backends.adapter import Adapter, Buffer, Differentiable
from arrayops._backends.capabilities import Capabilities, KnownFailure, require_version
from arrayops._backends.compiler import Compiler, CustomCall
from arrayops._backends.driver import Driver
from arrayops._backends.execution import Evaluate, Execution, RunTile
from arrayops._backends.hooks import Request
from arrayops._backends.memory import Memory
from arrayops._backends.registry import adapter_for
from arrayops._base.dtypes import ITEM_SIZE
from arrayops._base.forks import cached_property, delaying_forks
from arrayops._base.shapes import along, resized
from arrayops._base.typing import Array, Shape
from arrayops._formula import MAX, SUM, Graph, Math, Node, Reducer, Tracer, Value
from arrayops._formula.coefficients import EXP, LOG
from arrayops._formula.primitives import Kind
from arrayops._program import ArraySpec, Job, Program, tile_shape
from arrayops._program.plan import Engine, Layout, OpenMP, Plan, Threads, XlaCall
from arrayops._runtime.blocks import evaluate_portably
from arrayops._runtime.calls import call_from_text

__all__ = [
    "Adapter",
    "Buffer",
    "Capabilities",
    "Differentiable",
    "Driver",
    "KnownFailure",
    "Request",
    "require_version",
]
