"""Rewrites StableHLO's many operations as the few that the later passes know.

Those are the elementwise operations, `constant`, `iota`, `reshape`, `view`, `concatenate`,
`gather`, `scatter`, `reduce`, `while` and `case`, and for one thread `cumulative`.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from evojax_core.fused.builder import Builder, resized
from evojax_core.fused.graph import Node, Region, Shape, UnsupportedError, strides_of
from evojax_core.fused.sorting import sort

_MIN_USES_TO_TRANSPOSE = 4

Rule = Callable[[Builder, Node], Node | Sequence[Node] | None]


def expand(region: Region, replaced: dict[Node, Node], parallel: bool) -> None:
    """Rewrite a region in place. `replaced` collects the new node for each old one."""
    builder = Builder(parallel=parallel)
    for node in region.nodes:
        if node in replaced:
            continue
        node.args = tuple(replaced.get(arg, arg) for arg in node.args)
        for inner in node.regions:
            expand(inner, replaced, parallel)
        old = node.results or (node,)
        new = _RULES[node.op](builder, node) if node.op in _RULES and node.size else None
        if new is None:
            builder.nodes.append(node)
        else:
            replaced.update(zip(old, [new] if isinstance(new, Node) else new, strict=True))
    region.nodes = builder.nodes
    region.results = [replaced.get(result, result) for result in region.results]


def _broadcast(builder: Builder, node: Node) -> Node:
    return builder.broadcast(node.args[0], node.shape, node.attrs["broadcast_dimensions"])


def _transpose(builder: Builder, node: Node) -> Node:
    strides = strides_of(node.args[0].shape)
    return builder.view(node.args[0], node.shape, [strides[k] for k in node.attrs["permutation"]])


def _slice(builder: Builder, node: Node) -> Node:
    strides = np.array(strides_of(node.args[0].shape), int)
    offset = int(np.dot(strides, node.attrs["start_indices"]))
    steps = strides * np.array(node.attrs["strides"], int)
    return builder.view(node.args[0], node.shape, steps.tolist(), offset)


def _reverse(builder: Builder, node: Node) -> Node:
    strides = list(strides_of(node.shape))
    offset = 0
    for axis in node.attrs["dimensions"]:
        offset += (node.shape[axis] - 1) * strides[axis]
        strides[axis] *= -1
    return builder.view(node.args[0], node.shape, strides, offset)


def _concatenate(builder: Builder, node: Node) -> Node:
    return builder.concatenate(node.args, node.attrs["dimension"])


def _pad(builder: Builder, node: Node) -> Node:
    array, filler = node.args
    if not array.size:
        return builder.broadcast(filler, node.shape)

    def padded(array: Node, axis: int, low: int, high: int) -> Node:
        before, after = (
            builder.broadcast(filler, resized(array.shape, axis, max(size, 0)))
            for size in (low, high)
        )
        array = builder.concatenate([before, array, after], axis)
        return builder.slice(array, axis, max(-low, 0), array.shape[axis] - max(-high, 0))

    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    for axis, (low, high, gap) in enumerate(zip(*map(node.attrs.get, names), strict=True)):
        if gap:
            shape = array.shape
            array = builder.reshape(array, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
            array = padded(array, axis + 1, 0, gap)
            array = builder.reshape(array, resized(shape, axis, shape[axis] * (gap + 1)))
        array = padded(array, axis, low, high - gap)
    return array


def _index_vector(builder: Builder, starts: Sequence[Node]) -> Node:
    return builder.concatenate([builder.reshape(start, (1,)) for start in starts], 0)


def _dynamic_slice(builder: Builder, node: Node) -> Node:
    array, *starts = node.args
    if node.shape == array.shape:
        return array
    axes = tuple(range(len(starts)))
    args = [array, _index_vector(builder, starts)]
    return builder.add(
        "gather", args, node.shape, node.dtype, offset_dims=axes, start_index_map=axes
    )


def _dynamic_update_slice(builder: Builder, node: Node) -> Node:
    array, update, *starts = node.args
    if update.size in (0, array.size):
        return update if update.size else array
    clamped = []
    for start, size, window in zip(starts, array.shape, update.shape, strict=True):
        last = min(size - window, np.iinfo(start.dtype).max)
        low, high = (builder.constant(bound, start.dtype) for bound in (0, last))
        clamped.append(builder.apply("clamp", low, start, high))
    axes = tuple(range(len(starts)))
    indices = _index_vector(builder, clamped)
    return builder.assign(
        array, indices, update, update_window_dims=axes, scatter_dims_to_operand_dims=axes
    )


def _scatter(builder: Builder, node: Node) -> Node | None:
    if len(node.results) > 1:
        raise UnsupportedError("a scatter into several arrays at once")
    return None if node.args[2].size else node.args[0]


def _reduce(builder: Builder, node: Node) -> list[Node] | None:
    initial = node.args[len(node.results) :]
    if node.args[0].size:
        return None
    return [builder.broadcast(value, node.shape) for value in initial]


def _dot_general(builder: Builder, node: Node) -> Node:
    """The sum of a product, whose axes are the contracted ones and then the result's."""
    lhs = node.args[0]
    summed = tuple(lhs.shape[axis] for axis in node.attrs.get("lhs_contracting_dimensions", ()))
    shape = (*summed, *node.shape)
    if not math.prod(summed):
        return builder.broadcast(builder.constant(0, node.dtype), node.shape)
    factors = []
    free = iter(range(len(summed) + len(node.attrs.get("lhs_batching_dimensions", ())), len(shape)))
    for side, array in zip(("lhs", "rhs"), node.args, strict=True):
        common = (
            *node.attrs.get(f"{side}_contracting_dimensions", ()),
            *node.attrs.get(f"{side}_batching_dimensions", ()),
        )
        axes = [common.index(k) if k in common else next(free) for k in range(len(array.shape))]
        array = builder.convert(array, node.dtype)
        if not builder.parallel and math.prod(shape) >= _MIN_USES_TO_TRANSPOSE * array.size:
            array, axes = _with_vectors_contiguous(builder, array, axes, shape)
        factors.append(builder.broadcast(array, shape, axes))
    return builder.sum(builder.apply("multiply", *factors), range(len(summed)))


