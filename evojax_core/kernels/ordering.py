"""Ordering by cost. Ties always go to the lower index, and costs must not be NaN."""

import jax
import jax.numpy as jnp
from jax import Array, lax

# XLA's CPU sort calls a comparator for every pair. Below this size, comparing all pairs in
# vector registers is faster.
_MOST_TO_COUNT = 2048
_RIVALS_PER_PASS = 8
_MOST_FOR_TOP_K = 8


def argbest(costs: Array) -> Array:
    """The index of the lowest cost along the last axis. Two plain minima beat `argmin` on CPU."""
    size = costs.shape[-1]
    is_best = costs == costs.min(axis=-1, keepdims=True)
    return jnp.where(is_best, jnp.arange(size, dtype=jnp.int32), size - 1).min(axis=-1)


@jax.jit
def ranks(costs: Array) -> Array:
    """Each cost's place, counting from 0 for the lowest."""

    def by_sorting(costs: Array) -> Array:
        return invert(_argsort(costs))

    if costs.shape[0] > _MOST_TO_COUNT:
        return by_sorting(costs)
    return lax.platform_dependent(costs, cpu=_count_better, default=by_sorting)


def best_first(costs: Array, count: int | None = None) -> Array:
    """The indices of the `count` lowest costs, in order."""
    size = costs.shape[0]
    count = size if count is None else count
    if count == 1:
        return argbest(costs)[None]
    # Only for float32 does `top_k` avoid a full sort.
    if costs.dtype == jnp.float32 and (count <= _MOST_FOR_TOP_K or size > _MOST_TO_COUNT):
        return lax.top_k(jnp.where(costs == 0, 0, -costs), count)[1]
    if size > _MOST_TO_COUNT:
        return _argsort(costs)[:count]
    return lax.platform_dependent(costs, cpu=lambda c: invert(ranks(c)), default=_argsort)[:count]


def invert(permutation: Array) -> Array:
    """The inverse of a permutation: where each of 0, 1, ... stands in it."""
    places = jnp.arange(permutation.shape[0], dtype=jnp.int32)
    target = jnp.zeros_like(permutation).at[permutation]
    return target.set(
        places, unique_indices=True, mode="promise_in_bounds", wrap_negative_indices=False
    )


def _argsort(costs: Array) -> Array:
    return lax.sort_key_val(costs, jnp.arange(costs.shape[0], dtype=jnp.int32))[1]


def _count_better(costs: Array) -> Array:
    size = costs.shape[0]
    width = min(size, _RIVALS_PER_PASS)
    passes = -(-size // width)
    places = jnp.arange(size, dtype=jnp.int32)

    def add_rivals(index: Array, total: Array) -> Array:
        for offset in range(width):
            place = index * width + offset
            rival = lax.dynamic_index_in_dim(costs, place, allow_negative_indices=False)
            better = jnp.where(place < places, rival <= costs, rival < costs)
            total = total + (better & (place < size)).astype(jnp.int32)
        return total

    zeros = jnp.zeros_like(costs, jnp.int32)
    return lax.fori_loop(jnp.int32(0), jnp.int32(passes), add_rivals, zeros)
