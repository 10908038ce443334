"""A stable sort as a few parallel steps: find each element's rank, and scatter it there."""

import functools
import math
from collections.abc import Callable, Sequence

from evojax_core.fused.builder import Builder
from evojax_core.fused.graph import INT32, Node, UnsupportedError, strides_of

MAX_SORT_LENGTH = 2048
# Up to this length, comparing all pairs costs less than sorting in two levels.
_MAX_PAIRWISE_LENGTH = 40
# One thread always compares all pairs, in vectors. Past this length XLA's sort is faster.
_MAX_SERIAL_LENGTH = 512

# Whether the first elements, one from each array, come strictly before the second.
Precedes = Callable[[list[Node], list[Node]], Node]


def sort(builder: Builder, arrays: Sequence[Node], axis: int, precedes: Precedes) -> list[Node]:
    """The arrays, which have one shape, sorted together along an axis."""
    shape = arrays[0].shape
    length = shape[axis]
    if length > (most := MAX_SORT_LENGTH if builder.parallel else _MAX_SERIAL_LENGTH):
        raise UnsupportedError(f"a sort of {length:,} elements (at most {most:,})")
    order = [*(k for k in range(len(shape)) if k != axis), axis]
    moved = tuple(shape[k] for k in order)
    strides = [strides_of(shape)[k] for k in order]
    matrix = math.prod(moved[:-1]), length
    rows = [builder.reshape(builder.view(array, moved, strides), matrix) for array in arrays]
    is_pairwise = length <= _MAX_PAIRWISE_LENGTH or not builder.parallel
    if not builder.parallel:
        rows = [builder.apply("to_memory", array) for array in rows]
    ranks = (_ranks_by_counting if is_pairwise else _ranks_by_searching)(builder, rows, precedes)
    ordered = (builder.reshape(_permuted(builder, array, ranks), moved) for array in rows)
    return [builder.broadcast(array, shape, order) for array in ordered]


def _ranks_by_counting(
    builder: Builder, rows: list[Node], precedes: Precedes, is_real: Node | None = None
) -> Node:
    """Compares all pairs in each row. Where `is_real` is false, a row ends in padding."""
    count, length = rows[0].shape
    pairs = length, count, length
    own = [builder.broadcast(array, pairs, (1, 2)) for array in rows]
    rivals = [builder.broadcast(array, pairs, (1, 0)) for array in rows]
    is_earlier = builder.compare("LT", builder.iota(pairs, 0), builder.iota(pairs, 2))
    is_before = _is_before(builder, rivals, own, is_earlier, precedes)
    if is_real is not None:
        both = (builder.broadcast(is_real, pairs, axes) for axes in [(1, 2), (1, 0)])
        is_before = builder.apply("select", builder.apply("and", *both), is_before, is_earlier)
    return builder.sum(builder.convert(is_before, INT32), [0])


def _ranks_by_searching(builder: Builder, rows: list[Node], precedes: Precedes) -> Node:
    """Sorts tiles of about √n elements, and then finds each element in each tile by bisection."""
    count, length = rows[0].shape
    width = 1 << math.ceil(math.log2(length) / 2)
    tiles = -(-length // width)
    padded = count, tiles * width
    integer = functools.partial(builder.constant, dtype=INT32)

    def tiled(array: Node) -> Node:
        filler = builder.broadcast(builder.constant(0, array.dtype), (count, padded[1] - length))
        return builder.reshape(builder.concatenate([array, filler], 1), (count * tiles, width))

    is_real = None
    if length % width:
        is_real = builder.compare("LT", builder.iota(padded, 1), integer(length))
        is_real = builder.reshape(is_real, (count * tiles, width))
    in_tiles = list(map(tiled, rows))
    local_ranks = _ranks_by_counting(builder, in_tiles, precedes, is_real)
    sorted_tiles = [_permuted(builder, array, local_ranks) for array in in_tiles]

    searches = tiles, count, length
    own = [builder.broadcast(array, searches, (1, 2)) for array in rows]
    tile = builder.iota(searches, 0)
    own_tile = builder.apply(
        "shift_right_logical", builder.iota(searches, 2), integer(width.bit_length() - 1)
    )
    is_earlier = builder.compare("LT", tile, own_tile)
    row_start = builder.apply("multiply", builder.iota(searches, 1), integer(padded[1]))
    tile_start = builder.apply("multiply", tile, integer(width))
    found = tile_start
    for step in [*(width >> level for level in range(1, width.bit_length())), 1]:
        probe = builder.apply("add", found, integer(step - 1))
        position = builder.apply("add", row_start, probe)
        rivals = [builder.take(array, position) for array in sorted_tiles]
        is_before = _is_before(builder, rivals, own, is_earlier, precedes)
        if is_real is not None:
            is_before = builder.apply(
                "and", is_before, builder.compare("LT", probe, integer(length))
            )
        found = builder.apply(
            "add", found, builder.apply("select", is_before, integer(step), integer(0))
        )
    in_others = builder.apply(
        "select",
        builder.compare("EQ", tile, own_tile),
        integer(0),
        builder.apply("subtract", found, tile_start),
    )
    in_own = builder.slice(builder.reshape(local_ranks, padded), 1, 0, length)
    return builder.apply("add", in_own, builder.sum(in_others, [0]))


def _is_before(
    builder: Builder, rivals: list[Node], own: list[Node], is_earlier: Node, precedes: Precedes
) -> Node:
    """Of two equal elements, the one that was earlier comes first."""
    is_not_after = builder.apply("not", precedes(own, rivals))
    return builder.apply("select", is_earlier, is_not_after, precedes(rivals, own))


def _permuted(builder: Builder, rows: Node, ranks: Node) -> Node:
    return builder.assign(
        builder.broadcast(builder.constant(0, rows.dtype), rows.shape),
        ranks,
        rows,
        inserted_window_dims=(1,),
        scatter_dims_to_operand_dims=(1,),
        input_batching_dims=(0,),
        scatter_indices_batching_dims=(0,),
        index_vector_dim=2,
    )
