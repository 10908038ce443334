"""Sorting and ranking by cost. Ties go to the lower index, unless stated.

Costs are floats other than NaN, or signed integers above their dtype's minimum. A short row is
ranked by comparing all pairs and counting, and a long one by XLA's sort. The private kernels take a
matrix, and treat each row by itself.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Num

from evojax_core.kernels.costs import worst
from evojax_core.kernels.trees import IN_BOUNDS, index_at, take, take_along, with_row
from evojax_core.kernels.typing import NumPyOrJax
from evojax_core.kernels.xla.primitives import materialize, platform_kernel
from evojax_core.kernels.xla.target import FUSED_CPU, current_target, is_fused, on_gpu

# Up to this size, comparing all pairs in vector registers is faster than XLA's CPU sort.
_MAX_PAIRWISE_SIZE = 400
_MAX_FUSED_PAIRWISE_SIZE = 1500
_UNROLL = 8
_MAX_TOP_K = 8
_MIN_SIZE_PER_PICK = 16
# An accelerator compares all pairs in short rows, or while that takes less time than launching a
# sort.
_SHORT_ROW = 32
_MAX_PAIRS = 1 << 26


def argbest(costs: Num[Array, "*batch n"]) -> Int[Array, "*batch"]:
    """The index of the lowest cost along the last axis."""
    return lowest(costs, jnp.zeros_like(costs, bool))[1]


def lowest(costs: Num[Array, "*batch n"], marked: Array) -> tuple[Array, Array, Array]:
    """Along the last axis: the lowest cost, its index, and how many entries are `marked`.

    All three come from one variadic reduction. XLA compiles each separate one as three kernels.
    """
    rows = (x.reshape(-1, x.shape[-1]) for x in (lax.stop_gradient(costs), marked))
    index, count = (column.reshape(costs.shape[:-1]) for column in _lowest(*rows).T)
    return take_along(costs, index[..., None])[..., 0], index, count


def ranks(costs: Num[Array, "*batch n"]) -> Int[Array, "*batch n"]:
    """Each cost's rank along the last axis, counting from 0 for the lowest."""
    return _ranks(costs.reshape(-1, costs.shape[-1])).reshape(costs.shape)


