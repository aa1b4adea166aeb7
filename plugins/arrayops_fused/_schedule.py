"""Orders a graph into passes over the row. A pass ends where a reduction or scan is needed."""

from collections.abc import Container, Iterable
from functools import lru_cache
from typing import NamedTuple

from arrayops.plugin import Graph
from arrayops_fused._lowering import REDUCTIONS, SCANS


class Pass(NamedTuple):
    """All fields are indices of nodes, in an order that can be computed."""

    before: tuple[int, ...]
    """Computed once for the row, ahead of the loop."""
    recalled: tuple[int, ...]
    """Read from scratch memory, for each entry."""
    body: tuple[int, ...]
    """Computed for each entry."""
    kept: tuple[int, ...]
    """Written to scratch memory, for a later pass."""
    reductions: tuple[int, ...]
    """Accumulated by the loop. The last pass has none; it gives the outputs."""
    scans: tuple[int, ...]
    """Carried from entry to entry by the loop, and written to scratch memory."""
    condition: int | None
    """If there is one, only a row for which it holds needs this pass."""


@lru_cache(maxsize=1024)
def schedule(
    graph: Graph,
    outputs: tuple[int, ...],
    worth_keeping: int | None,
    packed: tuple[int, ...] = (),
) -> tuple[Pass, ...]:
    """The passes that compute `outputs`. The nodes in `packed` are in scratch memory already.

    A value is stored for a later pass if computing it again would take `worth_keeping` primitives
    or more. With None, only the results of scans are stored.
    """
    nodes = graph.nodes
    depth: dict[int, int] = {}  # how many passes must be over before a node is known
    for index in graph.needed(outputs):
        node = nodes[index]
        ends_pass = node.op in REDUCTIONS + SCANS
        depth[index] = max((depth[arg] for arg in node.args), default=0) + ends_pass

    passes: list[Pass] = []
    first_pass: dict[int, int] = {}
    kept = set(packed)
    last = max(depth.values())
    for level in range(last + 1):
        reductions = [i for i in depth if nodes[i].op in REDUCTIONS and depth[i] == level + 1]
        scans = [i for i in depth if nodes[i].op in SCANS and depth[i] == level + 1]
        roots = [arg for i in reductions + scans for arg in nodes[i].args] or outputs
        known = [i for i in depth if depth[i] <= level and not nodes[i].in_row]
        condition = None if scans else _rare_condition(graph, outputs, reductions, known)
        if worth_keeping is not None and condition is None:
            _keep_what_is_costly(graph, roots, first_pass, kept, worth_keeping)
        entries = _needed_in_row(graph, roots, kept)
        kept.update(scans)
        for index in entries + scans if condition is None else ():
            first_pass.setdefault(index, level)
        per_row = [i for i in depth if depth[i] == level and not nodes[i].in_row]
        passes.append(
            Pass(
                before=tuple(i for i in per_row if nodes[i].op not in REDUCTIONS),
                recalled=tuple(i for i in entries if i in kept),
                body=tuple(i for i in entries if i not in kept),
                kept=(),
                reductions=tuple(reductions),
                scans=tuple(scans),
                condition=condition,
            )
        )
    return tuple(
        each._replace(kept=tuple(sorted(i for i in kept - {*packed} if first_pass[i] == level)))
        for level, each in enumerate(passes)
    )


def _rare_condition(
    graph: Graph, outputs: Iterable[int], reductions: list[int], known: Container[int]
) -> int | None:
    """The condition of a `where_rarely` whose rare branch is the only use of these reductions."""
    for index, node in enumerate(graph.nodes):
        if reductions and node.op == "where_rarely" and node.args[0] in known:
            condition, _, usual = node.args
            if {*reductions}.isdisjoint(graph.needed([*outputs, usual], {index})):
                return condition
    return None


def _needed_in_row(graph: Graph, roots: Iterable[int], kept: set[int]) -> list[int]:
    nodes = graph.nodes
    given = kept | {index for index, node in enumerate(nodes) if not node.in_row}
    return [index for index in graph.needed(roots, given) if nodes[index].in_row]


def _keep_what_is_costly(
    graph: Graph,
    roots: Iterable[int],
    computed: Container[int],
    kept: set[int],
    worth_keeping: int,
) -> None:
    """Add to `kept` the latest values that an earlier pass computed at some cost."""
    nodes, needed = graph.nodes, set(roots)
    for index in reversed(range(len(nodes))):
        node = nodes[index]
        if index not in needed or index in kept or not node.in_row:
            continue
        is_known = index in computed and node.kind == "float"
        if is_known and len(_needed_in_row(graph, [index], kept)) >= worth_keeping:
            kept.add(index)
        else:
            needed.update(node.args)
