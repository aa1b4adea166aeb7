"""Reorders a long formula so that fewer of its values are in registers at once."""

from collections.abc import Sequence
from functools import lru_cache

from arrayops.plugin import Graph, Node
from arrayops_fused._schedule import Pass

_SPACING = 100  # nodes between the places that `_reordered` tries


@lru_cache(maxsize=256)
def with_short_live_ranges(graph: Graph, passes: tuple[Pass, ...]) -> tuple[Pass, ...]:
    """The same passes, in which work that is done once for a row waits until a pass needs it."""
    waiting, ordered = {index for each in passes for index in each.before}, []
    for each in passes[:-1]:
        condition = () if each.condition is None else (each.condition,)
        due = waiting.intersection(graph.needed([*each.reductions, *condition]))
        waiting -= due
        ordered.append(each._replace(before=_reordered(graph.nodes, sorted(due))))
    return (*ordered, passes[-1]._replace(before=_reordered(graph.nodes, sorted(waiting))))


def _reordered(nodes: Sequence[Node], indices: Sequence[int]) -> tuple[int, ...]:
    """The order with the fewest live values, among several that interleave the formula's parts.

    A derivative is traced after the whole value. In that order, every step of the value would wait
    in a register until the derivative reads it. The graph does not say where the derivative starts,
    so several places are tried.
    """
    starts = [len(nodes), *indices[::_SPACING]]
    orders = (_delayed(nodes, _interleaved(nodes, indices, start)) for start in starts)
    return min(orders, key=lambda order: _most_live(nodes, order))


def _interleaved(nodes: Sequence[Node], indices: Sequence[int], start: int) -> tuple[int, ...]:
    """Moves each node from `start` on to just after its latest operand."""
    places: dict[int, int] = {}
    for index in indices:
        latest = max((places.get(arg, -1) for arg in nodes[index].args), default=-1)
        places[index] = index if index < start else latest
    return tuple(sorted(indices, key=places.__getitem__))


def _delayed(nodes: Sequence[Node], order: Sequence[int]) -> tuple[int, ...]:
    """Moves each node to just before its first reader, if at most one operand must wait for it."""
    places: dict[int, int] = {}
    first_reads: dict[int, int] = {}
    last_reads: dict[int, int] = {}
    for place, index in reversed([*enumerate(order)]):
        operands = {arg for arg in nodes[index].args if nodes[arg].args}
        later = first_reads.get(index, place)
        waiting = sum(last_reads.get(arg, -1) < later for arg in operands)
        places[index] = later if waiting <= 1 else place
        for arg in nodes[index].args:
            first_reads[arg] = min(first_reads.get(arg, len(order)), places[index])
            last_reads[arg] = max(last_reads.get(arg, -1), places[index])
    return tuple(sorted(order, key=places.__getitem__))


def _most_live(nodes: Sequence[Node], order: Sequence[int]) -> int:
    """The most computed values that wait for a reader at one time."""
    live, most = set[int](), 0
    for index in reversed(order):
        live.discard(index)
        live.update(arg for arg in nodes[index].args if nodes[arg].args)
        most = max(most, len(live))
    return most
