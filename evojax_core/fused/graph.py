"""The compiler's intermediate representation: a dataflow graph of arrays, as in StableHLO."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Shape = tuple[int, ...]

BOOL = np.dtype(bool)
INT32 = np.dtype(np.int32)


class UnsupportedError(ValueError):
    """The program has an operation, a dtype or a size that a fused kernel cannot take."""

    def __str__(self) -> str:
        return f"A fused kernel cannot take {self.args[0]}. Use backend='xla' or 'auto'."


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """An operation, and the array that it makes.

    Attributes:
        op: StableHLO's name for it, or one of the compiler's own, such as "view".
        results: For an operation with regions, one "result" node for each array that it makes.
        interval: The least and the greatest value that its integers can have, if that is known.
    """

    op: str
    args: tuple["Node", ...]
    shape: Shape
    dtype: np.dtype
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    regions: tuple["Region", ...] = ()
    results: tuple["Node", ...] = ()
    interval: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.op}:{self.dtype}{list(self.shape)}"


@dataclasses.dataclass(eq=False)
class Region:
    """A function, with its nodes in topological order. They may use those of enclosing regions."""

    parameters: list[Node] = dataclasses.field(default_factory=list)
    nodes: list[Node] = dataclasses.field(default_factory=list)
    results: list[Node] = dataclasses.field(default_factory=list)

    def add(
        self, op: str, args: Sequence[Node], shape: Sequence[int], dtype: np.dtype, **attrs: Any
    ) -> Node:
        self.nodes.append(Node(op, tuple(args), tuple(shape), dtype, attrs))
        return self.nodes[-1]

    def add_with_regions(
        self,
        op: str,
        args: Sequence[Node],
        regions: Sequence["Region"],
        types: Sequence[tuple[Shape, np.dtype]],
        **attrs: Any,
    ) -> list[Node]:
        """The results, which have the given shapes and dtypes."""
        shape, dtype = types[0] if types else ((), BOOL)
        node = self.add(op, args, shape, dtype, **attrs)
        node.regions = tuple(regions)
        node.results = tuple(self.add("result", [node], *type_) for type_ in types)
        return list(node.results)


def arrays_of(nodes: Sequence[Node]) -> list[Node]:
    """The arrays that the nodes make. One with regions makes its `results`."""
    return [array for node in nodes for array in node.results or [node]]


def strides_of(shape: Shape) -> Shape:
    """The row-major strides, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
