"""Rewrites of the graph that only a CPU gains by."""

import collections

from evojax_core.fused.graph import Node, Region
from evojax_core.fused.operations import EXPENSIVE
from evojax_core.fused.simplify import CONTROL_FLOW, all_nodes


def optimize(main: Region) -> None:
    _hoist_invariants(main)
    _contract(main, collections.Counter(x for node in all_nodes(main) for x in _uses(node)))


def _hoist_invariants(region: Region) -> None:
    """Move costly work that is the same in each iteration of a loop to before the loop."""
    nodes = region.nodes
    region.nodes = []
    for node in nodes:
        if node.op in CONTROL_FLOW:
            for inner in node.regions:
                _hoist_invariants(inner)
        if node.op == "while":
            body = node.regions[1]
            hoisted = _costly_invariants(body)
            region.nodes += [inner for inner in body.nodes if inner in hoisted]
            body.nodes = [inner for inner in body.nodes if inner not in hoisted]
        region.nodes.append(node)


def _costly_invariants(body: Region) -> set[Node]:
    """With all that they need. A cheap array is computed sooner than it is loaded."""
    varying = set(body.parameters)
    for node in body.nodes:
        if node.op in CONTROL_FLOW or not varying.isdisjoint(_needs(node)):
            varying.add(node)
    hoisted: set[Node] = set()
    for node in reversed(body.nodes):
        is_costly = node.op in EXPENSIVE or node.op == "result"
        if node not in varying and (is_costly or node in hoisted):
            hoisted.update([node, *_needs(node)])
    return hoisted


def _needs(node: Node) -> list[Node]:
    """Its operands, and all that the function of a reduction or a scatter reads."""
    inner = [x for region in node.regions for each in region.nodes for x in each.args]
    return [*_uses(node), *inner]


def _uses(node: Node) -> list[Node]:
    return [*node.args, *(result for region in node.regions for result in region.results)]


def _contract(region: Region, uses: collections.Counter[Node]) -> None:
    """Make fused multiply-adds. If LLVM chose them, a recomputed array could round differently."""
    nodes = region.nodes
    own = set(nodes)
    region.nodes = []
    for node in nodes:
        for inner in node.regions:
            _contract(inner, uses)
        products = [x for x in node.args if x.op == "multiply" and uses[x] == 1 and x in own]
        if products and node.op in ("add", "subtract") and node.dtype.kind == "f":
            is_first = products[0] is node.args[0]
            args = [*products[0].args, node.args[is_first]]
            if node.op == "subtract":
                negated = args[2 * is_first]
                args[2 * is_first] = region.add("negate", [negated], negated.shape, negated.dtype)
            node.op, node.args = "fma", tuple(args)
        region.nodes.append(node)
