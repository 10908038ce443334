"""Exact hypervolume contributions of mutually non-dominated points with two or three objectives.

A point's contribution is the volume that it alone dominates. Two points are *adjacent* if some
volume is dominated by them and no other, so that removing one adds to the other's contribution.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from evojax_core.kernels.costs import worst
from evojax_core.kernels.sorting import best_first, invert, ranks
from evojax_core.kernels.trees import take, take_along

_Pair: TypeAlias = tuple[Array, Array]
# Each point's contribution, and a function that says which ranks are below all adjacent ones.
_Contributions: TypeAlias = tuple[Array, Callable[[Array], Array]]


def least_contributors(
    points: Float[Array, "n m"], present: Bool[Array, " n"], count: Int[Array, ""], reference: float
) -> Bool[Array, " n"]:
    """Which points go, if the one of least contribution is removed `count` times over.

    Contributions only grow as points go. So a point that is among the `count` least, and less than
    all that are adjacent, is certain to go, and all such points are removed at once. That takes
    about log(count) rounds. With three objectives, time and memory grow with n².

    Args:
        points: Costs that are below `reference` in each objective.
        present: Which points take part. None of them may dominate or equal another.
        count: How many to remove, from 0 to the number present.
        reference: The reference point's value in every objective. With two objectives the extreme
            points are removed last, so that it plays no part.
    """
    order = best_first(points[:, -1])
    points, present = take((points, present), order)
    contributions = _in_plane(points) if points.shape[1] == 2 else _in_space(points, reference)

    def remove(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        present, count = carry
        volumes, is_local_minimum = contributions(present)
        rank = ranks(jnp.where(present, volumes, worst(volumes.dtype)))
        goes = (rank < count) & is_local_minimum(rank)
        return present & ~goes, count - goes.sum(dtype=jnp.int32)

    remaining, _ = lax.while_loop(lambda carry: carry[1] > 0, remove, (present, count))
    return take(present & ~remaining, invert(order))


def _in_plane(points: Array) -> Callable[[Array], _Contributions]:
    """For points in order of their second objective, each is adjacent to the next."""
    size = len(points)
    x, y = points.T
    positions = jnp.arange(size, dtype=jnp.int32)

    def contributions(present: Array) -> _Contributions:
        before = lax.cummax(
            jnp.pad(jnp.where(present, positions, -1)[:-1], (1, 0), constant_values=-1)
        )
        after = jnp.pad(jnp.where(present, positions, size)[1:], (0, 1), constant_values=size)
        after = lax.cummin(after, reverse=True)
        is_extreme = (before < 0) | (after == size)
        before = jnp.where(before < 0, positions, before)
        after = jnp.where(after == size, positions, after)
        areas = (take(x, before) - x) * (take(y, after) - y)

        def is_local_minimum(rank: Array) -> Array:
            return rank <= jnp.minimum(take(rank, before), take(rank, after))

        return jnp.where(is_extreme, worst(areas.dtype) / 2, areas), is_local_minimum

    return contributions


def _in_space(points: Array, reference: float) -> Callable[[Array], _Contributions]:
    """For points in order of z. Their z values cut space into slabs, and their x into columns.

    In one column of one slab, a single point dominates what lies between the lowest y and the
    second lowest, among the points that reach there. Nothing is subtracted from a larger volume,
    so small contributions keep their precision.
    """
    size = len(points)
    x, y, z = points.T
    by_x = best_first(x)
    own_column = invert(by_x)
    widths = jnp.diff(take(x, by_x), append=jnp.full(1, reference, x.dtype))
    depths = jnp.diff(z, append=jnp.full(1, reference, z.dtype))
    positions = jnp.arange(size, dtype=jnp.int32)
    empty = jnp.full(size, reference, y.dtype)

    def contributions(present: Array) -> _Contributions:
        heights = jnp.where(present, y, reference)

        def add_point(lowest_two: _Pair, point: _Pair) -> tuple[_Pair, _Pair]:
            lowest, second = lowest_two
            height = jnp.where(positions >= point[0], point[1], reference)
            second = jnp.minimum(second, jnp.maximum(lowest, height))
            return (jnp.minimum(lowest, height), second), (lowest, second)

        start: _Pair = empty, empty
        additions: _Pair = own_column, heights
        earlier, seconds = lax.scan(add_point, start, additions)[1]

        def add_slab(above: Array, slab: tuple[Array, ...]) -> tuple[Array, Array]:
            """`above` is each column's area, in y and z, that belongs to its present owner."""
            column, height, depth, earlier, second = slab
            takes_over = (positions >= column) & (height < earlier)
            areas = above + depth * (second - jnp.where(takes_over, height, earlier))
            return jnp.where(takes_over, 0, areas), jnp.where(takes_over, areas * widths, 0).sum()

        slabs = own_column, heights, depths, earlier, seconds
        _, volumes = lax.scan(add_slab, jnp.zeros_like(empty), slabs, reverse=True)

        # Row i is point i, and column j is an earlier point by_x[j]. They are adjacent if no third
        # point dominates the corner at which their volumes meet.
        at_own_column = take_along(seconds, own_column[:, None])
        at_corner = jnp.where(positions[None] >= own_column[:, None], seconds, at_own_column)
        corner = jnp.maximum(heights[:, None], take(heights, by_x)[None])
        adjacent = (by_x[None] < positions[:, None]) & (corner <= at_corner) & (corner < reference)

        def is_local_minimum(rank: Array) -> Array:
            of_earlier = jnp.where(adjacent, take(rank, by_x)[None], size).min(axis=1)
            of_later = jnp.where(adjacent, rank[:, None], size).min(axis=0)
            return rank < jnp.minimum(of_earlier, take(of_later, own_column))

        return volumes, is_local_minimum

    return contributions