def _with_vectors_contiguous(
    builder: Builder, array: Node, axes: list[int], shape: Shape
) -> tuple[Node, list[int]]:
    """A factor, transposed in memory if the product's last axis is not its own last."""
    last = max((axis for axis, size in enumerate(shape) if size > 1), default=0)
    if last not in axes[:-1]:
        return array, axes
    ordered = sorted(axes)
    moved = tuple(shape[axis] for axis in ordered)
    array = builder.broadcast(array, moved, [ordered.index(axis) for axis in axes])
    return builder.apply("to_memory", array), ordered


def _sort(builder: Builder, node: Node) -> list[Node]:
    def precedes(first: list[Node], second: list[Node]) -> Node:
        interleaved = [array for pair in zip(first, second, strict=True) for array in pair]
        return builder.map(node.regions[0], interleaved)[0]

    return sort(builder, node.args, node.attrs.get("dimension", -1) % len(node.shape), precedes)


def _top_k(builder: Builder, node: Node) -> list[Node]:
    def precedes(first: list[Node], second: list[Node]) -> Node:
        return builder.compare("GT", first[0], second[0], "TOTALORDER")

    axis = len(node.shape) - 1
    arrays = [node.args[0], builder.iota(node.args[0].shape, axis)]
    ordered = sort(builder, arrays, axis, precedes)
    return [builder.slice(array, axis, 0, node.shape[axis]) for array in ordered]


