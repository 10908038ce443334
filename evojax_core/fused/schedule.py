"""The third pass: decides which arrays are stored, and groups them into ordered loops.

Every other array is computed where it is used, an element at a time. Nodes are visited from last
to first, so all uses of a node are known when it is reached, and it is made as late as possible.
Scalars are kept in registers. On a GPU every thread computes them.
"""

import abc
import collections
import dataclasses
import math
from collections.abc import Hashable

from evojax_core.fused import access
from evojax_core.fused.graph import Node, Region
from evojax_core.fused.indexing import ZERO, Index, counter, ravel
from evojax_core.fused.operations import EXPENSIVE
from evojax_core.fused.simplify import CONTROL_FLOW

# The number of iterations that a `while` is assumed to make.
ASSUMED_ITERATIONS = 16

# These need no instructions of their own, so they are never stored.
FREE = {"constant", "iota", "reshape", "view", "result"}
# The instructions of a library function.
_EXPENSIVE_COST = 20
# An array may be computed this many times over, however costly it is.
_ALLOWED_REPETITION = 1.3


@dataclasses.dataclass(eq=False)
class Group:
    """Nodes that are computed together.

    Attributes:
        kind: "scalars"; "arrays", which share a loop; or for a node on its own,
            its operation, such as "reduce", "scatter" or "while".
        depth: Groups run in order of falling depth. Scalars have the odd depths.
        parent: The `while` or `case` whose region this is in.
    """

    kind: str
    depth: int
    parent: "Group | None"
    nodes: list[Node] = dataclasses.field(default_factory=list)

    @property
    def is_repeated(self) -> bool:
        """Whether it is inside a `while`."""
        return _ancestor(self, None)[1] > 1


# Where a node is used and at what index, and how many iterations would compute it there.
Uses = dict[tuple[Group, Index | None], float]


@dataclasses.dataclass
class Schedule:
    main: Region
    groups: dict[Region, list[Group]]


def _insert_copies(region: Region) -> None:
    """Make each value that control flow passes on, or a scatter overwrites, a storable node."""
    nodes = region.nodes
    region.nodes = []
    for node in nodes:
        if node.op in CONTROL_FLOW:
            node.args = tuple(_storable(region, arg) for arg in node.args)
            for inner in node.regions:
                _insert_copies(inner)
                inner.results = [_storable(inner, result) for result in inner.results]
        elif node.op == "scatter":
            node.args = (_storable(region, node.args[0], in_memory=True), *node.args[1:])
        region.nodes.append(node)


def _storable(region: Region, node: Node, *, in_memory: bool = False) -> Node:
    if node.size == 1:
        return region.add("to_memory" if in_memory else "to_register", [node], (), node.dtype)
    source = node.args[0] if node.op == "reshape" else node
    if source.op in FREE - {"result"}:
        return region.add("to_memory", [node], node.shape, node.dtype)
    return source


