"""Reorders a long formula so that fewer of its values are in registers at once."""

from collections.abc import Sequence
from functools import lru_cache

from arrayops.plugin import Graph, Node
from arrayops_fused._schedule import Pass


@lru_cache(maxsize=256)
def with_short_live_ranges(graph: Graph, passes: tuple[Pass, ...]) -> tuple[Pass, ...]:
    """The same passes, in which a node that frees a register runs as early as it can.

    A derivative is traced after the whole value. In that order, every step of the value would wait
    in a register until the derivative reads it.
    """
    return tuple(each._replace(before=_reordered(graph.nodes, each.before)) for each in passes)


def _reordered(nodes: Sequence[Node], indices: tuple[int, ...]) -> tuple[int, ...]:
    order = [index for index in indices if not nodes[index].args]
    # For each computed node, the nodes that read it and are not yet in the order.
    readers = {index: set[int]() for index in indices if nodes[index].args}
    operands = {index: readers.keys() & nodes[index].args for index in readers}
    for index in readers:
        for operand in operands[index]:
            readers[operand].add(index)

    placed = set[int]()
    for first in readers:
        ready = [first]
        while ready:
            if (index := ready.pop()) in placed:
                continue
            order.append(index)
            placed.add(index)
            for operand in operands[index]:
                readers[operand].remove(index)
            for other in sorted(readers[index].union(*map(readers.__getitem__, operands[index]))):
                is_last_reader = any(len(readers[each]) == 1 for each in operands[other])
                if is_last_reader and operands[other] <= placed:
                    ready.append(other)
    return tuple(order)