def best_first(costs: Num[Array, " n"], count: int | None = None) -> Int[Array, " count"]:
    """The indices of the `count` lowest costs, in order."""
    size = costs.shape[0]
    count = size if count is None else count
    if count == 1:
        return argbest(costs)[None]
    if current_target() is FUSED_CPU and _MIN_SIZE_PER_PICK * count <= size:
        return _pick_one_by_one(costs, count)
    # Only for float32 does `top_k` avoid a full sort.
    if costs.dtype == jnp.float32 and count <= max(_MAX_TOP_K, size // 64) and not is_fused():
        return lax.top_k(jnp.where(costs == 0, 0, -costs), count)[1]
    return _order(costs[None])[0, :count]


def rank_utilities(utilities: NumPyOrJax, costs: Num[Array, " n"]) -> Float[Array, " n"]:
    """For each cost, `utilities[rank]`. Equal costs get the mean utility of their ranks."""
    first, last = _tied_ranks(costs[None])[0]
    cumulative = np.append(0, np.cumsum(utilities, dtype=np.float64)).astype(utilities.dtype)
    totals = take(cumulative, last + 1) - take(cumulative, first)
    means = totals / (last + 1 - first).astype(utilities.dtype)
    return jnp.where(first == last, take(utilities, first), means)


def best_in_groups(costs: Num[Array, " n"], groups: Int[Array, " n"], count: int) -> Array:
    """For each of `count` groups, the index of its lowest cost. Ties go to the higher index.

    A group gets -1 if it has no cost below the worst. `groups` must be in range.
    """
    lowest = jnp.full(count, worst(costs.dtype)).at[groups].min(costs, **IN_BOUNDS)
    is_best = (costs < worst(costs.dtype)) & (costs == take(lowest, groups))
    indices = jnp.where(is_best, jnp.arange(len(costs), dtype=jnp.int32), -1)
    return jnp.full(count, -1, jnp.int32).at[groups].max(indices, **IN_BOUNDS)


def tie_bounds(values: Array) -> tuple[Array, Array]:
    """For each entry of a sorted vector, the first and the last index that hold its value."""
    positions = jnp.arange(len(values), dtype=jnp.int32)
    rises = values[1:] > values[:-1]
    first = lax.cummax(jnp.where(jnp.pad(rises, (1, 0)), positions, 0))
    ends = jnp.where(jnp.pad(rises, (0, 1)), positions, len(values) - 1)
    return first, lax.cummin(ends, reverse=True)


def invert(permutation: Int[Array, " n"]) -> Int[Array, " n"]:
    """The inverse of a permutation: the position of each of 0, 1, ... in it."""
    return permute(jnp.arange(permutation.shape[0], dtype=jnp.int32), permutation)


def permute(items: Num[Array, " n"], positions: Int[Array, " n"]) -> Num[Array, " n"]:
    """The vector that has `items[i]` at `positions[i]`. `positions` is a permutation."""
    return _permute(items[None], positions[None])[0]


def _pick_one_by_one(costs: Array, count: int) -> Array:
    def pick(keys: Array, _: None) -> tuple[Array, Array]:
        positions = jnp.arange(len(keys), dtype=jnp.int32)
        index = jnp.where(keys == keys.min(), positions, len(keys)).min()
        return keys.at[index].set(worst(keys.dtype), **IN_BOUNDS), index

    # Subtracting 1 leaves the largest key free to mark those that are taken.
    return lax.scan(pick, _integer_keys(costs) - 1, length=count)[1]


def _scatter(items: Array, positions: Array) -> Array:
    """Scatter through one flat index. Each `vmap` would add an index column to a plain scatter."""
    starts = positions.shape[1] * lax.broadcasted_iota(jnp.int32, positions.shape, 0)
    # Every element is overwritten, and on a GPU zeroing them first would be a kernel of its own.
    allocate = lax.empty if on_gpu() else jnp.zeros
    target = allocate((items.size,), items.dtype).at[(starts + positions).reshape(-1)]
    return target.set(items.reshape(-1), unique_indices=True, **IN_BOUNDS).reshape(items.shape)


def _lowest_default(costs: Array, marked: Array) -> Array:
    def combine(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
        wins = (first[0] < second[0]) | ((first[0] == second[0]) & (first[1] < second[1]))
        cost, index = (lax.select(wins, a, b) for a, b in zip(first[:2], second[:2], strict=True))
        return cost, index, first[2] + second[2]

    operands = costs, lax.broadcasted_iota(jnp.int32, costs.shape, 1), marked.astype(jnp.int32)
    start = worst(costs.dtype), np.int32(costs.shape[1] - 1), np.int32(0)
    return jnp.stack(lax.reduce(operands, start, combine, (1,))[1:], axis=1)


def _lowest_on_cpu(costs: Array, marked: Array) -> Array:
    """Packs cost and index into one int64, as a minimum over (cost, index) does not vectorise."""
    if costs.dtype.itemsize != 4:
        return _lowest_default(costs, marked)
    with jax.enable_x64():
        packed, count = lax.reduce(
            (_pack_with_index(_integer_keys(costs)), marked.astype(jnp.int32)),
            (worst(np.int64), np.int32(0)),
            lambda first, second: (lax.min(first[0], second[0]), first[1] + second[1]),
            (1,),
        )
        return jnp.stack([packed.astype(jnp.int32), count], axis=1)


def _is_pairwise_faster(costs: Array) -> bool:
    if current_target() is FUSED_CPU:
        return costs.shape[1] <= _MAX_FUSED_PAIRWISE_SIZE
    is_cheaper_than_a_launch = not is_fused() and costs.size * costs.shape[1] <= _MAX_PAIRS
    return costs.shape[1] <= _SHORT_ROW or is_cheaper_than_a_launch


def _order_default(costs: Array) -> Array:
    if _is_pairwise_faster(costs):
        return jax.vmap(invert)(_ranks_default(costs))
    positions = lax.broadcasted_iota(jnp.int32, costs.shape, 1)
    return lax.sort_key_val(_integer_keys(costs), positions)[1]


def _ranks_default(costs: Array) -> Array:
    if not _is_pairwise_faster(costs):
        return jax.vmap(invert)(_order_default(costs))
    keys = materialize(_integer_keys(costs))
    if current_target() is FUSED_CPU and costs.shape[1] > _SHORT_ROW:
        return lax.map(_break_ties, _count(keys[:, None] < keys[:, :, None], keys.dtype))
    positions = jnp.arange(costs.shape[1], dtype=jnp.int32)
    # Subtracting 1 from the keys at lower indices makes them win ties.
    is_earlier = (positions < positions[:, None]).astype(keys.dtype)
    return _count(keys[:, None] - is_earlier < keys[:, :, None], keys.dtype)


def _count(comparisons: Array, compared: np.dtype) -> Array:
    """Along the last axis. A CPU's vector of comparisons has lanes as wide as their operands."""
    dtype = compared if compared.itemsize == 8 and current_target() is FUSED_CPU else jnp.int32
    return comparisons.sum(axis=-1, dtype=dtype).astype(jnp.int32)


def _break_ties(lower: Array) -> Array:
    """Ranks, from the number of lower costs. One serial pass halves the work for each pair."""

    def next_rank(free: Array, first: Array) -> tuple[Array, Array]:
        rank = index_at(free, first)
        return with_row(free, first, rank + 1), rank

    return lax.scan(next_rank, jnp.arange(len(lower), dtype=jnp.int32), lower)[1]


def _tied_ranks_by_sorting(costs: Array) -> Array:
    """For each cost, the first and the last rank among the costs that equal it."""

    def of_row(row: Array) -> Array:
        order = best_first(row)
        return jnp.stack(take(tie_bounds(take(row, order)), invert(order)))

    return jax.vmap(of_row)(costs)


def _tied_ranks_default(costs: Array) -> Array:
    if not _is_pairwise_faster(costs):
        return _tied_ranks_by_sorting(costs)
    keys = materialize(_integer_keys(costs))
    comparisons = keys[:, None] < keys[:, :, None], keys[:, None] <= keys[:, :, None]
    below, up_to = (_count(mask, keys.dtype) for mask in comparisons)
    return jnp.stack([below, up_to - 1], axis=1)


def _order_on_cpu(costs: Array) -> Array:
    if costs.shape[1] <= _MAX_PAIRWISE_SIZE:
        return jax.vmap(invert)(_ranks_on_cpu(costs))
    keys = _integer_keys(costs)
    if keys.dtype.itemsize == 4:
        return _stable_argsort(keys)
    # A radix sort of 64-bit keys: by the low 32 bits, and then stably by the high 32.
    order = _stable_argsort(keys.astype(jnp.int32) ^ np.int32(-(2**31)))
    return take_along(order, _stable_argsort(take_along((keys >> 32).astype(jnp.int32), order)))


def _stable_argsort(keys: Array) -> Array:
    """Sorts key and index as one int64, because XLA sorts plain integers without a comparator."""
    with jax.enable_x64():
        return lax.sort(_pack_with_index(keys), is_stable=False).astype(jnp.int32)


def _pack_with_index(keys: Array) -> Array:
    """Each int32 key in the high half of an int64, and its index in the low half."""
    return (keys.astype(jnp.int64) << 32) | lax.broadcasted_iota(jnp.int64, keys.shape, 1)


def _ranks_on_cpu(costs: Array) -> Array:
    size = costs.shape[1]
    if size > _MAX_PAIRWISE_SIZE:
        return jax.vmap(invert)(_order_on_cpu(costs))
    width = min(size, _UNROLL)
    keys = _integer_keys(costs)
    padded = jnp.pad(keys, ((0, 0), (0, -size % width)), constant_values=worst(keys.dtype))
    positions = lax.broadcasted_iota(jnp.int32, costs.shape, 1)

    def count_lower(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        first, total = carry
        for index in (first + offset for offset in range(width)):
            other = index_at(padded, index, 1, keepdims=True)
            total += (other - (index < positions).astype(keys.dtype) < keys).astype(jnp.int32)
        return first + width, total

    start = jnp.int32(0), jnp.zeros_like(positions)
    return lax.while_loop(lambda carry: carry[0] < size, count_lower, start)[1]


def _integer_keys(costs: Array) -> Array:
    """Signed integers that sort like `costs`, and from which 1 can be subtracted safely."""
    if costs.dtype.kind == "i":
        return costs
    bits = lax.bitcast_convert_type(costs, f"i{costs.dtype.itemsize}")
    return jnp.where(bits < 0, -(bits & worst(bits.dtype)), bits)


def _like_indices(costs: Array) -> Array:
    return costs.astype(jnp.int32)


_permute = platform_kernel("permute", _scatter, _scatter)
_order = platform_kernel("argsort", _order_on_cpu, _order_default, _like_indices)
_ranks = platform_kernel("ranks", _ranks_on_cpu, _ranks_default, _like_indices)
_tied_ranks = platform_kernel("tied_ranks", _tied_ranks_by_sorting, _tied_ranks_default)
_lowest = platform_kernel("argmin_and_count", _lowest_on_cpu, _lowest_default)
