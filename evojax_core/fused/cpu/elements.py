"""Writes the instructions that compute elements of arrays, within one nest of loops.

At most one loop is vectorised. An index that depends on its counter stands for a vector of
elements, which is loaded in the cheapest way that the index's form allows.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evojax_core.fused import access, indexing
from evojax_core.fused.cpu import instructions
from evojax_core.fused.cpu.assembler import (
    INT64,
    Assembler,
    Value,
    literal,
    llvm_type,
    padded,
    vector_literal,
)
from evojax_core.fused.cpu.schedule import MAX_UNROLLED
from evojax_core.fused.graph import BOOL, INT32, Node, Region, Shape
from evojax_core.fused.indexing import ZERO, Index, Term, counter, ravel, unravel
from evojax_core.fused.program import Buffer, Code, Storage
from evojax_core.fused.ranges import is_within

_BYTE = np.dtype(np.uint8)
_POINTER = np.dtype(np.uintp)


class Tiling(NamedTuple):
    """How loops cover an array, in row-major order.

    Attributes:
        outer: The length of each plain loop.
        length: The length of the vectorised loop within them, or 1 if there is none.
        width: Its number of lanes, a power of two: LLVM would keep any other in scalars.
        unrolled: The number of consecutive elements that each lane computes.
        overlaps: Whether a remainder is covered by a vector that overlaps the one before it. If
            not, the loop's body is written a second time, for a vector that is partly padding.
        rows: How many iterations of the last plain loop are done at once, sharing their loads.
            The last of these groups overlaps the one before it.
    """

    outer: Shape
    length: int = 1
    width: int = 1
    unrolled: int = 1
    overlaps: bool = False
    rows: int = 1


class ElementWriter(Assembler):
    """Each distinct element is computed once.

    Attributes:
        loads: The indices at which each buffer has been read.
        irregular: How many vectors so far are not of evenly and closely spaced elements.
        itemsize: The largest of any vector that has been loaded or stored.
    """

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage.new_variable)
        self.code = Code(None, self.lines)
        self.loads: dict[Buffer, set[Index]] = {}
        self.irregular = 0
        self.itemsize = 4
        self._storage = storage
        self._values: dict[access.Access, Value] = {}
        self._counters: dict[object, Value] = {}
        self._vectorised: str | None = None
        self._width = 1

    def loops(self, tiling: Tiling) -> Iterator[list[Index]]:
        """Yields within the loops, for each copy of their body, the flat indices that it covers."""
        outer, length, width, unrolled, overlaps, rows = tiling
        names = [self._storage.new_variable() for _ in outer]

        starts = [*outer[:-1], *(count - rows + 1 for count in outer[-1:])]

        def indices(start: Value, active: int) -> list[Index]:
            name = self._storage.new_variable()
            if length > 1:
                self._counters[name] = start
                self._vectorised, self._width, self.active = name, width, active
            counters = [*map(counter, names, starts), counter(name, length)]
            first = ravel(counters, (*outer, length)) * unrolled
            return [
                first + (row * length * unrolled + k)
                for row in range(rows)
                for k in range(unrolled)
            ]

        remainder = 0 if overlaps else length % width
        with contextlib.ExitStack() as stack:
            for name, count in zip(names, outer, strict=True):
                step = rows if name == names[-1] else 1
                self._counters[name] = stack.enter_context(self._blocks(count, step))
            if length >= width:
                with self._blocks(length - remainder, width) as start:
                    yield indices(start, width)
            if remainder:
                yield indices(literal(length - remainder, INT64), remainder)

    def value(self, node: Node, index: Index) -> Value:
        return access.evaluate((node, index), self._values, self._without_operands, self._compute)

    def apply(self, function: Region, arguments: Sequence[Value]) -> list[Value]:
        """The results of a function of scalars, for each lane."""
        return access.apply(function, arguments, self.value, self._compute)

    def load(self, buffer: Buffer, index: Index, *, may_change: bool = False) -> Value:
        self.loads.setdefault(buffer, set()).add(index)
        self.code.reads[buffer] = self.code.reads.get(buffer, 0) + self.repeats
        dtype = _BYTE if buffer.dtype == BOOL else buffer.dtype

        def read(pointer: Value, width: int) -> Value:
            text = f"load {llvm_type(dtype, width)}, ptr {pointer.text}, align 1"
            if may_change:
                return self.make_here(dtype, width, text)
            return self.make(dtype, width, text, [pointer])

        pointers, stride = self._pointers(buffer, index, MAX_UNROLLED)
        if stride:
            span = abs(stride) * (self.active - 1) + 1
            lanes = padded(range(span)[::stride], self._width)
            value = self.shuffle([read(pointers[0], span)], lanes)
        elif len(pointers) > 1:
            value = self.vector([read(pointer, 1) for pointer in pointers], self._width)
        else:
            value = read(pointers[0], 1)
        return self.binary("icmp ne", value, literal(0, _BYTE)) if buffer.dtype == BOOL else value

    def store(self, buffer: Buffer, indices: Sequence[Index], values: Sequence[Value]) -> None:
        self.code.writes[buffer] = self.code.writes.get(buffer, 0) + self.repeats
        if buffer.dtype == BOOL:
            values = [self.resize(value, _BYTE) for value in values]
        count = len(indices)
        width = self._width
        pointers, stride = self._pointers(buffer, indices[0], count)
        if stride == count and list(indices) == [indices[0] + k for k in range(count)]:
            whole = self.vector([self.splat(value, width) for value in values], count * width)
            lanes = itertools.product(range(self.active), range(count))
            whole = self.shuffle([whole], [k * width + lane for lane, k in lanes])
            self.write(f"store {whole}, ptr {pointers[0].text}, align 1", count)
        elif count > 1:
            for index, value in zip(indices, values, strict=True):
                self.store(buffer, [index], [value])
        else:
            for lane, pointer in enumerate(self._pointers(buffer, indices[0], 0)[0]):
                self.write(f"store {self.shuffle(values, [lane])}, ptr {pointer.text}, align 1", 1)

    @contextlib.contextmanager
    def _blocks(self, count: int, size: int) -> Iterator[Value]:
        """Yields the start of each block. The last is moved back if it would run past the end."""
        with self.loop(count, size) as start:
            last = literal(count - size, INT64)
            yield self.intrinsic("umin", start, last) if count % size else start

    def _pointers(self, buffer: Buffer, index: Index, max_stride: int) -> tuple[list[Value], int]:
        """The lowest address and the stride, if that is small. Else each lane's address, and 0."""
        assert index.low >= 0, "an index may be negative"
        assert index.high < buffer.size, "an index may be past the end"
        element = llvm_type(_BYTE if buffer.dtype == BOOL else buffer.dtype)

        def moved(pointer: Value, offset: Value) -> Value:
            text = f"getelementptr {element}, ptr {pointer.text}, {offset}"
            return self.make(_POINTER, 1, text, [pointer, offset], 0)

        pointer = Value(f"%{buffer.name}", _POINTER)
        stride = 0
        irregular: dict[Term, int] = {}
        uniform = []
        for term, k in index.terms.items():
            if isinstance(term, indexing.Variable):
                uniform.append(self._scaled(self._counters[term.name], k))
                stride += k * (term.name == self._vectorised)
            elif (value := self._term(term)).width > 1:
                irregular[term] = k
            else:
                uniform.append(self._scaled(value, k))
        for offset in sorted([literal(index.constant, INT64), *uniform], key=lambda x: x.depth):
            pointer = pointer if offset.constant == 0 else moved(pointer, offset)
        if not stride and not irregular:
            return [pointer], 0
        self.itemsize = max(self.itemsize, buffer.dtype.itemsize)
        steps = [literal(stride * lane, INT64) for lane in range(self.active)]
        if not irregular and abs(stride) <= max_stride:
            return [pointer if stride > 0 else moved(pointer, steps[-1])], stride
        self.irregular += 1
        pointers = [moved(pointer, step) for step in steps]
        if irregular:
            offsets = self._index(Index(0, irregular))
            pointers = [moved(p, self.shuffle([offsets], [k])) for k, p in enumerate(pointers)]
        return pointers, 0

    def _index(self, index: Index) -> Value:
        """An int64 scalar, or an int32 vector if the lanes differ."""
        terms = [self._scaled(self._term(term), k) for term, k in index.terms.items()]
        total = literal(index.constant, INT64)
        for term in sorted(terms, key=lambda term: (term.width, term.depth)):
            is_first = total.constant == 0
            total = term if is_first else self.binary("add", self.resize(total, term.dtype), term)
        return total

    def _scaled(self, value: Value, factor: int) -> Value:
        if value.constant is not None:
            return literal(value.constant.item() * factor, value.dtype)
        return value if factor == 1 else self.binary("mul", value, literal(factor, value.dtype))

    def _term(self, term: Term) -> Value:
        match term:
            case indexing.Variable(name):
                start = self._counters[name]
                if name != self._vectorised:
                    return start
                lanes = vector_literal(range(self._width))
                return self.binary("add", self.resize(start, INT32), lanes)
            case indexing.Element(array, index, high):
                value = self.value(array, index)
                if not is_within(array, high):
                    value = self._clamped(value, high)
                return self.resize(value, INT64 if value.width == 1 else INT32)
        base = self._index(term.base)
        self.irregular += base.width > 1
        if isinstance(term, indexing.Clamped):
            return self._clamped(base, term.high)
        if isinstance(term, indexing.Quotient):
            return self.binary("udiv", base, literal(term.divisor, base.dtype), 3)
        return self.binary("urem", base, literal(term.high + 1, base.dtype), 5)

    def _clamped(self, value: Value, high: int) -> Value:
        if value.dtype.kind == "i":
            value = self.intrinsic("smax", value, literal(0, value.dtype))
        high = min(high, np.iinfo(value.dtype).max)
        return self.intrinsic("umin", value, literal(high, value.dtype))

    def _without_operands(self, node: Node, index: Index) -> Value | None:
        storage = self._storage
        if node in storage.variables:
            text = f"load {llvm_type(node.dtype)}, ptr {storage.variables[node]}"
            return self.make(node.dtype, 1, text, [], 0)
        if node in storage.buffers:
            return self.load(storage.buffers[node], index)
        if node.op == "constant":
            values = node.attrs["value"]
            if len(values) == 1 or not index.terms:
                return literal(values[index.constant if len(values) > 1 else 0], node.dtype)
            return self.load(storage.constant(node), index)
        if node.op == "iota":
            coordinate = self._index(unravel(index, node.shape)[node.attrs["iota_dimension"]])
            if node.dtype.kind == "f":
                return self.cast("sitofp", coordinate, node.dtype)
            return self.resize(coordinate, node.dtype)
        if node.op == "result":
            return self._unrolled_reduction(node.args[0], index)[node.args[0].results.index(node)]
        return None

    def _unrolled_reduction(self, node: Node, index: Index) -> list[Value]:
        totals = [self.value(arg, ZERO) for arg in node.args[len(node.results) :]]
        for step in range(access.extent(node)):
            elements = [self.value(*x) for x in access.reduced(node, index, Index(step))]
            totals = self.apply(node.regions[0], [*totals, *elements])
        return totals

    def _compute(self, node: Node, index: Index, operands: list[Value]) -> Value:
        if node.op in ("view", "reshape", "gather", "to_memory", "to_register"):
            return operands[-1]
        if node.op != "concatenate":
            return instructions.compute(self, node, operands)
        value = operands[0]
        for part, operand in zip(access.parts(node, index)[1:], operands[1:], strict=True):
            offset = self._index(part.offset)
            is_reached = instructions.compare(self, "ge", offset, literal(0, offset.dtype))
            value = self.select(is_reached, operand, value)
        return value
