"""A long formula's nodes are reordered, so that few of its values wait in registers."""

from arrayops._formula import Operand, trace
from arrayops_fused._schedule import schedule
from arrayops_fused.cuda._ordering import _most_live, with_short_live_ranges


def product_and_derivative(xp, x, scale):
    factors = [scale + k for k in range(1, 101)]
    steps = [xp.row_sum(x)]
    for factor in factors:
        steps.append(steps[-1] * factor)
    derivative = scale
    for step, factor in zip(steps, factors, strict=False):
        derivative = derivative * factor + step
    return steps[-1], derivative


def test_a_derivative_is_interleaved_with_its_value():
    operands = (Operand("x", "float", True), Operand("scale", "float", False))
    graph = trace(product_and_derivative, "float64", operands, (), ())
    traced = schedule(graph, graph.outputs, None)
    first, last = with_short_live_ranges(graph, traced)
    order = (*first.before, *first.reductions, *last.before)
    as_traced = (*traced[0].before, *first.reductions, *traced[1].before)

    assert sorted(order) == sorted(as_traced)
    for place, index in enumerate(order):
        assert not {*graph.nodes[index].args} & {*order[place:]}
    assert _most_live(graph.nodes, as_traced) >= 200
    assert _most_live(graph.nodes, order) < 60
