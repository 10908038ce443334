"""Writes LLVM IR as text. Each instruction is written once, outside all loops that it can leave."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evojax_core.fused.graph import BOOL, INT32

INT64 = np.dtype(np.int64)
REGISTER_BYTES = 32
_LOOP_COST = 2


class Value(NamedTuple):
    """An LLVM value.

    Attributes:
        text: Its name, or a literal.
        width: Its number of lanes, or 1 for a scalar.
        depth: The number of loops around the instruction that makes it.
        constant: For a scalar literal, its value.
    """

    text: str
    dtype: np.dtype
    width: int = 1
    depth: int = 0
    constant: np.generic | None = None

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def llvm_type(dtype: np.dtype, width: int = 1) -> str:
    if dtype.kind == "f":
        scalar = "float" if dtype.itemsize == 4 else "double"
    else:
        scalar = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return scalar if width == 1 else f"<{width} x {scalar}>"


def literal(value: float | np.generic, dtype: np.dtype) -> Value:
    scalar = dtype.type(value)
    if dtype.kind == "f":
        # LLVM spells both float types by the bits of a double.
        text = f"0x{np.float64(scalar).view(np.uint64):016X}"
    else:
        text = str(int(scalar) if dtype == BOOL else scalar.view(f"i{dtype.itemsize}"))
    return Value(text, dtype, constant=scalar)


def vector_literal(lanes: Sequence[object], dtype: np.dtype = INT32) -> Value:
    element = llvm_type(dtype)
    return Value(f"<{', '.join(f'{element} {lane}' for lane in lanes)}>", dtype, len(lanes))


@dataclasses.dataclass
class _Scope:
    repeats: int
    lines: list[str] = dataclasses.field(default_factory=list)


class Assembler:
    """The instructions of one group of the schedule.

    Attributes:
        cost: An estimate of how many machine instructions they run.
        active: How many leading lanes of the vectorised loop hold elements.
    """

    def __init__(self, new_name: Callable[[], str]) -> None:
        self.cost = 0.0
        self.active = 1
        self._new_name = new_name
        self._scopes = [_Scope(1)]
        self._made: dict[str, Value] = {}

    @property
    def lines(self) -> list[str]:
        return self._scopes[0].lines

    @property
    def repeats(self) -> int:
        return self._scopes[-1].repeats

    def write(self, line: str, cost: float = 0) -> None:
        self._scopes[-1].lines.append(line)
        self.cost += cost * self.repeats

    def make(
        self, dtype: np.dtype, width: int, text: str, operands: Sequence[Value], cost: float = 1
    ) -> Value:
        """The result of an instruction that depends on its operands alone."""
        if text not in self._made:
            depth = max((operand.depth for operand in operands), default=0)
            made = self._made[text] = Value("%" + self._new_name(), dtype, width, depth)
            scope = self._scopes[depth]
            scope.lines.append(f"{made.text} = {text}")
            self.cost += cost * scope.repeats * registers(made)
        return self._made[text]

    def make_here(self, dtype: np.dtype, width: int, text: str, cost: float = 1) -> Value:
        """The result of an instruction that must stay in place: a load of what may change."""
        made = Value("%" + self._new_name(), dtype, width, len(self._scopes) - 1)
        self.write(f"{made.text} = {text}", cost * registers(made))
        return made

    def lanewise(self, dtype: np.dtype, form: str, *operands: Value, cost: float = 1) -> Value:
        """An instruction on operands of which the scalars are broadcast to the others' width.

        In the form, {0} is the first operand with its type, and {type} the result's type.
        """
        width = max(operand.width for operand in operands)
        operands = tuple(self.splat(operand, width) for operand in operands)
        text = form.format(*operands, type=llvm_type(dtype, width))
        return self.make(dtype, width, text, operands, cost)

    def binary(self, instruction: str, first: Value, second: Value, cost: float = 1) -> Value:
        dtype = BOOL if "cmp" in instruction else first.dtype
        return self.lanewise(dtype, instruction + " {0}, {1.text}", first, second, cost=cost)

    def select(self, condition: Value, first: Value, second: Value) -> Value:
        if condition.constant is not None:
            return first if condition.constant else second
        return self.lanewise(first.dtype, "select {0}, {1}, {2}", condition, first, second)

    def cast(self, instruction: str, value: Value, dtype: np.dtype) -> Value:
        if llvm_type(dtype) == llvm_type(value.dtype) and value.constant is None:
            return value._replace(dtype=dtype)
        cost = instruction != "bitcast"
        return self.lanewise(dtype, instruction + " {0} to {type}", value, cost=cost)

    def resize(self, value: Value, dtype: np.dtype) -> Value:
        """An integer or a boolean in another integer type."""
        if value.constant is not None:
            return literal(value.constant.astype(dtype), dtype)
        if value.dtype.itemsize > dtype.itemsize:
            return self.cast("trunc", value, dtype)
        return self.cast("sext" if value.dtype.kind == "i" else "zext", value, dtype)

    def intrinsic(self, name: str, *operands: Value, flags: str = "", cost: float = 1) -> Value:
        dtype = operands[0].dtype
        width = max(operand.width for operand in operands)
        kind = "f" if dtype.kind == "f" else "i"
        suffix = f"v{width}" * (width > 1) + f"{kind}{8 * dtype.itemsize}"
        arguments = ", ".join(f"{{{k}}}" for k in range(len(operands)))
        form = f"call {{type}} @llvm.{name}.{suffix}({arguments}{flags})"
        return self.lanewise(dtype, form, *operands, cost=cost)

    def splat(self, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        if value.constant is not None:
            return Value(f"splat ({value})", value.dtype, width)
        if value.dtype == BOOL:
            # AVX2 has no vectors of bits. It would widen this one again for each use.
            mask = self.splat(self.cast("sext", value, INT32), width)
            return self.binary("icmp slt", mask, literal(0, INT32), cost=0)
        first = self.insert(Value("poison", value.dtype, width), value, 0)
        return self.shuffle([first], [0] * width)

    def insert(self, vector: Value, value: Value, lane: int) -> Value:
        text = f"insertelement {vector}, {value}, i32 {lane}"
        return self.make(vector.dtype, vector.width, text, [vector, value], 1 / registers(vector))

    def shuffle(self, vectors: Sequence[Value], lanes: Sequence[object]) -> Value:
        """Lanes of one vector, or of two of one width that are numbered in turn."""
        first = vectors[0]
        if first.width == 1:
            return self.splat(first, len(lanes))
        if list(lanes) == list(range(first.width)):
            return first
        if len(lanes) == 1:
            return self.make(first.dtype, 1, f"extractelement {first}, i32 {lanes[0]}", [first])
        second = vectors[1] if len(vectors) > 1 else Value("poison", first.dtype, first.width)
        text = f"shufflevector {first}, {second}, {vector_literal(lanes)}"
        return self.make(first.dtype, len(lanes), text, vectors)

    def vector(self, values: Sequence[Value], width: int) -> Value:
        """The concatenation of scalars, or of vectors of one width, padded or cut to a width."""
        if values[0].width == 1 and len(values) > 1:
            whole = Value("poison", values[0].dtype, width)
            for lane, value in enumerate(values):
                whole = self.insert(whole, value, lane)
            return whole
        while len(values) > 1:
            lanes = range(2 * values[0].width)
            values = [self.shuffle(values[k : k + 2], lanes) for k in range(0, len(values), 2)]
        return self.shuffle(values, padded(range(values[0].width), width))

    def variable(self, initial: Value) -> Value:
        """A new variable, for `get` and `set`. LLVM keeps it in registers."""
        variable = Value("%" + self._new_name(), initial.dtype, initial.width)
        self.write(f"{variable.text} = alloca {variable.type}")
        self.set(variable, initial)
        return variable

    def get(self, variable: Value) -> Value:
        text = f"load {variable.type}, ptr {variable.text}"
        return self.make_here(variable.dtype, variable.width, text, 0)

    def set(self, variable: Value, value: Value) -> None:
        self.write(f"store {self.splat(value, variable.width)}, ptr {variable.text}")

    @contextlib.contextmanager
    def loop(self, count: int, step: int = 1) -> Iterator[Value]:
        """Yields the counter, which takes the values of `range(0, count, step)`."""
        if count <= step:
            yield literal(0, INT64)
            return
        name = self._new_name()
        self._scopes.append(_Scope(self.repeats * -(-count // step)))
        self.cost += _LOOP_COST * self.repeats
        yield Value("%" + name, INT64, depth=len(self._scopes) - 1)
        body = self._scopes.pop().lines
        self._scopes[-1].lines += [
            *start_block(f"{name}.before"),
            *start_block(f"{name}.body"),
            f"%{name} = phi i64 [0, %{name}.before], [%{name}.next, %{name}.latch]",
            *body,
            *start_block(f"{name}.latch"),
            f"%{name}.next = add nuw nsw i64 %{name}, {step}",
            f"%{name}.more = icmp ult i64 %{name}.next, {count}",
            f"br i1 %{name}.more, label %{name}.body, label %{name}.after",
            f"{name}.after:",
        ]

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        if condition.constant:
            yield
            return
        name = self._new_name()
        self._scopes.append(_Scope(self.repeats))
        yield
        body = self._scopes.pop().lines
        branch = f"br {condition}, label %{name}.then, label %{name}.after"
        self._scopes[-1].lines += [branch, f"{name}.then:", *body, *start_block(f"{name}.after")]


def padded(lanes: Sequence[int], width: int) -> list[object]:
    """Lane numbers for a shuffle. LLVM may fill the "poison" ones with anything."""
    return [*lanes, *["poison"] * (width - len(lanes))][:width]


def start_block(label: str) -> list[str]:
    return [f"br label %{label}", f"{label}:"]


def registers(value: Value) -> int:
    # A comparison's result is as wide as its operands.
    return -(-value.width * max(value.dtype.itemsize, 4) // REGISTER_BYTES)
