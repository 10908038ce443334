"""Which elements of its operands one element of a node depends on."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from evojax_core.fused.graph import Node, Region
from evojax_core.fused.indexing import ZERO, Element, Index, dot, ravel, unravel

T = TypeVar("T")
# An array, and a flat index into it.
Access = tuple[Node, Index]

_GATHER_FIELDS = (
    *("offset_dims", "collapsed_slice_dims", "start_index_map"),
    *("operand_batching_dims", "start_indices_batching_dims"),
)
_SCATTER_FIELDS = (
    *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
    *("input_batching_dims", "scatter_indices_batching_dims"),
)


class Part(NamedTuple):
    """An operand of a concatenation, which holds the element unless `offset` is out of range."""

    access: Access
    offset: Index


def operands(node: Node, index: Index) -> list[Access]:
    """For any node without regions. The array that a gather reads comes last."""
    if node.op == "view":
        coordinates = unravel(index, node.shape)
        return [(node.args[0], dot(coordinates, node.attrs["strides"], node.attrs["offset"]))]
    if node.op == "concatenate":
        return [part.access for part in parts(node, index)]
    if node.op == "gather":
        source, starts = addressed(node, unravel(index, node.shape))
        return [*((start.array, start.index) for start in starts), (node.args[0], source)]
    return [(arg, index if arg.size > 1 else ZERO) for arg in node.args]


def evaluate(
    element: Access,
    known: dict[Access, T],
    directly: Callable[[Node, Index], T | None],
    from_operands: Callable[[Node, Index, list[T]], T],
) -> T:
    """An element's value. It and those of all elements that it needs are added to `known`."""
    # Chains of operations can be longer than Python's recursion limit.
    stack: list[tuple[Access, list[Access] | None]] = [(element, None)]
    while stack:
        wanted, needed = stack.pop()
        if wanted in known:
            continue
        if needed is not None:
            known[wanted] = from_operands(*wanted, [known[operand] for operand in needed])
        elif (value := directly(*wanted)) is not None:
            known[wanted] = value
        else:
            needed = operands(*wanted)
            stack += [(wanted, needed), *((operand, None) for operand in needed[::-1])]
    return known[element]


def apply(
    function: Region,
    arguments: Sequence[T],
    outside: Callable[[Node, Index], T],
    from_operands: Callable[[Node, Index, list[T]], T],
) -> list[T]:
    """The results of a function of scalars. `outside` gives its constants and what it captures."""
    known = dict(zip(function.parameters, arguments, strict=True))

    def value(node: Node) -> T:
        return known[node] if node in known else outside(node, ZERO)

    for node in function.nodes:
        if node.op != "constant":
            known[node] = from_operands(node, ZERO, list(map(value, node.args)))
    return list(map(value, function.results))


def parts(node: Node, index: Index) -> list[Part]:
    """The operands of a concatenation that may hold the element, in order."""
    axis = node.attrs["dimension"]
    coordinates = unravel(index, node.shape)
    offset = coordinates[axis]
    found = []
    for array in node.args:
        length = array.shape[axis]
        if offset.high >= 0 and offset.low < length:
            coordinates[axis] = offset.clamped(length - 1)
            found.append(Part((array, ravel(coordinates, array.shape)), offset))
        offset += -length
    return found


def extent(reduction: Node) -> int:
    """How many elements go into each of a reduction's results."""
    return reduction.args[0].size // reduction.size


def reduced(reduction: Node, index: Index, step: Index) -> list[Access]:
    """The `step`th elements that go into a reduction's results at `index`."""
    shape = reduction.args[0].shape
    axes = sorted(reduction.attrs["dimensions"])
    kept = iter(unravel(index, reduction.shape))
    summed = iter(unravel(step, tuple(shape[axis] for axis in axes)))
    source = ravel([next(summed if k in axes else kept) for k in range(len(shape))], shape)
    return [(array, source) for array in reduction.args[: len(reduction.results)]]


def addressed(node: Node, coordinates: list[Index]) -> tuple[Index, list[Element]]:
    """Where an element of a gather's result, or of a scatter's updates, lies in the operand.

    Also returns the start indices that this depends on, each clamped so that the window fits.
    """
    is_gather = node.op == "gather"
    window, collapsed, mapped, batched, batch_axes = (
        node.attrs.get(name, ()) for name in (_GATHER_FIELDS if is_gather else _SCATTER_FIELDS)
    )
    indices = node.args[1]
    operand, slices = (node.args[0], node) if is_gather else (node, node.args[2])
    vector_axis = node.attrs.get("index_vector_dim", 0)
    batch = [coordinate for axis, coordinate in enumerate(coordinates) if axis not in window]
    window_axes = iter(window)
    found = []
    starts = []
    for axis, size in enumerate(operand.shape):
        if axis in batched:
            own = batch_axes[batched.index(axis)]
            found.append(batch[own - (own > vector_axis)])
            continue
        own = None if axis in collapsed else next(window_axes)
        found.append(ZERO if own is None else coordinates[own])
        if axis in mapped:
            component = [Index(mapped.index(axis))] * (vector_axis < len(indices.shape))
            at = ravel([*batch[:vector_axis], *component, *batch[vector_axis:]], indices.shape)
            starts.append(Element(indices, at, size - (1 if own is None else slices.shape[own])))
            found[-1] += Index.of(starts[-1])
    return ravel(found, operand.shape), starts


def scatter_sizes(scatter: Node) -> tuple[int, int]:
    """How many threads can share a scatter's updates, and how many each applies in turn."""
    shape = scatter.args[2].shape
    threads = math.prod(shape[axis] for axis in _independent_axes(scatter))
    return threads, scatter.args[2].size // threads


def scattered(scatter: Node, index: Index, step: Index) -> list[Index]:
    """The coordinates of the update that thread `index` applies at `step`."""
    shape = scatter.args[2].shape
    axes = _independent_axes(scatter)
    across = iter(unravel(index, tuple(size for k, size in enumerate(shape) if k in axes)))
    along = iter(unravel(step, tuple(size for k, size in enumerate(shape) if k not in axes)))
    return [next(across if axis in axes else along) for axis in range(len(shape))]


def _independent_axes(scatter: Node) -> list[int]:
    """The axes of the updates along which no two can land on the same element."""
    axes = range(len(scatter.args[2].shape))
    if scatter.attrs.get("unique_indices"):
        return list(axes)
    window, collapsed, mapped, batched, batch_axes = (
        scatter.attrs.get(name, ()) for name in _SCATTER_FIELDS
    )
    windowed = [k for k in range(len(scatter.shape)) if k not in (*collapsed, *batched)]
    fixed = [own for own, axis in zip(window, windowed, strict=True) if axis not in mapped]
    batch = [axis for axis in axes if axis not in window]
    vector_axis = scatter.attrs.get("index_vector_dim", 0)
    return [*fixed, *(batch[axis - (axis > vector_axis)] for axis in batch_axes)]
