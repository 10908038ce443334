"""Each group of the schedule as LLVM IR. Several tilings are written, and the cheapest is kept."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from evojax_core.fused import access
from evojax_core.fused.cpu.assembler import INT64, REGISTER_BYTES, Value, literal, vector_literal
from evojax_core.fused.cpu.elements import ElementWriter, Tiling
from evojax_core.fused.cpu.schedule import MAX_UNROLLED, WORD_BITS, squeezed
from evojax_core.fused.graph import BOOL, Node, Shape, arrays_of
from evojax_core.fused.indexing import ZERO, Index, dot, ravel, unravel
from evojax_core.fused.lower import Lowering
from evojax_core.fused.program import Buffer, Copy, Step
from evojax_core.fused.ranges import is_within
from evojax_core.fused.schedule import Group

# A vector of several registers gives the processor independent instructions to overlap.
_MAX_REGISTERS = 4
# Enough registers of partial sums to hide the latency of a multiply-add.
_ACCUMULATORS = 8
_LONG_BODY_LINES = 200
_MAX_WIDE_GATHERS = 2
_IDENTITIES = {"add": 0, "multiply": 1, "xor": 0}

# Writes a group's instructions for a tiling.
Write = Callable[[ElementWriter, Tiling], None]


class CpuLowering(Lowering):
    def compute(self, group: Group) -> list[Step]:
        arrays = arrays_of(group.nodes)
        if group.kind == "scalars":
            writer = ElementWriter(self.storage)
            values = [writer.value(array, ZERO) for array in arrays]
            for array, value in zip(arrays, values, strict=True):
                self.storage.variables[array] = writer.variable(value).text
            return [writer.code]
        # The arrays count as stored only once their loop is written.
        buffers = [self.new_buffer(array) for array in arrays]
        targets = {array: self.storage.buffers.pop(array) for array in arrays}
        methods: dict[str, Callable[..., list[Step]]] = {
            "reduce": self._reduce,
            "scatter": self._scatter,
            "concatenate": self._concatenate,
            "cumulative": self._cumulative,
        }
        if group.kind == "arrays":
            steps = self._arrays(targets)
        else:
            steps = methods[group.kind](group.nodes[0], *buffers)
        self.storage.buffers.update(targets)
        return steps

    def declare_scalars(self, nodes: Sequence[Node]) -> Step:
        writer = ElementWriter(self.storage)
        for node in nodes:
            self.storage.variables[node] = writer.variable(literal(0, node.dtype)).text
        return writer.code

    def assign_scalars(self, pairs: Sequence[tuple[Node, Node]]) -> Step:
        writer = ElementWriter(self.storage)
        variables = self.storage.variables
        for new, old in pairs:
            writer.set(Value(variables[new], new.dtype), writer.value(old, ZERO))
        return writer.code

    def _arrays(self, targets: dict[Node, Buffer]) -> list[Step]:
        def write(writer: ElementWriter, tiling: Tiling) -> None:
            written: set[Index] = set()
            for own in writer.loops(tiling):
                written.update(own)
                values = [[writer.value(array, index) for index in own] for array in targets]
                for buffer, elements in zip(targets.values(), values, strict=True):
                    writer.store(buffer, own, elements)
            if not tiling.overlaps:
                loads = writer.loads.items()
                writer.code.overwritable = {buffer for buffer, at in loads if at <= written}

        return [self._cheapest(write, next(iter(targets)).shape, may_overlap=True).code]

    def _concatenate(self, node: Node, target: Buffer) -> list[Step]:
        axis = node.attrs["dimension"]

        def write(part: Node, start: int, writer: ElementWriter, tiling: Tiling) -> None:
            for own in writer.loops(tiling):
                coordinates = [unravel(index, part.shape) for index in own]
                for each in coordinates:
                    each[axis] += start
                places = [ravel(each, node.shape) for each in coordinates]
                writer.store(target, places, [writer.value(part, index) for index in own])

        steps: list[Step] = []
        start = 0
        for part in node.args:
            code = self._cheapest(functools.partial(write, part, start), part.shape).code
            code.is_partial = start > 0
            steps.append(code)
            start += part.shape[axis]
        return steps

    def _reduce(self, node: Node, *targets: Buffer) -> list[Step]:
        """Each lane makes a result of its own, or else the lanes share each result."""
        operand = node.args[0]
        reduced = squeezed(tuple(operand.shape[axis] for axis in sorted(node.attrs["dimensions"])))

        def by_result(writer: ElementWriter, tiling: Tiling) -> None:
            if tiling.outer and tiling.length > 1 and tiling.unrolled == 1:
                rows = _rows(tiling.outer[-1], tiling.width, node)
                tiling = tiling._replace(rows=rows)
            for own in writer.loops(tiling):
                totals = _accumulate(writer, node, own, Tiling(reduced), tiling.width)
                for target, values in zip(targets, zip(*totals, strict=True), strict=True):
                    writer.store(target, own, values)

        def shared(writer: ElementWriter, tiling: Tiling) -> None:
            for own in writer.loops(Tiling(squeezed(node.shape))):
                [totals] = _accumulate(writer, node, own, tiling, tiling.width)
                for target, total in zip(targets, _fold(writer, node, totals), strict=True):
                    writer.store(target, own, [total])

        writers = [self._cheapest(by_result, node.shape)]
        if _lanes_may_share(node):
            writers.append(self._cheapest(shared, reduced))
        return [min(writers, key=lambda writer: writer.cost).code]

    def _cumulative(self, node: Node, target: Buffer) -> list[Step]:
        [operand] = node.args
        axis = node.attrs["dimension"]
        length = node.shape[axis]
        others = (*node.shape[:axis], 1, *node.shape[axis + 1 :])

        def place(index: Index, step: Index) -> Index:
            coordinates = unravel(index, others)
            coordinates[axis] = dot([step], [-1], length - 1) if node.attrs["is_reverse"] else step
            return ravel(coordinates, node.shape)

        def scan(writer: ElementWriter, index: Index, width: int) -> None:
            total = writer.splat(writer.value(operand, place(index, ZERO)), width)
            writer.store(target, [place(index, ZERO)], [total])
            variable = writer.variable(total)
            for [step] in writer.loops(Tiling((length - 1,))):
                at = place(index, step + 1)
                pair = writer.get(variable), writer.value(operand, at)
                total = writer.apply(node.regions[0], pair)[0]
                writer.set(variable, total)
                writer.store(target, [at], [total])

        def write(writer: ElementWriter, tiling: Tiling) -> None:
            for own in writer.loops(tiling):
                for index in own:
                    scan(writer, index, tiling.width)

        return [self._cheapest(write, others).code]

    def _scatter(self, node: Node, target: Buffer) -> list[Step]:
        """Updates are applied in order. Only the elements of one window go into a vector."""
        operand, _, updates = node.args

        def write(writer: ElementWriter, tiling: Tiling) -> None:
            for own in writer.loops(tiling):
                for at in own:
                    index, starts = access.addressed(node, unravel(at, updates.shape))
                    fits = literal(True, BOOL)
                    for start in (x for x in starts if not is_within(x.array, x.high)):
                        value = writer.resize(writer.value(start.array, start.index), INT64)
                        inside = writer.binary("icmp ule", value, literal(start.high, INT64))
                        fits = inside if fits.constant else writer.binary("and", fits, inside)
                    update = writer.value(updates, at)
                    with writer.only_if(fits):
                        old = writer.load(target, index, may_change=True)
                        [new] = writer.apply(node.regions[0], [old, update])
                        writer.store(target, [index], [new])
            writer.code.is_partial = True

        axes = [axis for axis, size in enumerate(updates.shape) if size > 1]
        shape = squeezed(updates.shape)
        is_window = bool(axes) and axes[-1] in node.attrs.get("update_window_dims", ())
        tiling = Tiling(shape[:-1], shape[-1]) if is_window else Tiling(shape)
        return [Copy(target, self.storage.buffers[operand]), self._written(write, tiling).code]

    def _cheapest(self, write: Write, shape: Shape, *, may_overlap: bool = False) -> ElementWriter:
        writers = []
        for tiling in _tilings(squeezed(shape)):
            writers.append(self._written(write, tiling, may_overlap=may_overlap))
            if not writers[-1].irregular:
                break
        return min(writers, key=lambda writer: writer.cost)

    def _written(self, write: Write, tiling: Tiling, *, may_overlap: bool = False) -> ElementWriter:
        """The width depends on the dtypes and on the accesses, which a first writing shows."""
        width = _width(tiling.length, 4, _MAX_REGISTERS)
        first = tiling._replace(width=width, overlaps=may_overlap and _has_remainder(tiling, width))
        writer = ElementWriter(self.storage)
        write(writer, first)
        # Irregular accesses are written out lane by lane.
        registers = _MAX_REGISTERS if writer.irregular <= _MAX_WIDE_GATHERS else 1
        width = _width(tiling.length, writer.itemsize, registers)
        # A second copy of a long body is slow to compile, and one overlap costs little.
        overlaps = may_overlap and not tiling.outer and len(writer.lines) > _LONG_BODY_LINES
        better = tiling._replace(width=width, overlaps=overlaps and _has_remainder(tiling, width))
        if better != first:
            writer = ElementWriter(self.storage)
            write(writer, better)
        return writer


def _has_remainder(tiling: Tiling, width: int) -> bool:
    return tiling.length > width and tiling.length % width > 0


def _tilings(shape: Shape) -> Iterator[Tiling]:
    """From the longest vectorised loop to none."""
    is_short = len(shape) > 1 and shape[-1] <= MAX_UNROLLED
    for outer in range(len(shape)):
        yield Tiling(shape[:outer], math.prod(shape[outer:]))
        if is_short and outer < len(shape) - 1:
            yield Tiling(shape[:outer], math.prod(shape[outer:-1]), unrolled=shape[-1])
    if shape and shape[-1] > WORD_BITS and shape[-1] % WORD_BITS == 0:
        yield Tiling((*shape[:-1], shape[-1] // WORD_BITS), WORD_BITS)
    yield Tiling(shape)


def _width(length: int, itemsize: int, registers: int) -> int:
    width = min(1 << (length - 1).bit_length(), registers * REGISTER_BYTES // itemsize)
    # Half the width may spare a short loop its remainder.
    return width // 2 if 2 * length == 3 * width else width


def _lanes_may_share(reduction: Node) -> bool:
    """Each lane starts from the initial value, and the lanes meet the elements out of order."""
    operations = [node for node in reduction.regions[0].nodes if node.op != "constant"]
    # `argmax` tests for NaN, and finds the first one only in order.
    if any(node.op == "compare" and node.args[0] is node.args[1] for node in operations):
        return False
    initial = reduction.args[-1]
    if len(operations) > 1 or not operations or operations[0].op not in _IDENTITIES:
        return True
    return initial.op == "constant" and initial.attrs["value"][0] == _IDENTITIES[operations[0].op]


def _rows(count: int, width: int, reduction: Node) -> int:
    """How many rows of results to accumulate at once, as a matrix product needs."""
    row_bytes = width * sum(result.dtype.itemsize for result in reduction.results)
    most = min(_ACCUMULATORS * REGISTER_BYTES // row_bytes, count, _MAX_REGISTERS)
    return min(range(1, max(most, 1) + 1), key=lambda rows: -(-count // rows) * (rows + 1))


def _accumulate(
    writer: ElementWriter, node: Node, indices: list[Index], tiling: Tiling, width: int
) -> list[list[Value]]:
    """For each index, a reduction's totals in each lane, after the loops of `tiling`."""

    def elements(index: Index, step: Index) -> list[Value]:
        return [writer.splat(writer.value(*x), width) for x in access.reduced(node, index, step)]

    is_sum = [inner.op for inner in node.regions[0].nodes] == ["add"]
    if is_sum and tiling.length == width > 1 and not tiling.outer and tiling.unrolled == 1:
        [[step]] = writer.loops(tiling)
        return [elements(index, step) for index in indices]
    initial = [writer.splat(writer.value(x, ZERO), width) for x in node.args[len(node.results) :]]
    variables = {index: [writer.variable(value) for value in initial] for index in indices}
    for steps in writer.loops(tiling):
        for index in indices:
            new = old = list(map(writer.get, variables[index]))
            for step in steps:
                new = writer.apply(node.regions[0], [*new, *elements(index, step)])
            for variable, after, before in zip(variables[index], new, old, strict=True):
                if tiling.length > 1 and writer.active < width:
                    is_active = vector_literal([int(k < writer.active) for k in range(width)], BOOL)
                    after = writer.select(is_active, after, before)
                writer.set(variable, after)
    return [list(map(writer.get, variables[index])) for index in indices]


def _fold(writer: ElementWriter, node: Node, totals: list[Value]) -> list[Value]:
    """Combines the lanes of a reduction's totals, half of them with the other half."""
    while half := totals[0].width // 2:
        writer.active = half
        halves = [writer.shuffle([x], range(k, k + half)) for k in (0, half) for x in totals]
        totals = [writer.splat(x, half) for x in writer.apply(node.regions[0], halves)]
    return totals
