"""What is stored and what is recomputed on a GPU. Costs are in instructions of one warp."""

import math
from collections.abc import Hashable

from evojax_core.fused import access
from evojax_core.fused.graph import Node
from evojax_core.fused.schedule import Scheduler

WARP = 32
# Up to this many elements, one thread reduces sooner than a warp does.
_MAX_SERIAL_REDUCTION = 16


class GpuScheduler(Scheduler):
    store_cost = 3
    # That of a barrier.
    loop_cost = 40

    def needs_own_group(self, node: Node) -> bool:
        return bool(node.regions) and (node.op != "reduce" or lanes_of(node) > 1)

    def loop_of(self, node: Node) -> Hashable:
        return node.size

    def iterations(self, elements: int) -> float:
        return -(-elements // WARP)

    def lanes(self, reduction: Node) -> int:
        return lanes_of(reduction)


def lanes_of(reduction: Node) -> int:
    """How many threads of a warp share one result.

    It depends on shapes alone, so the order of a sum does not change with the block size.
    """
    extent = access.extent(reduction)
    if extent <= _MAX_SERIAL_REDUCTION:
        return 1
    shape = reduction.args[0].shape
    innermost = max(axis for axis, size in enumerate(shape) if size > 1)
    if innermost in reduction.attrs["dimensions"]:
        # Rows of such a length start in the same banks of shared memory.
        wanted = max(512 / reduction.size, 4 if extent % 16 == 0 else 1)
    else:
        wanted = 128 / reduction.size
    return next_power_of_two(min(wanted, extent / 4, WARP))


def next_power_of_two(number: float) -> int:
    return 1 << (math.ceil(number) - 1).bit_length()
