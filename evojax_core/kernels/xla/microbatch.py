"""Map over many rows in microbatches, to bound memory, and spread them over devices."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from evojax_core.kernels.trees import length, take
from evojax_core.kernels.typing import Tree
from evojax_core.kernels.xla.jaxprs import largest_array
from evojax_core.kernels.xla.target import current_target

# The name of the `shard_map` axis along which a program's devices lie.
DEVICES = "devices"

# On CPU, the arrays inside a row's loops should fit in the L1 cache, yet be long enough to amortise
# each kernel call. Smaller microbatches also finish sooner, as each waits for its slowest row.
CPU_LOOP_BYTES = 1 << 14
_MIN_LOOP_ROWS = 64
# A prime batch size to trace with. No user's array is likely to have it as a factor.
_PROBE_ROWS = 7919


def map_rows(
    function: Callable[[PyTree], Tree], rows: PyTree, widest: int | None = None, repeated: int = 0
) -> Tree:
    """`vmap(function)(rows)`, in microbatches that fit the current target.

    Args:
        function: What to compute for one row.
        rows: A pytree whose leaves share their leading axis.
        widest: A bound on the bytes of any array that one row computes. If it is None or large, the
            function is traced to find out.
        repeated: The same bound for arrays inside the function's loops, or 0 if it has none.
    """
    count = length(rows)
    target = current_target()
    if widest is None or count * widest > target.microbatch_bytes:
        widest = row_bytes(function, take(rows, 0))
    max_rows = _max_rows(widest)
    if repeated and target.platform in ("cpu", "fused_cpu"):
        max_rows = min(max_rows, max(CPU_LOOP_BYTES // repeated, _MIN_LOOP_ROWS))
    if target.devices == 1 and count <= max_rows:
        return jax.vmap(function)(rows)
    indices, _ = _microbatch_indices(count, max_rows)
    results = lax.map(lambda microbatch: jax.vmap(function)(take(rows, microbatch)), indices)

    def concatenate(leaf: Array) -> Array:
        leaf = leaf.reshape(indices.size, *leaf.shape[2:])
        return (leaf if target.devices == 1 else lax.all_gather(leaf, DEVICES, tiled=True))[:count]

    return jax.tree.map(concatenate, results)


def sum_microbatches(function: Callable[[Array, Array], Tree], count: int, widest: int) -> Tree:
    """The sum of `function(indices, present)` over microbatches that cover `range(count)`.

    `present` is false for padding. `widest` is as in `map_rows`.
    """

    def accumulate(total: Tree, microbatch: tuple[Array, Array]) -> tuple[Tree, None]:
        return jax.tree.map(jnp.add, total, function(*microbatch)), None

    indices, present = _microbatch_indices(count, _max_rows(widest))
    if len(indices) == 1:
        total = function(indices[0], present[0])
    else:
        shapes = jax.eval_shape(function, indices[0], present[0])
        zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), shapes)
        total, _ = lax.scan(accumulate, zeros, (indices, present))
    return total if current_target().devices == 1 else lax.psum(total, DEVICES)


def row_bytes(function: Callable[[PyTree], object], row: PyTree) -> int:
    """The most bytes that each further row adds to any array of `vmap(function)`."""
    rows = jax.tree.map(lambda x: jax.ShapeDtypeStruct((_PROBE_ROWS, *x.shape), x.dtype), row)
    return max(largest_array(jax.make_jaxpr(jax.vmap(function))(rows).jaxpr) // _PROBE_ROWS, 1)


def _max_rows(widest: int) -> int:
    return max(current_target().microbatch_bytes // max(widest, 1), 1)


def _microbatch_indices(count: int, max_rows: int) -> tuple[Array, Array]:
    """This device's indices, one microbatch per row, and which of them are not padding."""
    devices = current_target().devices
    per_device = math.ceil(count / devices)
    number = math.ceil(per_device / max_rows)
    size = math.ceil(per_device / number)
    indices = jnp.arange(number * size, dtype=jnp.int32).reshape(number, size)
    if devices > 1:
        indices += indices.size * lax.axis_index(DEVICES)
    return jnp.minimum(indices, count - 1), indices < count
