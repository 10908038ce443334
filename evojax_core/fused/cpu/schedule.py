"""What is stored and what is recomputed on a CPU. Costs are in instructions for one element."""

import math
from collections.abc import Hashable

from evojax_core.fused import access
from evojax_core.fused.graph import BOOL, Node, Region, Shape
from evojax_core.fused.schedule import FREE, Schedule, Scheduler
from evojax_core.fused.simplify import all_nodes

# A last axis or a reduction of up to this length is unrolled.
MAX_UNROLLED = 4
# Packed booleans come in rows of this length, which vectorise well.
WORD_BITS = 32


class CpuScheduler(Scheduler):
    store_cost = 2
    loop_cost = 30

    def schedule(self, main: Region) -> Schedule:
        self._stored = {_source(x) for node in all_nodes(main) for x in _read_from_memory(node)}
        return super().schedule(main)

    def needs_own_group(self, node: Node) -> bool:
        if node.op == "concatenate":
            axis = node.attrs["dimension"]
            return node.shape[axis] > MAX_UNROLLED or bool(squeezed(node.shape[axis + 1 :]))
        return bool(node.regions) and (node.op != "reduce" or access.extent(node) > MAX_UNROLLED)

    def loop_of(self, node: Node) -> Hashable:
        return squeezed(node.shape)

    def iterations(self, elements: int) -> float:
        return elements

    def is_stored(self, node: Node) -> bool:
        return node.size > 1 and (node in self._stored or node.op == "to_memory")


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1)


def _read_from_memory(node: Node) -> list[Node]:
    """The operands that would lose their vector instructions if computed within the node's loop."""
    if node.op == "reshape" and node.size > 1:
        before, after = (squeezed(x.shape)[-1] for x in (node.args[0], node))
        is_by_word = node.dtype == BOOL and math.gcd(before, after) == WORD_BITS == min(
            before, after
        )
        return [node.args[0]] * (before != after and not is_by_word)
    if node.op == "gather" and 4 * node.size > node.args[0].size:
        return [node.args[0]]
    if node.op == "view" and squeezed(node.shape):
        stride = [k for k, n in zip(node.attrs["strides"], node.shape, strict=True) if n > 1][-1]
        return [node.args[0]] * (stride > MAX_UNROLLED and 4 * node.size > node.args[0].size)
    if node.op == "scatter":
        return list(node.args[1:])
    return [node.args[0]] if node.op == "cumulative" else []


def _source(node: Node) -> Node:
    while node.op in FREE and node.args:
        node = node.args[0]
    return node
