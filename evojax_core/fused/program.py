"""A kernel as a sequence of steps on buffers, which the last three passes share."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from evojax_core.fused.graph import Node, UnsupportedError

# A constant is compiled as source text.
_MAX_CONSTANT_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True, order=True)
class Buffer:
    """An array in memory.

    Attributes:
        kind: "argument" (an input or output of the kernel), "constant" or "temporary".
    """

    number: int
    kind: str = dataclasses.field(compare=False)
    dtype: np.dtype = dataclasses.field(compare=False)
    size: int = dataclasses.field(compare=False)

    @property
    def name(self) -> str:
        return f"b{self.number}"

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclasses.dataclass
class Code:
    """Statements that run for each `i` below `count`, or if that is None, once in every thread.

    Attributes:
        reads, writes: The buffers, each with the number of accesses to it.
        overwritable: The buffers of which each `i` reads only the elements that it writes.
        is_partial: Whether some elements of the written buffers keep their values.
    """

    count: int | None
    lines: list[str] = dataclasses.field(default_factory=list)
    reads: dict[Buffer, int] = dataclasses.field(default_factory=dict)
    writes: dict[Buffer, int] = dataclasses.field(default_factory=dict)
    overwritable: set[Buffer] = dataclasses.field(default_factory=set)
    is_partial: bool = False


@dataclasses.dataclass
class Copy:
    target: Buffer
    source: Buffer

    @property
    def reads(self) -> dict[Buffer, int]:
        return {self.source: self.source.size}

    @property
    def writes(self) -> dict[Buffer, int]:
        return {self.target: self.target.size}


@dataclasses.dataclass
class While:
    """`blocks` are the condition, which computes the variable `test`, and the body."""

    test: str
    blocks: list[list["Step"]]


@dataclasses.dataclass
class Case:
    """Runs the block that the variable `selector` gives, or the last if that is out of range."""

    selector: str
    blocks: list[list["Step"]]


class Barrier:
    """All threads of the block wait for each other."""


Step = Code | Copy | While | Case | Barrier


@dataclasses.dataclass
class Program:
    steps: list[Step]
    inputs: list[Buffer]
    outputs: list[Buffer]
    constants: dict[Buffer, np.ndarray]


class Storage:
    """Where each stored node is: in a buffer, or for a scalar, in a variable."""

    def __init__(self) -> None:
        self.buffers: dict[Node, Buffer] = {}
        self.variables: dict[Node, str] = {}
        self.constants: dict[Buffer, np.ndarray] = {}
        self._buffer_numbers = itertools.count()
        self._variable_numbers = itertools.count()
        self._constants_by_value: dict[tuple[np.dtype, bytes], Buffer] = {}

    def new_buffer(self, like: Node, kind: str = "temporary") -> Buffer:
        return Buffer(next(self._buffer_numbers), kind, like.dtype, like.size)

    def new_variable(self) -> str:
        return f"v{next(self._variable_numbers)}"

    def constant(self, node: Node) -> Buffer:
        value = node.attrs["value"]
        if value.nbytes > _MAX_CONSTANT_BYTES:
            raise UnsupportedError(f"a constant of {value.nbytes:,} bytes")
        key = node.dtype, value.tobytes()
        if key not in self._constants_by_value:
            buffer = self._constants_by_value[key] = self.new_buffer(node, "constant")
            self.constants[buffer] = value
        return self._constants_by_value[key]


def walk(steps: list[Step], loops: int = 0) -> Iterator[tuple[Step, int]]:
    """All steps, each with the number of `while` loops around it."""
    for step in steps:
        yield step, loops
        if isinstance(step, While | Case):
            for block in step.blocks:
                yield from walk(block, loops + isinstance(step, While))
