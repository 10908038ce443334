"""Writes the C++ statements that compute single elements of arrays, within one loop."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from evojax_core.fused import access, indexing
from evojax_core.fused.gpu.scalars import c_type, expression, literal
from evojax_core.fused.graph import BOOL, INT32, Node, Region
from evojax_core.fused.indexing import ZERO, Index, Term, counter, unravel
from evojax_core.fused.program import Buffer, Code, Storage
from evojax_core.fused.ranges import is_within

# A serial loop is unrolled until its body has about this many statements.
_MAX_UNROLLED_LINES = 400


class ElementWriter:
    """Appends to `code`. Each distinct expression is written once, and given a variable.

    Attributes:
        loads: The indices at which each buffer has been read.
    """

    def __init__(self, storage: Storage, count: int | None) -> None:
        self.code = Code(count)
        self.loads: dict[Buffer, set[Index]] = {}
        self._storage = storage
        self._values: dict[access.Access, str] = {}
        self._variables: dict[tuple[np.dtype, str], str] = {}
        self._repeats = count or 1

    def write(self, line: str) -> None:
        self.code.lines.append(line)

    def let(self, dtype: np.dtype, text: str) -> str:
        if (dtype, text) not in self._variables:
            self._variables[dtype, text] = self.declare(dtype, text)
        return self._variables[dtype, text]

    def declare(self, dtype: np.dtype, text: str) -> str:
        """A new variable, which may be assigned to."""
        name = self._storage.new_variable()
        self.write(f"{c_type(dtype)} {name} = {text};")
        return name

    def store(self, buffer: Buffer, index: Index, value: str) -> None:
        self.write(f"{self._address(buffer, index)} = {value};")
        self.code.writes[buffer] = self.code.writes.get(buffer, 0) + self._repeats

    def load(self, buffer: Buffer, index: Index) -> str:
        self.loads.setdefault(buffer, set()).add(index)
        self.code.reads[buffer] = self.code.reads.get(buffer, 0) + self._repeats
        return self.let(buffer.dtype, self._address(buffer, index))

    @contextlib.contextmanager
    def block(self, header: str, repeats: int = 1) -> Iterator[None]:
        """A C++ block, whose variables are forgotten at its end."""
        outside = dict(self._values), dict(self._variables), self._repeats
        self._repeats *= repeats
        self.write(f"{header} {{")
        yield
        self.write("}")
        self._values, self._variables, self._repeats = outside

    @contextlib.contextmanager
    def serial_loop(
        self, count: int, lane: Index = ZERO, lanes: int = 1, *, interleaved: bool = True
    ) -> Iterator[Index]:
        """Yields the counter. With `lanes`, this thread takes only its share of the values."""
        steps = -(-count // lanes)
        name = self._storage.new_variable()
        header = len(self.code.lines)
        with self.block("", steps):
            turn = counter(name, steps)
            step = turn * lanes + lane if interleaved else lane * steps + turn
            if count % lanes == 0:
                yield step
            else:
                bounded = self.declare(INT32, self.index(step))
                with self.block(f"if ({bounded} < {count})"):
                    yield counter(bounded, count)
        most = max(_MAX_UNROLLED_LINES // (len(self.code.lines) - header), 1)
        unroll = max(factor for factor in range(1, most + 1) if steps % factor == 0)
        self.code.lines[header] = f"SERIAL_FOR({name}, {steps}, {unroll}) {{"

    def value(self, node: Node, index: Index) -> str:
        """A variable or a literal that holds the element."""
        return access.evaluate((node, index), self._values, self._without_operands, self._compute)

    def index(self, index: Index) -> str:
        terms = [
            self._term(term) + ("" if k == 1 else f" * {k}") for term, k in index.terms.items()
        ]
        if index.constant or not terms:
            terms.append(str(index.constant))
        return " + ".join(terms)

    def apply(self, function: Region, arguments: Sequence[str]) -> list[str]:
        """The results of a function of scalars."""
        return access.apply(function, arguments, self.value, self._compute)

    def reduce(
        self, node: Node, index: Index, lane: Index = ZERO, lanes: int = 1, vector: int = 1
    ) -> list[str]:
        """A reduction's results, or one lane's share, which it reads `vector` at a time."""
        initial = node.args[len(node.results) :]
        totals = [self.let(arg.dtype, self.value(arg, ZERO)) for arg in initial]
        if access.extent(node) == 1:
            values = [self.value(*element) for element in access.reduced(node, index, ZERO)]
            return self.apply(node.regions[0], [*totals, *values])
        totals = [self.declare(arg.dtype, x) for arg, x in zip(initial, totals, strict=True)]
        # Interleaved lanes avoid bank conflicts. But `argmax` finds the first NaN only in order.
        count = access.extent(node) // vector
        with self.serial_loop(count, lane, lanes, interleaved=len(totals) == 1) as step:
            # Copies, since a function may return one of its arguments.
            new = [self.declare(arg.dtype, x) for arg, x in zip(initial, totals, strict=True)]
            for offset in range(vector):
                elements = access.reduced(node, index, step * vector + offset)
                new = self.apply(node.regions[0], [*new, *(self.value(*x) for x in elements)])
            for total, value in zip(totals, new, strict=True):
                self.write(f"{total} = {value};")
        return totals

    def _address(self, buffer: Buffer, index: Index) -> str:
        assert index.low >= 0, "an index may be negative"
        assert index.high < buffer.size, "an index may be past the end"
        return f"{buffer.name}[{self.index(index)}]"

    def _without_operands(self, node: Node, index: Index) -> str | None:
        storage = self._storage
        if node in storage.variables:
            return storage.variables[node]
        if node in storage.buffers:
            return self.load(storage.buffers[node], index)
        if node.op == "constant":
            values = node.attrs["value"]
            if len(values) == 1 or not index.terms:
                return literal(values[index.constant if len(values) > 1 else 0])
            return self.load(storage.constant(node), index)
        if node.op == "iota":
            coordinate = unravel(index, node.shape)[node.attrs["iota_dimension"]]
            return self.let(node.dtype, self.index(coordinate))
        if node.op == "result":
            reduction = node.args[0]
            for result, value in zip(reduction.results, self.reduce(reduction, index), strict=True):
                self._values[result, index] = value
            return self._values[node, index]
        return None

    def _compute(self, node: Node, index: Index, operands: list[str]) -> str:
        if node.op in ("view", "reshape", "gather", "to_memory", "to_register"):
            return operands[-1]
        if node.op != "concatenate":
            return self.let(node.dtype, expression(node, operands))
        value = operands[0]
        for part, operand in zip(access.parts(node, index)[1:], operands[1:], strict=True):
            is_reached = self.let(BOOL, f"{self.index(part.offset)} >= 0")
            value = self.let(node.dtype, f"{is_reached} ? {operand} : {value}")
        return value

    def _term(self, term: Term) -> str:
        match term:
            case indexing.Variable(name):
                return str(name)
            case indexing.Quotient(base, divisor):
                return self.let(INT32, f"(u32)({self.index(base)}) / {divisor}")
            case indexing.Remainder(base, high):
                return self.let(INT32, f"(u32)({self.index(base)}) % {high + 1}")
            case indexing.Clamped(base, high):
                return self.let(INT32, f"clamp_index({self.index(base)}, {high})")
            case indexing.Element(array, index, high):
                value = self.value(array, index)
                text = value if is_within(array, high) else f"clamp_index({value}, {high})"
                return self.let(INT32, text)
