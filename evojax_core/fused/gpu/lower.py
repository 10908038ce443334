"""Each group of the schedule as C++ statements, which the threads of a block share."""

from collections.abc import Callable, Sequence

from evojax_core.fused import access
from evojax_core.fused.gpu.elements import ElementWriter
from evojax_core.fused.gpu.scalars import c_type
from evojax_core.fused.gpu.schedule import WARP, lanes_of
from evojax_core.fused.graph import Node, arrays_of
from evojax_core.fused.indexing import ZERO, counter, ravel
from evojax_core.fused.lower import Lowering
from evojax_core.fused.program import Code, Copy, Step
from evojax_core.fused.schedule import Group, Schedule

# The widest load or store of one thread.
_VECTOR_BYTES = 16


class GpuLowering(Lowering):
    def __init__(self, schedule: Schedule, threads: int) -> None:
        super().__init__(schedule)
        self._threads = threads

    def compute(self, group: Group) -> list[Step]:
        methods: dict[str, Callable[..., list[Step]]] = {
            "scalars": self._scalars,
            "arrays": self._arrays,
            "reduce": self._reduce,
            "scatter": self._scatter,
        }
        return methods[group.kind](*group.nodes)

    def declare_scalars(self, nodes: Sequence[Node]) -> Step:
        writer = ElementWriter(self.storage, None)
        for node in nodes:
            self.storage.variables[node] = writer.declare(node.dtype, "0")
        return writer.code

    def assign_scalars(self, pairs: Sequence[tuple[Node, Node]]) -> Step:
        variables = self.storage.variables
        return Code(None, [f"{variables[new]} = {variables[old]};" for new, old in pairs])

    def _scalars(self, *nodes: Node) -> list[Step]:
        writer = ElementWriter(self.storage, None)
        for node in arrays_of(nodes):
            self.storage.variables[node] = writer.declare(node.dtype, writer.value(node, ZERO))
        return [writer.code]

    def _arrays(self, *nodes: Node) -> list[Step]:
        arrays = arrays_of(nodes)
        size = arrays[0].size
        # Neighbouring elements share index arithmetic, wide loads, and often a random block.
        vector = _vector_width(size, arrays, most=size // self._threads)
        writer = ElementWriter(self.storage, size // vector)
        own = [counter("i", size // vector) * vector + offset for offset in range(vector)]
        values = {(array, index): writer.value(array, index) for index in own for array in arrays}
        for array in arrays:
            buffer = self.new_buffer(array)
            for index in own:
                writer.store(buffer, index, values[array, index])
        writer.code.overwritable = {b for b, used in writer.loads.items() if used <= set(own)}
        return [writer.code]

    def _reduce(self, node: Node) -> list[Step]:
        """Each lane reduces its share, and then the lanes combine theirs by shuffles."""
        lanes = lanes_of(node)
        extent = access.extent(node)
        # All threads of a warp must take part in a shuffle.
        count = -(-node.size * lanes // WARP) * WARP
        writer = ElementWriter(self.storage, count)
        row, lane = divmod(counter("i", count), lanes)
        index = row.clamped(node.size - 1)
        vector = _vector_width(extent, node.results, most=extent // lanes)
        totals = writer.reduce(node, index, lane, lanes, vector)
        for distance in (1 << level for level in range(lanes.bit_length() - 1)):
            others = [self.storage.new_variable() for _ in totals]
            for result, total, other in zip(node.results, totals, others, strict=True):
                writer.write(f"SHUFFLE_DOWN({c_type(result.dtype)}, {other}, {total}, {distance})")
            totals = writer.apply(node.regions[0], [*totals, *others])
        with writer.block(f"if ({writer.index(lane)} == 0 && i < {node.size * lanes})"):
            for result, total in zip(node.results, totals, strict=True):
                writer.store(self.new_buffer(result), index, total)
        return [writer.code]

    def _scatter(self, node: Node) -> list[Step]:
        """Updates that could collide are applied by one thread, in order."""
        operand, _, updates = node.args
        threads, steps = access.scatter_sizes(node)
        target = self.new_buffer(node.results[0])
        writer = ElementWriter(self.storage, threads)
        with writer.serial_loop(steps) as step:
            coordinates = access.scattered(node, counter("i", threads), step)
            index, starts = access.addressed(node, coordinates)
            update = writer.value(updates, ravel(coordinates, updates.shape))
            fits = [f"(u64){writer.value(s.array, s.index)} <= {s.high}" for s in starts]
            with writer.block(f"if ({' && '.join(fits) or 'true'})"):
                old = writer.load(target, index)
                writer.store(target, index, writer.apply(node.regions[0], [old, update])[0])
        writer.code.is_partial = True
        return [Copy(target, self.storage.buffers[operand]), writer.code]


def _vector_width(size: int, arrays: Sequence[Node], most: int) -> int:
    most = min(most, _VECTOR_BYTES // max(array.dtype.itemsize for array in arrays))
    return max(width for width in (1, 2, 4) if size % width == 0 and width <= max(most, 1))
