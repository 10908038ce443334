"""Sparing a GPU its passes over memory. On CPU each of these is the plain operation."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.kernels.control import by_rows, length, max_over_runs, rarely, select, take
from evojax_core.kernels.pieces import room

T = TypeVar("T")


def written(tree: T) -> T:
    """The same arrays, which a GPU then writes out before any kernel uses them."""
    return lax.optimization_barrier(tree) if room().platform == "gpu" else tree


def overwritten(condition: Array, new: T, old: T) -> T:
    """`select`, touching only the rows that change."""
    return jax.tree.map(lambda *both: _overwritten(condition, *both), new, old)


def replaced_rarely(needed: Array, make: Callable[[], T], rows: T) -> T:
    """`make()` if `needed`, else `rows`, at little cost while no run of a batch needs it.

    Passing the rows through a branch would write them out, and part them from their scoring. So
    it gives either the replacement or unwritten memory, of which a run without need reads one row.
    """
    if room().platform != "gpu":
        return rarely(needed, lambda _: make(), rows)

    def unwritten(leaf: Array) -> Array:
        # Under `vmap` it must depend on the run, or it would be made once and copied for each.
        return _unwritten(jnp.full(leaf.shape, needed.astype(leaf.dtype)))

    made = lax.cond(max_over_runs(needed), make, lambda: jax.tree.map(unwritten, rows))
    read = jnp.where(needed, jnp.arange(length(rows), dtype=jnp.int32), 0)
    return select(needed, take(made, read), rows)


def _scattered(condition: Array, new: Array, old: Array) -> Array:
    if new.ndim == 1:
        return select(condition, new, old)
    rows = jnp.where(condition, jnp.arange(len(new), dtype=jnp.int32), len(new))
    return old.at[rows].set(new, mode="drop", unique_indices=True, wrap_negative_indices=False)


_overwritten = by_rows(select, _scattered, select)
_unwritten = by_rows(jnp.zeros_like, lambda like: lax.empty(like.shape, like.dtype))
