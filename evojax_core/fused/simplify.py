"""The second pass: expands operations, merges equal nodes, and removes unused ones."""

from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from evojax_core.fused.expand import expand
from evojax_core.fused.graph import Node, Region, UnsupportedError
from evojax_core.fused.operations import ELEMENTWISE
from evojax_core.fused.ranges import find_ranges

T = TypeVar("T")

CONTROL_FLOW = {"while", "case"}
_SCALAR_OPS = {*ELEMENTWISE, "constant", "reshape"}
_CORE_OPS = {
    *_SCALAR_OPS,
    *CONTROL_FLOW,
    *(
        "iota",
        "view",
        "concatenate",
        "gather",
        "scatter",
        "reduce",
        "cumulative",
        "result",
        "to_memory",
    ),
}
# Indices are 32-bit integers.
_MAX_ELEMENTS = 1 << 30


def simplify(main: Region, *, parallel: bool) -> None:
    """Rewrite the program in place. Results with no elements are dropped.

    Args:
        parallel: Whether threads share the work, so that a cumulative sum should not be one loop.
    """
    expand(main, {}, parallel)
    main.results = [result for result in main.results if result.size]
    replaced: dict[Node, Node] = {}
    count = -1
    while count != len(replaced):
        count = len(replaced)
        _merge(main, replaced)
    _prune(main, _live_nodes(main))
    _check(main)
    find_ranges(main)


def _merge(region: Region, replaced: dict[Node, Node]) -> None:
    """Eliminate common subexpressions, and values that control flow only passes through."""

    def latest(node: Node) -> Node:
        while node in replaced:
            node = replaced[node]
        return node

    seen: dict[Hashable, Node] = {}
    for node in region.nodes:
        node.args = tuple(map(latest, node.args))
        for inner in node.regions:
            _merge(inner, replaced)
        if node.op == "reshape" and node.args[0].op == "reshape":
            node.args = node.args[0].args
        if node.op == "reshape" and node.shape == node.args[0].shape:
            replaced[node] = node.args[0]
        elif node.op in CONTROL_FLOW:
            replaced.update(_passed_through(node))
        elif not node.results and node.op != "result":
            first = seen.setdefault(_key(node), node)
            if first is not node:
                replaced[node] = first
    region.nodes = [node for node in region.nodes if node not in replaced]
    region.results = list(map(latest, region.results))


def _key(node: Node) -> Hashable:
    attrs = (x.tobytes() if isinstance(x, np.ndarray) else x for x in node.attrs.values())
    return node.op, node.args, node.shape, node.dtype, *node.attrs, *attrs


def _passed_through(node: Node) -> Iterator[tuple[Node, Node]]:
    """A carry that never changes, or a result that all branches share, with its value."""
    for k, result in enumerate(node.results):
        if node.op == "case":
            if len({branch.results[k] for branch in node.regions}) == 1:
                yield result, node.regions[0].results[k]
        elif node.regions[1].results[k] is node.regions[1].parameters[k]:
            for alias in (result, *(region.parameters[k] for region in node.regions)):
                yield alias, node.args[k]


def all_nodes(region: Region) -> Iterator[Node]:
    for node in region.nodes:
        yield node
        for inner in node.regions:
            yield from all_nodes(inner)


def _live_nodes(main: Region) -> set[Node]:
    """The nodes that the results depend on. Each carry and each result of a branch counts alone."""
    needs: dict[Node, Sequence[Node]] = {}
    for node in all_nodes(main):
        if node.op == "while":
            condition, body = node.regions
            needs[node] = condition.results
            for k, result in enumerate(node.results):
                needs[result] = [node, node.args[k], body.results[k]]
                needs[condition.parameters[k]] = needs[body.parameters[k]] = [result]
        elif node.op == "case":
            for k, result in enumerate(node.results):
                needs[result] = [node, *(branch.results[k] for branch in node.regions)]
        elif node.regions:
            needs[node] = [*node.args, *node.results, *node.regions[0].results]
    live: set[Node] = set()
    waiting = list(main.results)
    while waiting:
        node = waiting.pop()
        if node not in live:
            live.add(node)
            waiting += needs.get(node, node.args)
    return live


def _prune(region: Region, live: set[Node]) -> None:
    region.nodes = [node for node in region.nodes if node in live]
    for node in region.nodes:
        if node.op in CONTROL_FLOW:
            kept = [result in live for result in node.results]
            node.results = tuple(_where(kept, node.results))
            if node.op == "while":
                node.args = tuple(_where(kept, node.args))
                for inner in node.regions:
                    inner.parameters = _where(kept, inner.parameters)
            for inner in node.regions[node.op == "while" :]:
                inner.results = _where(kept, inner.results)
        for inner in node.regions:
            _prune(inner, live)


def _where(kept: list[bool], items: Sequence[T]) -> list[T]:
    return [item for item, is_kept in zip(items, kept, strict=True) if is_kept]


def _check(main: Region) -> None:
    for node in all_nodes(main):
        if node.op not in _CORE_OPS:
            raise UnsupportedError(f"the operation {node.op!r}")
        if node.size > _MAX_ELEMENTS:
            raise UnsupportedError(f"an array of shape {node.shape}")
        if node.op in ("reduce", "scatter", "cumulative"):
            for inner in node.regions[0].nodes:
                if inner.op not in _SCALAR_OPS:
                    raise UnsupportedError(f"the operation {inner.op!r} within a {node.op}")
