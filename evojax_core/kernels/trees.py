"""Indexing without bounds checks, mostly of pytrees whose leaves share a leading axis of rows."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PyTree

from evojax_core.kernels.typing import NumPyOrJax, Tree

# Options of `.at[...]` for indices that are known to be non-negative and in range.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def select(condition: Array, on_true: Tree, on_false: Tree) -> Tree:
    """`where` on two pytrees, with `condition` matched to the leading axes of each leaf."""

    def select_leaf(first: Array, second: Array) -> Array:
        shape = jnp.shape(condition) + (1,) * (jnp.ndim(first) - jnp.ndim(condition))
        return jnp.where(jnp.reshape(condition, shape), first, second)

    return jax.tree.map(select_leaf, on_true, on_false)


def take(tree: Tree, indices: object) -> Tree:
    """`leaf[indices]` for every leaf. Indices must be in range, as the gather does not check."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).at[indices].get(**IN_BOUNDS), tree)


def take_along(array: Array, indices: Array) -> Array:
    """`jnp.take_along_axis` on the last axis, for indices that are in range."""
    return jnp.take_along_axis(array, indices, -1, mode="promise_in_bounds")


def index_at(array: NumPyOrJax, index: Array, axis: int = 0, keepdims: bool = False) -> Array:
    """The slice at one traced, non-negative index: a dynamic slice, cheaper than a gather."""
    return lax.dynamic_index_in_dim(array, index, axis, keepdims, allow_negative_indices=False)


def with_row(array: Array, index: Array | int, row: ArrayLike) -> Array:
    """`array` with the slice at one non-negative index replaced: cheaper than a scatter."""
    row = jnp.asarray(row, array.dtype)
    return lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def with_tail(rows: Tree, tail: Tree) -> Tree:
    """`rows` with its last rows replaced by `tail`.

    It is a select, because XLA vectorises neither a concatenation nor a dynamic update.
    """
    if not length(tail):
        return rows
    positions = jnp.arange(length(rows), dtype=jnp.int32) - (length(rows) - length(tail))
    return select(positions >= 0, take(tail, jnp.maximum(positions, 0)), rows)


def length(tree: PyTree) -> int:
    """The size of the leading axis that the leaves share."""
    return jax.tree.leaves(tree)[0].shape[0]
