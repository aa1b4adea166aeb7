"""The language that formulas are written in: its primitives, graph, rules and reducers."""

from arrayops._formula.graph import Graph, Node, Operand, Tracer, Value, trace
from arrayops._formula.primitives import (
    Formula,
    Math,
    Numbers,
    added,
    polynomial,
    subtraction_error,
)
from arrayops._formula.reducers import MAX, SUM, Reducer
from arrayops._formula.rules import LargePartial, Partials, Products, Rule
from arrayops._formula.scaled import Scaled, normalising_power, rescaled, tail_factor, tail_shift