def _cumulative(builder: Builder, array: Node, combine: Region, axis: int, reverse: bool) -> Node:
    """An inclusive scan. In parallel it takes log n steps (Hillis and Steele, 1986)."""
    size = array.shape[axis]
    if not builder.parallel and size > 1:
        types = [(array.shape, array.dtype)]
        attrs = {"dimension": axis, "is_reverse": reverse}
        return builder.add_with_regions("cumulative", [array], [combine], types, **attrs)[0]
    for shift in (1 << level for level in range((size - 1).bit_length())):
        pair = [builder.slice(array, axis, start, start + size - shift) for start in (0, shift)]
        combined = builder.map(combine, pair)[0]
        if reverse:
            parts = [combined, builder.slice(array, axis, size - shift, size)]
        else:
            parts = [builder.slice(array, axis, 0, shift), combined]
        array = builder.concatenate(parts, axis)
    return array


def _reduce_window(builder: Builder, node: Node) -> Node:
    """JAX writes `cumsum` and its like as a window that is as long as the axis."""
    window = node.attrs["window_dimensions"]
    axis = int(np.argmax(window))
    reach = node.shape[axis] - 1
    padding = node.attrs.get("padding", (0, 0) * len(window))
    own = padding[2 * axis : 2 * axis + 2]
    steps = "window_strides", "base_dilations", "window_dilations"
    if len(node.results) == 1 and node.shape == node.args[0].shape:
        is_dense = all(step == 1 for name in steps for step in node.attrs.get(name, ()))
        if is_dense and math.prod(window) == 1 and not any(padding):
            return node.args[0]
        if is_dense and math.prod(window) == reach + 1 and own in ((reach, 0), (0, reach)):
            return _cumulative(builder, node.args[0], node.regions[0], axis, own[1] > 0)
    raise UnsupportedError("a reduce_window that is not a cumulative reduction")


def _scan(builder: Builder, node: Node) -> list[Node]:
    """Newer versions of JAX write `cumsum` as a scan from the operation's identity."""
    combine = node.regions[0]
    if not node.attrs.get("is_associative") or len(node.args) != 2 or len(combine.nodes) != 1:
        raise UnsupportedError("a chlo.scan that is not a cumulative reduction")
    axis = node.attrs["dimension"]
    reverse = node.attrs.get("is_reverse", False)
    array = _cumulative(builder, node.args[0], combine, axis, reverse)
    last = 0 if reverse else array.shape[axis] - 1
    return [array, builder.reshape(builder.slice(array, axis, last, last + 1), node.args[1].shape)]


def _bitcast_convert(builder: Builder, node: Node) -> Node | None:
    """Between types of different widths, the narrow one has a last axis, lowest part first."""
    array = node.args[0]
    if array.dtype.itemsize == node.dtype.itemsize:
        return None
    source, target = (np.dtype(f"u{x.dtype.itemsize}") for x in (array, node))
    words = builder.convert(array, source, "bitcast_convert")
    if source.itemsize > target.itemsize:
        axis = len(array.shape)
        width = builder.constant(8 * target.itemsize, source)
        shifts = builder.apply("multiply", builder.iota(node.shape, axis, source), width)
        words = builder.broadcast(words, node.shape, range(axis))
        words = builder.convert(builder.apply("shift_right_logical", words, shifts), target)
    else:
        parts = []
        for k in range(array.shape[-1]):
            part = builder.reshape(builder.slice(words, len(node.shape), k, k + 1), node.shape)
            shift = builder.constant(8 * k * source.itemsize, target)
            parts.append(builder.apply("shift_left", builder.convert(part, target), shift))
        words = functools.reduce(functools.partial(builder.apply, "or"), parts)
    return builder.convert(words, node.dtype, "bitcast_convert")


def _case(builder: Builder, node: Node) -> list[Node] | None:
    if len(node.regions) > 1:
        return None
    builder.nodes += node.regions[0].nodes
    return node.regions[0].results


_RULES: dict[str, Rule] = {
    "bitcast_convert": _bitcast_convert,
    "broadcast_in_dim": _broadcast,
    "case": _case,
    "concatenate": _concatenate,
    "dot_general": _dot_general,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "pad": _pad,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "reverse": _reverse,
    "scan": _scan,
    "scatter": _scatter,
    "slice": _slice,
    "sort": _sort,
    "top_k": _top_k,
    "transpose": _transpose,
}