class Scheduler(abc.ABC):
    """A subclass supplies its platform's costs, in instructions.

    Attributes:
        store_cost: Of a store with its load.
        loop_cost: Of one more loop.
    """

    store_cost: float
    loop_cost: float

    def __init__(self) -> None:
        self._groups: dict[Region, list[Group]] = {}
        self._uses: dict[Node, Uses] = collections.defaultdict(dict)
        self._costs: dict[Node, float] = {}

    def schedule(self, main: Region) -> Schedule:
        _insert_copies(main)
        main.results = [main.add("to_memory", [x], x.shape, x.dtype) for x in main.results]
        self._estimate_costs(main)
        self._visit(main, None)
        return Schedule(main, self._groups)

    @abc.abstractmethod
    def needs_own_group(self, node: Node) -> bool:
        """Whether the node is never computed within another's loop."""

    @abc.abstractmethod
    def loop_of(self, node: Node) -> Hashable:
        """Equal for the arrays that can share a loop."""

    @abc.abstractmethod
    def iterations(self, elements: int) -> float:
        """How often a loop's instructions run for so many elements."""

    def lanes(self, reduction: Node) -> int:
        """How many threads share one result."""
        return 1

    def is_stored(self, node: Node) -> bool:
        """Whether to store the node, however cheap it is to compute."""
        return False

    def _estimate_costs(self, region: Region) -> None:
        """The instructions for one element of each node, if its operands are not stored either."""
        for node in region.nodes:
            cost: float = sum(self._costs.get(arg, 1) for arg in node.args)
            if node.op in CONTROL_FLOW:
                for inner in node.regions:
                    self._estimate_costs(inner)
            if self.needs_own_group(node):
                cost = 1
            elif node.op == "reduce":
                cost *= access.extent(node)
            elif node.size == 1:
                cost = 0
            elif node.op == "view" and node.size > node.args[0].size:
                # What is broadcast will be stored, unless it is cheap.
                cost = min(cost, 1)
            elif node.op not in FREE:
                cost += _EXPENSIVE_COST if node.op in EXPENSIVE else 1
            self._costs[node] = min(cost, 1e6)

    def _visit(self, region: Region, parent: Group | None) -> None:
        groups: dict[object, Group] = {}
        end = Group("end", -2, parent)
        for result in region.results:
            self._require(result, end)
        for node in reversed(region.nodes):
            uses = self._uses.pop(node, {})
            if not uses:
                continue
            if node.op in FREE or self._is_inlined(node, uses, parent):
                for (group, index), count in uses.items():
                    self._use_operands(node, group, index, count)
                continue
            group = self._group_for(node, uses, parent, groups)
            group.nodes.insert(0, node)
            self._use_as_stored(node, group)
        # Large arrays come last, when the arrays that they could overwrite have been read.
        self._groups[region] = sorted(
            groups.values(), key=lambda g: (-g.depth, g.kind in CONTROL_FLOW, g.nodes[0].size)
        )

    def _is_inlined(self, node: Node, uses: Uses, parent: Group | None) -> bool:
        if self.needs_own_group(node) or any(index is None for _, index in uses):
            return False
        if self.is_stored(node):
            return False
        if node.op == "gather" and any(_overwrites(group, node.args[0]) for group, _ in uses):
            return False
        inlined = sum(count * _ancestor(group, parent)[1] for (group, _), count in uses.items())
        if node.size == 1:
            return inlined <= 1
        stored = self.iterations(node.size)
        if inlined <= _ALLOWED_REPETITION * stored:
            return True
        return self._costs[node] * (inlined - stored) <= self.store_cost * stored + self.loop_cost

    def _group_for(
        self,
        node: Node,
        uses: Uses,
        parent: Group | None,
        groups: dict[object, Group],
    ) -> Group:
        depths = {use: _ancestor(use[0], parent)[0].depth for use in uses}
        depth = max(depths.values())
        before = depth + 2 - depth % 2
        if self.needs_own_group(node):
            return groups.setdefault(node, Group(node.op, before, parent))
        if node.size == 1 and node.op != "to_memory":
            return groups.setdefault(depth | 1, Group("scalars", depth | 1, parent))
        # If the first loop to use it needs only its own element, that loop can store it as well.
        loop = self.loop_of(node)
        first = [use for use in uses if depths[use] == depth]
        if first == [(groups.get((depth, loop)), counter("i", node.size))]:
            return first[0][0]
        return groups.setdefault((before, loop), Group("arrays", before, parent))

    def _use_as_stored(self, node: Node, group: Group) -> None:
        if node.op in CONTROL_FLOW:
            for inner in node.regions:
                self._visit(inner, group)
            for arg in node.args:
                self._require(arg, group)
        elif node.op == "scatter":
            threads, steps = access.scatter_sizes(node)
            at = access.scattered(node, counter("i", threads), counter(node, steps))
            starts = [(start.array, start.index) for start in access.addressed(node, at)[1]]
            updates = node.args[2]
            self._require(node.args[0], group)
            self._use(
                [*starts, (updates, ravel(at, updates.shape))],
                group,
                self.iterations(threads) * steps,
            )
            self._use_captured(node, group)
        elif group.kind == "concatenate":
            for part in node.args:
                self._use([(part, counter("i", part.size))], group, self.iterations(part.size))
        elif node.op == "cumulative":
            self._use([(node.args[0], counter("i", node.size))], group, self.iterations(node.size))
            self._use_captured(node, group)
        else:
            lanes = self.lanes(node) if node.op == "reduce" else 1
            self._use_operands(
                node, group, counter("i", node.size), self.iterations(node.size * lanes)
            )

    def _use_operands(self, node: Node, group: Group, index: Index | None, count: float) -> None:
        if index is None:
            self._require(node.args[0], group)
        elif node.op == "result":
            self._use([(node.args[0], index)], group, count)
        elif node.op == "reduce":
            extent = access.extent(node)
            steps = -(-extent // self.lanes(node))
            self._use(access.reduced(node, index, counter(node, extent)), group, count * steps)
            self._use([(arg, ZERO) for arg in node.args[len(node.results) :]], group, count)
            self._use_captured(node, group)
        else:
            self._use(access.operands(node, index), group, count)

    def _use_captured(self, node: Node, group: Group) -> None:
        """The scalars that a reduction's or a scatter's function takes from outside itself."""
        function = node.regions[0]
        own = {*function.parameters, *function.nodes}
        used = [*function.results, *(arg for inner in function.nodes for arg in inner.args)]
        self._use([(arg, ZERO) for arg in used if arg not in own], group, math.inf)

    def _use(self, accesses: list[access.Access], group: Group, count: float) -> None:
        for array, index in accesses:
            uses = self._uses[array]
            uses[group, index] = max(count, uses.get((group, index), 0))

    def _require(self, node: Node, group: Group) -> None:
        """Note that the group needs the whole array, stored."""
        self._uses[node][group, None] = math.inf


def _overwrites(group: Group, array: Node) -> bool:
    """Whether the group scatters into the array. If it read the array too, it would need a copy."""
    return group.kind == "scatter" and group.nodes[0].args[0] is array


def _ancestor(group: Group, parent: Group | None) -> tuple[Group, int]:
    """The group directly within `parent` that contains `group`, and how often it repeats that."""
    repeats = 1
    while group.parent is not parent:
        assert group.parent is not None
        group = group.parent
        repeats *= ASSUMED_ITERATIONS if group.kind == "while" else 1
    return group, repeats
